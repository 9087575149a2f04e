"""Writes the probes as VCD on Amaranth's simulator, line for line as the Verilog monitor does."""

from collections.abc import Iterator
from functools import cache
from typing import Any, TextIO

from amaranth.hdl import Signal, Value

from ane_cosim.tracing import probes
from ane_cosim.tracing.plan import Plan
from ane_cosim.tracing.probes import Counting, Probe
from ane_hdl.config import Config
from ane_hdl.engine import Engine
from ane_hdl.verilog.lowering import fields_of
from ane_waveforms.header import CLOCK_CODE, CYCLE_NS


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


class Monitor:
    """`process` is a simulator process."""

    def __init__(self, top: Any, clock: Value, config: Config, plan: Plan, file: TextIO) -> None:
        self._clock, self._plan, self._file = clock, plan, file
        self._probes = dict(plan.probes(config))
        names = {source for probe in self._probes.values() for source in probe.sources}
        self._sources = {name: find_source(top, name) for name in names}
        self._counts = {probe.name: 0 for probe in self._probes.values() if probe.counting}
        self._written: dict[str, int] = {}
        self._sampled: dict[str, int] = {}

    async def process(self, context: Any) -> None:
        plan, cycle = self._plan, 0
        counting = [probe for probe in self._probes.values() if probe.counting]
        async for _, *values in context.posedge(self._clock).sample(*self._sources.values()):
            self._sampled = dict(zip(self._sources, values, strict=True))
            number = self._counts[probes.TASK_NUMBER.name]
            in_task = plan.all_tasks or (self._read(probes.IN_TASK) and number == plan.task)
            if plan.first <= cycle <= plan.last and in_task and self._file.tell() < plan.limit:
                self._write(cycle)
            else:
                self._written.clear()
            for probe in counting:
                kept = probe.counting is Counting.FOR_EVER or self._read(probes.RUNNING)
                self._counts[probe.name] = (self._counts[probe.name] + self._read(probe)) * kept
            cycle += 1

    def _read(self, probe: Probe) -> int:
        value: int = probe.combine(*(self._sampled[source] for source in probe.sources))
        return value & (1 << probe.width) - 1

    def _write(self, cycle: int) -> None:
        lines = [f"#{cycle * CYCLE_NS}\n1{CLOCK_CODE}\n"]
        for code, probe in self._probes.items():
            value = self._counts[probe.name] if probe.counting else self._read(probe)
            if self._written.get(code) != value:
                self._written[code] = value
                bits = f"{value:0{probe.width}b}"
                lines.append(f"b{bits} {code}\n" if probe.width > 1 else f"{bits}{code}\n")
        lines.append(f"#{cycle * CYCLE_NS + CYCLE_NS // 2}\n0{CLOCK_CODE}\n")
        self._file.write("".join(lines))
