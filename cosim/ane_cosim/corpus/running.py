"""Running reference programs one after another, each on an engine of its own chip's size."""

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ane_cosim.corpus.references import Reference
from ane_cosim.progress import Progress
from ane_cosim.runner import check_fits, run, run_in
from ane_cosim.session import Session
from ane_golden import InputError, MismatchError
from ane_hdl.config import PRESETS, Config

_MOST_SECONDS = 6 * 3600.0
"""For one program. The longest moves a hundred million elements."""


@dataclass(frozen=True, kw_only=True)
class CorpusResult:
    """How one program went. `detail` says why it failed, or did not fit the engine."""

    name: str
    verdict: Literal["pass", "fail", "skipped"]
    config: Config | None = None
    cycles: int | None = None
    seconds: float
    detail: str = ""


def run_corpus(
    files: Mapping[str, Path],
    config: Config | None = None,
    *,
    golden: bool = False,
    simulator: str | None = None,
    progress: Progress | None = None,
) -> Iterator[CorpusResult]:
    """Run each file, compare it with the golden model and its reference, and yield how it went.

    Without `config`, the M1's programs run on the preset `m1` and the M4's on `m4`.
    """
    with ExitStack() as stack:
        sessions: dict[Config, Session] = {}
        for name, path in files.items():
            started, engine, cycles, detail = time.monotonic(), None, None, ""
            verdict: Literal["pass", "fail", "skipped"] = "fail"
            try:
                reference = Reference.load(path)
                program, inputs = reference.program, reference.inputs
                engine = config or PRESETS[program.generation.name.lower()]
                verdict = "skipped"
                check_fits(program, engine)
                verdict = "fail"
                if golden:
                    result = run(program, inputs, engine, backend="golden")
                else:
                    if engine not in sessions:
                        session = Session(engine, simulator=simulator, progress=progress)
                        sessions[engine] = stack.enter_context(session)
                    result = run_in(sessions[engine], program, inputs, seconds=_MOST_SECONDS)
                cycles = result.cycles
                reference.check(result.outputs)
                verdict = "pass"
            except (InputError, MismatchError) as error:
                detail = str(error)
            seconds = time.monotonic() - started
            yield CorpusResult(
                name=name,
                verdict=verdict,
                config=engine,
                cycles=cycles,
                seconds=seconds,
                detail=detail,
            )
