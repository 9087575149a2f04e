"""What a probe is, and the shapes that many of them share.

A source is a Verilog path. Where a probe has several, `combine` joins them, with operators that
mean the same in Python and in Verilog.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

from ane_waveforms.values import OPERAND_BITS


class Counting(Enum):
    """A counting probe holds the number of earlier cycles in which its sources gave 1."""

    FOR_EVER = auto()
    WHILE_RUNNING = auto()


def _itself(value: Any) -> Any:
    return value


@dataclass(frozen=True)
class Probe:
    name: str
    width: int
    sources: tuple[str, ...]
    combine: Callable[..., Any] = _itself
    counting: Counting | None = None
    detail: bool = False
    """Left out of the `tasks` scope; in a core, left out of a lane's scope."""
    delay: int = 0
    """It gives its sources so many cycles late, in step with a unit's output, within one job."""
    lane: int | None = None
    """It is left out of the scopes of other lanes."""


def detailed(probes: Iterable[Probe]) -> Iterator[Probe]:
    return (replace(probe, detail=True) for probe in probes)


def plain(scope: str, prefix: str, delay: int = 0, **signals: tuple[str, int]) -> Iterator[Probe]:
    for name, (source, width) in signals.items():
        yield Probe(f"{scope}.{name}".lstrip("."), width, (prefix + source,), delay=delay)


def fires(valid: Any, ready: Any = 1) -> Any:
    return valid & ready


def handshake(stream: str) -> tuple[str, ...]:
    return fields(stream, "valid", "ready")


def stage(scope: str, *sources: str, delay: int = 0) -> Iterator[Probe]:
    """A segment of results has the same `number` at every stage that it passes."""
    yield Probe(f"{scope}.valid", 1, sources, fires, delay=delay)
    yield Probe(f"{scope}.number", 32, sources, fires, Counting.WHILE_RUNNING, delay=delay)


def halves(name: str, bus: str, count: int) -> Iterator[Probe]:
    def half(at: int) -> Callable[[Any], Any]:
        return lambda packed: packed >> 16 * at

    return (Probe(f"{name}{at}", 16, (bus,), half(at)) for at in range(count))


def fields(prefix: str, *names: str) -> tuple[str, ...]:
    return tuple(f"{prefix}__{name}" for name in names)


def operand(name: str, port: str) -> Probe:
    sources = fields(port, "mantissa", "exponent", "negative")
    return Probe(name, OPERAND_BITS, sources, lambda m, e, sign: m | e << 11 | sign << 16)


def saturation(name: str, total: str) -> Probe:
    sources = fields(total, "saturated", "negative")
    return Probe(name, 2, sources, lambda saturated, negative: saturated << negative)
