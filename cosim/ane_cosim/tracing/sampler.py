"""Writes the probes as VCD from Python, line for line as the Verilog monitor does."""

from collections import deque
from collections.abc import Callable, Mapping
from typing import TextIO

from ane_cosim.tracing import probes
from ane_cosim.tracing.plan import Plan
from ane_cosim.tracing.probe import Counting, Probe
from ane_waveforms.header import CLOCK_CODE, CYCLE_NS

Read = Callable[[str], int | None]
"""A source's value in this cycle, or None if it has X or Z in it."""


class Sampler:
    """`traced` has each probe by its identifier code. Call `sample` once in every cycle."""

    def __init__(self, traced: Mapping[str, Probe], plan: Plan, file: TextIO) -> None:
        self._probes, self._plan, self._file = traced, plan, file
        self._counting = [probe for probe in traced.values() if probe.counting]
        self._counts = {probe.name: 0 for probe in self._counting}
        self._delayed = [probe for probe in traced.values() if probe.delay]
        self._histories: dict[str, deque[int | None]] = {
            probe.name: deque([0] * probe.delay, probe.delay) for probe in self._delayed
        }
        self._written: dict[str, int | None] = {}
        self._bytes = 0

    def sample(self, cycle: int, read: Read) -> None:
        plan, number = self._plan, self._counts[probes.TASK_NUMBER.name]
        in_task = plan.all_tasks or (_value(probes.IN_TASK, read) and number == plan.task)
        if plan.first <= cycle <= plan.last and in_task and self._bytes < plan.limit:
            self._write(cycle, read)
        else:
            self._written.clear()
        running = _value(probes.RUNNING, read)
        for probe in self._counting:
            if running or probe.counting is Counting.FOR_EVER:
                self._counts[probe.name] += self._present(probe, read) or 0
            else:
                self._counts[probe.name] = 0
        for probe in self._delayed:
            history = self._histories[probe.name]
            history.extend([_value(probe, read)] if running else [0] * probe.delay)

    def _present(self, probe: Probe, read: Read) -> int | None:
        return self._histories[probe.name][0] if probe.delay else _value(probe, read)

    def _write(self, cycle: int, read: Read) -> None:
        lines = [f"#{cycle * CYCLE_NS}\n1{CLOCK_CODE}\n"]
        for code, probe in self._probes.items():
            value = self._counts[probe.name] if probe.counting else self._present(probe, read)
            if self._written.get(code, -1) != value:
                self._written[code] = value
                bits = "x" if value is None else f"{value:0{probe.width}b}"
                lines.append(f"b{bits} {code}\n" if probe.width > 1 else f"{bits}{code}\n")
        lines.append(f"#{cycle * CYCLE_NS + CYCLE_NS // 2}\n0{CLOCK_CODE}\n")
        self._bytes += self._file.write("".join(lines))


def _value(probe: Probe, read: Read) -> int | None:
    sources = [read(source) for source in probe.sources]
    return None if None in sources else probe.combine(*sources) & (1 << probe.width) - 1
