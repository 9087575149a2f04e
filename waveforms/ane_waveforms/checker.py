"""Checks a trace against the golden model, and finds the first cycle that differs."""

import os
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from ane_golden import Fault, InputError, Memory, TaskFault, TaskRun
from ane_golden.regmap.modes import L2_RING_BYTES
from ane_golden.regmap.phase import Phase
from ane_waveforms import descriptors
from ane_waveforms.bus import TracedBus
from ane_waveforms.expected import Expectation
from ane_waveforms.findings import CheckedStep, Element, Reading, TracedUnit
from ane_waveforms.outputs import Output, Outputs
from ane_waveforms.passes import TaskPass
from ane_waveforms.replay import Replay
from ane_waveforms.trace import State, Trace
from ane_waveforms.values import Radix, same, show

_COMPARED = ("descriptors", "faults", "reads", "terms", "results", "write beats")


@dataclass(frozen=True)
class Difference:
    """`core` and `lane` are those that made `element`, where the trace shows them.

    `unit` gave a wrong value from right inputs. It is None if the trace lacks those inputs.
    """

    cycle: int
    signal: str
    hardware: str
    golden: str
    task: int
    element: Element | None = None
    core: int | None = None
    lane: int | None = None
    detail: str = ""
    unit: TracedUnit | None = None
    origin: str = ""
    """Where a wrong operand came from."""

    def __str__(self) -> str:
        where = [f"task {self.task}"]
        where += [f"element {list(self.element)} (NCHW)"] if self.element else []
        where += [f"core {self.core}"] if self.core is not None else []
        where += [f"lane {self.lane}"] if self.lane is not None else []
        where += [self.detail] if self.detail else []
        lines = [
            f"First difference: cycle {self.cycle}, {self.signal} is {self.hardware}, "
            f"golden {self.golden}",
            f"in {', '.join(where)}",
            *textwrap.wrap(self.origin, 98),
            *([f"The unit at fault is the {self.unit}"] if self.unit else []),
        ]
        return "\n  ".join(lines)


@dataclass
class Verdict:
    difference: Difference | None = None
    compared: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_COMPARED, 0))
    """How many of each were compared, up to the end of the task that differs."""
    flaws: list[str] = field(default_factory=list)
    """Why a part of the trace could not be read."""
    unfinished: int | None = None
    """The task in which the trace ends, as when a window closes or the engine hangs."""

    @property
    def match(self) -> bool:
        """The whole trace was read, and nothing in it differs."""
        return self.difference is None and not self.flaws


def check(trace: Trace, stimulus: str | os.PathLike[str] | None = None) -> Verdict:
    """Compares all that the trace holds. `stimulus` is needed only if that file has moved."""
    checker = _Checker(trace, Replay.of(trace, stimulus))
    verdict = checker.verdict
    for cycle, state, _ in trace.cycles(checker.names):
        # A sum is identified only when it drains, so an earlier difference can still turn up.
        if verdict.difference and state["task.number"] != checker.number:
            break
        checker.feed(cycle, state)
    checker.flush()
    verdict.flaws = list(trace.flaws)
    if not verdict.difference and not any(verdict.compared.values()):
        raise InputError(f"{trace.path} holds nothing to compare: trace a window with a task in it")
    return verdict


