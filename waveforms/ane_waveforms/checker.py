"""Checks a trace against the golden model, and finds the first cycle that differs."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ane_golden import Fault, InputError, TaskFault, TaskRun
from ane_golden.regmap.phase import Phase
from ane_waveforms import descriptors
from ane_waveforms.outputs import Element, Output, Outputs
from ane_waveforms.readings import Reading, finish_readings, term_readings
from ane_waveforms.stimulus import Replay, Stimulus
from ane_waveforms.trace import State, Trace
from ane_waveforms.values import Radix, Verbatim, bit_field, same, show

_WRITES = ("awvalid", "awready", "awaddr", "awlen", "wvalid", "wready", "wdata", "wstrb")


@dataclass(frozen=True)
class Difference:
    """`core` and `lane` are those that made `element`, where the trace shows them."""

    cycle: int
    signal: str
    hardware: str
    golden: str
    task: int
    element: Element | None = None
    core: int | None = None
    lane: int | None = None
    detail: str = ""

    def __str__(self) -> str:
        where = [f"task {self.task}"]
        where += [f"element {list(self.element)} (NCHW)"] if self.element else []
        where += [f"core {self.core}, lane {self.lane}"] if self.core is not None else []
        where += [self.detail] if self.detail else []
        return (
            f"First difference: cycle {self.cycle}, {self.signal} is {self.hardware}, "
            f"golden {self.golden}\n  in {', '.join(where)}"
        )


@dataclass
class Verdict:
    difference: Difference | None = None
    compared: dict[str, int] = field(
        default_factory=lambda: dict.fromkeys(
            ("descriptors", "faults", "terms", "results", "write beats"), 0
        )
    )
    """How many of each were compared, up to the end of the task that differs."""


def check(trace: Trace, stimulus: str | os.PathLike[str] | None = None) -> Verdict:
    """Compares all that the trace holds. `stimulus` is needed only if that file has moved."""
    checker = _Checker(trace, Replay(Stimulus.of(trace, Path(stimulus) if stimulus else None)))
    for cycle, state, _ in trace.cycles(checker.names):
        # A sum is identified only when it drains, so an earlier difference can still turn up.
        if checker.verdict.difference and state["task.number"] != checker.number:
            break
        checker.feed(cycle, state)
    checker.judge(checker.outputs.flush())
    if not checker.verdict.difference and not any(checker.verdict.compared.values()):
        raise InputError(f"{trace.path} holds nothing to compare: trace a window with a task in it")
    return checker.verdict


class _Checker:
    def __init__(self, trace: Trace, replay: Replay) -> None:
        self.verdict, self.outputs, self.number = Verdict(), Outputs(trace), -1
        self._replay, self._bus_bytes = replay, trace.engine().bus_bytes
        self._has_writes = "dram.m_axi_wdata" in trace.widths
        self._golden: TaskRun | TaskFault | None = None
        self._decoded = self._from_start = False
        self._results = 0
        self._addresses: deque[int] = deque()
        self._beats: deque[tuple[int, int, int]] = deque()

    @property
    def names(self) -> list[str]:
        writes = [f"dram.m_axi_{name}" for name in _WRITES] if self._has_writes else []
        return [*self.outputs.names, *descriptors.NAMES, "task.fault", *writes]

    def feed(self, cycle: int, state: State) -> None:
        phase, fault = state["task.phase"], state["task.fault"]
        if phase == Phase.IDLE or (phase == Phase.REPORT and not fault):
            return
        if state["task.number"] != self.number:
            self.judge(self.outputs.flush())
            self.number, self._golden = (
                state["task.number"],
                self._replay.task(state["task.number"]),
            )
            self._decoded, self._from_start, self._results = False, phase < Phase.RUN, 0
            self._addresses.clear()
            self._beats.clear()
        run = self._golden
        if run is None:
            if phase != Phase.START:
                self._note(Reading(cycle, "task.phase", show(phase, 4, Radix.PHASE), "IDLE"))
            return
        if phase in (Phase.NEXT, Phase.REPORT):
            self._end_task(cycle, fault, run)
        if isinstance(run, TaskFault):
            return
        if phase in descriptors.DECODED and not self._decoded:
            self._decoded = True
            self.verdict.compared["descriptors"] += 1
            for signal, golden in descriptors.signals_of(run.task):
                if not same(state[signal], golden):
                    self._note(
                        Reading(cycle, signal, show(state[signal], 32, Radix.UINT), f"{golden}")
                    )
        self.judge(self.outputs.feed(cycle, state, reducing=run.task.reduces))
        if self._has_writes and self._from_start:
            self._check_writes(cycle, state)

    def _end_task(self, cycle: int, fault: int, run: TaskRun | TaskFault) -> None:
        golden = run.fault if isinstance(run, TaskFault) else Fault.NONE
        self.verdict.compared["faults"] += bool(golden)
        self._note(Reading(cycle, "task.fault", show(fault, 3, Radix.FAULT), golden.name))
        if isinstance(run, TaskRun) and self._from_start:
            counts = f"high for {self._results} elements", f"high for {run.result.size} elements"
            self._note(Reading(cycle, "result.valid", *counts))

    def judge(self, outputs: Iterable[Output]) -> None:
        for output in outputs:
            run = self._golden
            assert isinstance(run, TaskRun)
            self._results += "result.value" in output.stages
            if any(at >= size for at, size in zip(output.element, run.result.shape, strict=True)):
                if "result.value" in output.stages:
                    cycle, inside = output.stages["result.value"][0], f"within {run.result.shape}"
                    self._note(Reading(cycle, "result.valid", f"high for {output.element}", inside))
                continue
            self.verdict.compared["results"] += "result.value" in output.stages
            for reading, detail in self._readings(output, run):
                self._note(reading, output, detail)

    def _readings(self, output: Output, run: TaskRun) -> Iterator[tuple[Reading, str]]:
        """Those that differ, as long as they could be the first."""
        known = self.verdict.difference
        cycles = [step.cycle for step in output.steps[:1]] + [c for c, _ in output.stages.values()]
        if known and min(cycles, default=known.cycle) > known.cycle:
            return
        for term in term_readings(output, run, self.outputs.lanes.latency):
            self.verdict.compared["terms"] += 1
            for reading in (reading for reading in term.readings.values() if reading.differs):
                operands = [term.readings.get(name) for name in ("activation", "weight")]
                product = " x ".join(each.golden for each in operands if each)
                yield reading, f"term {term.index} ({term.label}){': ' * bool(product)}{product}"
        if any(reading.differs for reading in finish_readings(output, run, with_readout=False)):
            yield from ((r, "") for r in finish_readings(output, run, with_readout=True))

    def _check_writes(self, cycle: int, state: State) -> None:
        aw, aw_ready, address, more, w, w_ready, data, strobes = (
            state[f"dram.m_axi_{name}"] for name in _WRITES
        )
        size, memory = self._bus_bytes, self._replay.memory
        if aw and aw_ready:
            self._addresses.extend(range(address, address + (more + 1) * size, size))
        if w and w_ready:
            self._beats.append((cycle, data, strobes))
        while self._addresses and self._beats:
            start, (cycle, data, strobes) = self._addresses.popleft(), self._beats.popleft()
            self.verdict.compared["write beats"] += 1
            for at in (at for at in range(size) if strobes >> at & 1):
                byte, offset = bit_field(data, 8 * at, 8), start + at - memory.base
                inside = 0 <= offset < len(memory.data)
                golden = f"{memory.data[offset]:#04x}" if inside else "no write"
                found = "x" if isinstance(byte, Verbatim) else f"{byte:#04x}"
                reading = Reading(cycle, f"dram.m_axi_wdata[{8 * at + 7}:{8 * at}]", found, golden)
                self._note(reading, detail=f"address {start + at:#x}")

    def _note(self, reading: Reading, output: Output | None = None, detail: str = "") -> None:
        known = self.verdict.difference
        if not reading.differs or (known and known.cycle <= reading.cycle):
            return
        on_cores = isinstance(self._golden, TaskRun) and self._golden.task.accumulates
        self.verdict.difference = Difference(
            reading.cycle,
            reading.signal,
            reading.hardware,
            reading.golden,
            self.number,
            element=output.element if output else None,
            core=output.core if output and on_cores else None,
            lane=output.lane if output and on_cores else None,
            detail=detail,
        )
