"""Finds and samples the probes on Amaranth's simulator."""

from collections.abc import Iterator
from functools import cache
from typing import Any, TextIO

from amaranth.hdl import Signal, Value

from ane_cosim.tracing.plan import Plan
from ane_cosim.tracing.sampler import Sampler
from ane_hdl.config import Config
from ane_hdl.engine import Engine
from ane_hdl.verilog.lowering import fields_of


def _block_of(fragment: Any) -> Any:
    return (fragment.origins or [None])[0]


def _engines(fragment: Any) -> Iterator[Any]:
    if isinstance(_block_of(fragment), Engine):
        yield fragment
    for child, _, _ in fragment.subfragments:
        yield from _engines(child)


@cache
def _values_in(fragment: Any) -> dict[str, Value]:
    """A block's registers and ports, by the names that its Verilog gives them."""
    clocked = fragment.statements.get("sync")
    signals = [(signal.name, signal) for signal in clocked._lhs_signals()] if clocked else []
    block = _block_of(fragment)
    for path, _, port in block.signature.flatten(block):
        if isinstance(signal := Value.cast(port), Signal):
            signals.append(("__".join(map(str, path)), signal))
    values = {}
    for name, signal in signals:
        start = 0
        for suffix, width in fields_of(signal):
            values[name + suffix] = signal[start : start + width]
            start += width
    return values


def find_source(top: Any, source: str) -> Value:
    """The value at a probe's source, in the elaborated fragment `top`."""
    fragment = next(_engines(top))
    *instances, name = source.split(".")
    for instance in instances:
        fragment = {name: child for child, name, _ in fragment.subfragments}[instance]
    return _values_in(fragment)[name]


class AmaranthMonitor:
    """`process` is a simulator process."""

    def __init__(self, top: Any, clock: Value, config: Config, plan: Plan, file: TextIO) -> None:
        traced = dict(plan.probes(config))
        names = {source for probe in traced.values() for source in probe.sources}
        self._sources = {name: find_source(top, name) for name in names}
        self._clock, self._sampler = clock, Sampler(traced, plan, file)

    async def process(self, context: Any) -> None:
        cycle = 0
        async for _, *values in context.posedge(self._clock).sample(*self._sources.values()):
            self._sampler.sample(cycle, dict(zip(self._sources, values, strict=True)).get)
            cycle += 1