class _Checker:
    def __init__(self, trace: Trace, replay: Replay) -> None:
        self.verdict, self.number = Verdict(), -1
        self._trace, self._replay, self._outputs = trace, replay, Outputs(trace)
        self._golden: TaskRun | TaskFault | None = None
        self._pass: TaskPass | None = None
        self._bus: TracedBus | None = None
        self._decoded = False
        self._results = 0

    @property
    def names(self) -> list[str]:
        trace = self._trace
        names = ["task.fault", "task.address", *TaskPass.names(trace, self._outputs)]
        return [*names, *descriptors.names(trace), *TracedBus.names(trace)]

    def _begin(self, number: int, *, from_start: bool) -> None:
        self.flush()
        replay, self.number, self._decoded, self._results = self._replay, number, False, 0
        self._golden = run = replay.task(number)
        self._pass = self._bus = None
        if isinstance(run, TaskRun):
            expected = Expectation(run, replay.bars)
            self._pass = TaskPass(self._trace, self._outputs, expected, len(replay.l2))
            if from_start:
                l2 = Memory(replay.l2 if run.task.flat_l2 else replay.l2[:L2_RING_BYTES])
                self._bus = TracedBus(self._trace, replay.memory, l2, expected.kernel_ranges)

    def flush(self) -> None:
        if self._pass:
            self._judge(self._pass, self._pass.flush())

    def feed(self, cycle: int, state: State) -> None:
        phase, fault = state["task.phase"], state["task.fault"]
        if phase == Phase.IDLE or (phase == Phase.REPORT and not fault):
            self.verdict.unfinished = None
            return
        if state["task.number"] != self.number:
            self._begin(state["task.number"], from_start=phase < Phase.RUN)
        run, ends = self._golden, phase in (Phase.NEXT, Phase.REPORT)
        self.verdict.unfinished = None if ends else self.number
        if run is None:
            if phase != Phase.START:
                found = show(phase, 4, Radix.PHASE)
                self._note(Reading(cycle, "task.phase", found, "IDLE", TracedUnit.CONTROLLER))
            return
        if ends:
            self._end_task(cycle, fault, run)
        if self._pass is None:
            return
        if phase in descriptors.DECODED and not self._decoded:
            self._check_descriptor(cycle, state, self._pass.expected.run)
        self._judge(self._pass, self._pass.feed(cycle, state))
        for reading, detail in self._pass.reads:
            self.verdict.compared["reads"] += 1
            self._note(reading, detail=detail)
        if self._bus:
            self._check_bus(cycle, state, self._bus, self._pass.expected.run)

    def _check_descriptor(self, cycle: int, state: State, run: TaskRun) -> None:
        self._decoded = True
        self.verdict.compared["descriptors"] += 1
        found = show(state["task.address"], 32, Radix.HEX)
        self._note(
            Reading(cycle, "task.address", found, f"{run.address:#x}", TracedUnit.CONTROLLER)
        )
        for signal, golden in descriptors.signals_of(self._replay.registers):
            if signal in state and not same(state[signal], golden):
                found = show(state[signal], 32, Radix.UINT)
                self._note(Reading(cycle, signal, found, f"{golden}", TracedUnit.DECODER))

    def _check_bus(self, cycle: int, state: State, bus: TracedBus, run: TaskRun) -> None:
        for reading, detail in bus.bursts(cycle, state):
            self.verdict.compared["reads"] += 1
            self._note(reading, detail=detail)
        # L2 is known only as the task leaves it, and its result may lie where a copy did.
        of_l2 = not (state["task.keeping"] and run.task.result.in_l2)
        for wrong in bus.writes(cycle, state, of_l2=of_l2):
            self.verdict.compared["write beats"] += 1
            for reading, detail in wrong:
                # A copy is not followed through the datapath, so any unit may have spoilt it.
                blamed = replace(reading, unit=None) if state["task.keeping"] else reading
                self._note(blamed, detail=detail)

    def _end_task(self, cycle: int, fault: int, run: TaskRun | TaskFault) -> None:
        golden = run.fault if isinstance(run, TaskFault) else Fault.NONE
        self.verdict.compared["faults"] += bool(golden)
        self._note(Reading(cycle, "task.fault", show(fault, 3, Radix.FAULT), golden.name))
        if isinstance(run, TaskRun) and self._bus:
            due = 0 if run.task.chains_result else run.result.size
            counts = f"high for {self._results} elements", f"high for {due} elements"
            self._note(Reading(cycle, "result.valid", *counts))

    def _judge(self, task: TaskPass, outputs: Iterable[Output]) -> None:
        for output in outputs:
            result = output.stages.get("result.value")
            self._results += bool(result)
            if task.holds(output):
                self.verdict.compared["results"] += bool(result)
                for reading, detail, origin in self._readings(task, output):
                    self._note(reading, output, detail, origin)
            elif result:
                found, inside = (
                    f"high for {output.element}",
                    f"within {task.expected.run.result.shape}",
                )
                self._note(Reading(result.cycle, "result.valid", found, inside))

    def _readings(self, task: TaskPass, output: Output) -> Iterator[tuple[Reading, str, str]]:
        """The first that differ on its way, as long as they could be the first of all."""
        known = self.verdict.difference
        cycles = [step.cycle for step in output.steps[:1]]
        cycles += [taps[0].cycle for taps in output.taps.values()]
        cycles += [sample.cycle for sample in output.stages.values()]
        if known and min(cycles, default=known.cycle) > known.cycle and not _is_bare_read(known):
            return
        for term in task.terms(output, explained=False):
            self.verdict.compared["terms"] += 1
            if term.differs:
                operands = [term.readings.get(name) for name in ("activation", "weight")]
                product = " x ".join(each.golden for each in operands if each)
                detail = f"term {term.index} ({term.label}){': ' * bool(product)}{product}"
                origin = term.operand.origin if term.operand else ""
                wrong = [*_wrong(term.operand), *term.readings.values()]
                yield from ((reading, detail, origin) for reading in wrong)
                return
        self.verdict.compared["terms"] += output.is_term
        for step in task.steps(output, explained=False):
            if step.differs:
                yield from ((reading, step.what, step.origin) for reading in _wrong(step))

    def _note(
        self, reading: Reading, output: Output | None = None, detail: str = "", origin: str = ""
    ) -> None:
        known = self.verdict.difference
        if not reading.differs:
            return
        adds = known and output and _is_bare_read(known) and known.signal == reading.signal
        if known and known.cycle < reading.cycle + (not adds):
            return
        element = core = lane = None
        if output and self._pass:
            reduced = (*output.element[:2], 0, 0)
            element = reduced if output.is_term else output.element
            lane = None if output.core is None else output.lane
            core = output.core if self._pass.on_lanes else None
        self.verdict.difference = Difference(
            reading.cycle,
            reading.signal,
            reading.hardware,
            reading.golden,
            self.number,
            element,
            core,
            lane,
            detail,
            reading.unit,
            origin,
        )


def _is_bare_read(found: Difference) -> bool:
    """A wrong address is seen at once, and the element that it spoils only when that drains."""
    return found.element is None and found.unit in (TracedUnit.SOURCE_DMA, TracedUnit.OPERAND_DMA)


def _wrong(step: CheckedStep | None) -> list[Reading]:
    return list(filter(None, (step.cause, step.reading))) if step else []
