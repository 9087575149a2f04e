"""The header of the engine's own traces, which says where one came from."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

from ane_golden import InputError, Numerics
from ane_golden.defaults import CHIP
from ane_golden.regmap.choices import ConfigError

FORMAT = 2
ROOT = "ane"
CYCLE_NS = 10
"""Cycle `n` starts at `n * CYCLE_NS`, with the values that the next rising edge will see."""
CLOCK_CODE = "!"

_SIZE = r"([1-9]\d{0,2})"
_VERSION = re.compile(
    rf"ane-cosim trace \d{{1,9}} (\w+) {_SIZE}x{_SIZE} bus={_SIZE} drain={_SIZE} latency={_SIZE} "
    r"last=(\d{1,19}) end=(\w+) stimulus=(\w+)(?: numerics=([\w=,]+))?"
)


@dataclass(frozen=True)
class TraceHeader:
    """It is stored as the `$version`, the one text that survives a conversion to FST."""

    simulator: str
    cores: int
    lanes: int
    bus_bytes: int
    drain: int
    """Results finished in a cycle."""
    latency: int
    """Cycles from a lane's operands to their product."""
    last_cycle: int
    end: str
    """`complete`, `limit` if the size limit stopped the trace, or `killed`."""
    stimulus: str
    """The digest of the stimulus file."""
    format: int = FORMAT
    """1 is that of version 0.1.0, whose probes stop at the lanes, the readout and the table."""
    numerics: Numerics = CHIP

    @classmethod
    def parse(cls, version: str) -> "TraceHeader | None":
        if not (found := re.match(r"ane-cosim trace (\d{1,9}) ", version)):
            return None
        if int(found[1]) > FORMAT:
            raise InputError(f"the trace has format {found[1]}, from a newer anesim: upgrade")
        if not (match := _VERSION.fullmatch(version)):
            raise InputError("the trace's $version line is damaged: trace the run again")
        cores, lanes, bus, drain, latency, last = map(int, match.groups()[1:7])
        sizes = cores, lanes, bus, drain, latency, last
        try:
            numerics = Numerics.parse(match[10] or "")
        except ConfigError as error:
            raise InputError(f"the trace's numerics are unknown: {error}") from None
        return cls(match[1], *sizes, match[8], match[9], int(found[1]), numerics)

    def text(self, variables: Iterable[tuple[str, int, str]]) -> str:
        """For variables given as a dotted name, a width and an identifier code."""
        numerics = f" numerics={self.numerics}" if self.numerics.changes else ""
        lines = [
            f"$version ane-cosim trace {FORMAT} {self.simulator} {self.cores}x{self.lanes} "
            f"bus={self.bus_bytes} drain={self.drain} latency={self.latency} "
            f"last={self.last_cycle} end={self.end} stimulus={self.stimulus}{numerics} $end",
            "$timescale 1ns $end",
        ]
        named = [("clk", 1, CLOCK_CODE), *variables]
        lines += _declare([([ROOT, *name.split(".")], width, code) for name, width, code in named])
        return "\n".join([*lines, "$enddefinitions $end", ""])


def _declare(variables: list[tuple[list[str], int, str]]) -> list[str]:
    lines = [f"$var wire {w} {code} {path[0]} $end" for path, w, code in variables if not path[1:]]
    nested = [variable for variable in variables if variable[0][1:]]
    order = {scope: at for at, scope in enumerate(dict.fromkeys(v[0][0] for v in nested))}
    for scope, members in groupby(sorted(nested, key=lambda v: order[v[0][0]]), lambda v: v[0][0]):
        inner = _declare([(path[1:], width, code) for path, width, code in members])
        lines += [f"$scope module {scope} $end", *inner, "$upscope $end"]
    return lines
