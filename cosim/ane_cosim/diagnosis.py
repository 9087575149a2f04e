"""Runs a failed job again with a trace, and says where it first went wrong."""

import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from ane_cosim.progress import Progress
from ane_cosim.session import Checked, Session
from ane_cosim.tracing.request import Tracing
from ane_golden import AneError
from ane_waveforms import Difference, Trace, Window, check

_CYCLES_BEFORE = 200_000
"""More than the longest sum takes, unless its task has many channels and very many inputs."""
_CYCLES_AFTER = 200
EVERY_LANE_UP_TO = 64
_AT_ONCE_UP_TO = 8
"""So few lanes add little to a trace, and save a second run."""

Rerun = Callable[[Session], Checked]


@dataclass
class Diagnoser:
    """Explains a regression's first few failures; the rest mostly have the same cause."""

    path: Path | None = None
    """For the current case's trace. With None, nothing is run again."""
    left: int = 3
    progress: Progress = field(default_factory=Progress)

    def explain(self, session: Session, job: Rerun) -> str:
        """Lines to add to the failure's message."""
        if self.path is None or not self.left:
            return ""
        self.left -= 1
        try:
            return "\n" + diagnose(session, job, self.path, self.progress)
        except AneError as error:
            return f"\nIt could not be run again with a trace: {error}"


def diagnose(session: Session, job: Rerun, path: Path, progress: Progress | None = None) -> str:
    """Leaves a trace at `path`. `job` runs twice more: to find the wrong result, then its lane."""

    def rerun(request: Tracing, wait: str = "") -> bool:
        if progress:
            progress.stage(f"Running the failure again, with a trace of {request.scope}{wait}")
        with session.traced(request) as traced:
            return job(traced).mismatch is not None

    lanes = session.config.cores * session.config.lanes
    first = Tracing(path, "all" if lanes <= _AT_ONCE_UP_TO else "core0.lane0")
    if not rerun(first, "; that needs a build of its own"):
        return (
            f"It passes on a fresh simulator, so an earlier case is involved. Its trace is {path}"
        )
    found = check(Trace(path)).difference
    if found is None or first.scope == "all":
        return _describe(found, path)

    # An element is identified when it drains, which may be long after its operands went wrong.
    early = found.signal.startswith(("source.", "operand.", "gather.", "core"))
    last = found.cycle + (_CYCLES_BEFORE if early else _CYCLES_AFTER)
    around = Window(max(found.cycle - _CYCLES_BEFORE, 0), last)
    scope = "all" if lanes <= EVERY_LANE_UP_TO else f"core{found.core or 0}.lane{found.lane or 0}"
    rerun(Tracing(path, scope, task=found.task, cycles=around))
    return _describe(check(Trace(path)).difference or found, path)


def explain_trace(path: str | os.PathLike[str]) -> str:
    """Where a failed run's trace first differs from the golden model, and how to look closer."""
    try:
        found = check(Trace(path)).difference
    except AneError as error:
        return f"Its trace could not be checked: {error}"
    return _describe(found, Path(path))


def _describe(found: Difference | None, path: Path) -> str:
    if found is None:
        return f"No traced value differs from the golden model's. The trace is {path}"
    command = ["anesim", "waves", str(path)]
    if found.element:
        command += ["--task", str(found.task), "--follow", ",".join(map(str, found.element))]
    return f"{found}\nLook closer: {shlex.join(command)}"
