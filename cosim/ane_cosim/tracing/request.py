"""What to trace, and where to."""

import os
import re
from dataclasses import dataclass, field

from ane_golden import InputError
from ane_waveforms import Window

MAX_MEGABYTES = 2000
"""Verilog's file positions have 31 bits."""
SCOPES = "tasks, coreN, coreN.laneM, all or rtl"
_SCOPE = re.compile(r"tasks|all|rtl|core([0-9]{1,4})(?:\.lane([0-9]{1,4}))?")


@dataclass(frozen=True)
class Tracing:
    """Goes wherever `waves=` takes a path. `path` may end in `.vcd`, `.vcd.gz` or `.fst`.

    Only the cycles that lie in both `task` and `cycles` are written.
    """

    path: str | os.PathLike[str]
    scope: str = "tasks"
    """`tasks`, `coreN`, `coreN.laneM` or `all`; or `rtl`, for the simulator's own dump."""
    task: int | None = field(default=None, kw_only=True)
    cycles: Window = field(default=Window(), kw_only=True)
    megabytes: float = field(default=1000, kw_only=True)
    """The trace stops at this size, before compression, and the run goes on."""

    def __post_init__(self) -> None:
        if not _SCOPE.fullmatch(self.scope):
            raise InputError(f"a trace's scope is {SCOPES}, not {self.scope!r}")
        if not 0 < self.megabytes <= MAX_MEGABYTES:
            raise InputError(f"a trace's limit is up to {MAX_MEGABYTES} MB, not {self.megabytes:g}")
        if self.task is not None and not 0 <= self.task < 1 << 31:
            raise InputError(f"there is no task {self.task}: they count from 0")
        if self.scope == "rtl" and (self.task is not None or self.cycles != Window()):
            raise InputError("the rtl scope has no windows: use the scope all, or trace everything")

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    @property
    def core(self) -> int | None:
        return self._number(1)

    @property
    def lane(self) -> int | None:
        return self._number(2)

    def _number(self, group: int) -> int | None:
        match = _SCOPE.fullmatch(self.scope)
        return int(match[group]) if match and match[group] else None
