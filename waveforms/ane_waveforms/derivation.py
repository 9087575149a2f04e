"""Follows one output element through the hardware."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ane_golden import InputError, TaskFault, describe_task
from ane_waveforms import planar_steps
from ane_waveforms.expected import Expectation
from ane_waveforms.findings import CheckedStep, Element, Reading
from ane_waveforms.outputs import Output, Outputs
from ane_waveforms.passes import TaskPass
from ane_waveforms.replay import Replay
from ane_waveforms.sums import TermReadings
from ane_waveforms.trace import Trace

_FINISH = ("readout.", "table.", "result.")


@dataclass(frozen=True)
class Derivation:
    task: int
    description: str
    element: Element
    core: int | None
    lane: int | None
    """These two are None unless a lane made the element."""
    terms: list[TermReadings]
    """Empty if that lane was not traced."""
    finish: list[Reading]
    """The readout, the table's segment and fraction, and the result."""
    steps: list[CheckedStep] = field(default_factory=list)
    """Everything but `terms`, in order: the operands that no lane takes, and each later value."""
    scope: str | None = None
    """The scope with which a trace would show what this one lacks."""

    @property
    def saturation(self) -> TermReadings | None:
        """The term at which the hardware's sum saturated."""
        return next((t for t in self.terms if t.readings["sum"].hardware.endswith("inf")), None)

    @property
    def differs(self) -> bool:
        return any(each.differs for own in (self.terms, self.finish, self.steps) for each in own)


class TracedTask:
    """One task's outputs. The first of a chained pair runs with the second, and stands for it."""

    def __init__(self, trace: Trace, task: int, stimulus: str | os.PathLike[str] | None) -> None:
        replay = Replay.of(trace, stimulus)
        if (run := replay.task(task)) is None:
            raise InputError(f"the run in {trace.path} has no task {task}")
        if not isinstance(run, TaskFault) and run.task.chains_result:
            run = replay.task(task := task + 1)
        if isinstance(run, TaskFault):
            raise InputError(f"task {task} has no outputs, because it faults: {run.detail}")
        assert run is not None
        self.number, self.expected = task, Expectation(run, replay.bars)
        self._trace, self._outputs = trace, Outputs(trace)
        self.path = TaskPass(trace, self._outputs, self.expected, len(replay.l2))

    def outputs(self) -> Iterator[Output]:
        for cycle, state, _ in self._trace.cycles(TaskPass.names(self._trace, self._outputs)):
            if state["task.number"] > self.number:
                break
            if state["task.number"] == self.number:
                yield from self.path.feed(cycle, state)
        yield from self.path.flush()

    @property
    def description(self) -> str:
        parts = [describe_task(part.task) for part in self.expected.parts]
        text, task = "; chained into ".join(parts), self.expected.run.task
        return text + (f"; each term is {planar_steps.term_formula(task)}" if task.reduces else "")


def follow(
    trace: Trace,
    task: int,
    element: Sequence[int],
    stimulus: str | os.PathLike[str] | None = None,
) -> Derivation:
    """`element` is an index into the task's NCHW result; leading zeros may be left out."""
    traced = TracedTask(trace, task, stimulus)
    run, path = traced.expected.run, traced.path
    wanted, shape = (*[0] * (4 - len(element)), *element), run.result.shape
    if len(wanted) > 4 or not all(0 <= at < n for at, n in zip(wanted, shape, strict=True)):
        raise InputError(f"task {task} has results of shape {shape}, so no element {list(element)}")
    summands: dict[Element, list[CheckedStep]] = {}
    for output in traced.outputs():
        if output.is_term and output.element[:2] == wanted[:2] and path.holds(output):
            summands[output.element] = list(path.steps(output, explained=True))
        elif not output.is_term and output.element == wanted:
            break
    else:
        raise InputError(
            f"element {list(wanted)} of task {task} does not leave the lanes within {trace.path}: "
            f"trace it with --waves-task {traced.number}"
        )
    steps = list(_summand_steps(traced, output, summands)) if run.task.reduces else []
    steps += path.steps(output, explained=True)
    terms, on_lane = list(path.terms(output, explained=True)), path.on_lanes
    on_lane &= output.core is not None
    if run.task.reduces:
        scope = "core0" if any(step.address and not step.reading for step in steps) else None
    else:
        shown = terms if path.on_lanes else output.taps
        scope = None if shown else f"core{output.core or 0}.lane{output.lane}"
    return Derivation(
        traced.number,
        traced.description,
        output.element,
        output.core if on_lane else None,
        output.lane if on_lane else None,
        terms,
        [s.reading for s in steps if s.reading and s.reading.signal.startswith(_FINISH)],
        steps,
        scope,
    )


def _summand_steps(
    traced: TracedTask, result: Output, seen: dict[Element, list[CheckedStep]]
) -> Iterator[CheckedStep]:
    """Each term's operands and value. The pool only passes them on, so it shows only if wrong."""
    _, _, rows, columns = traced.expected.run.task.out_shape
    for row, column in (divmod(at, columns) for at in range(rows * columns)):
        element = (*result.element[:2], row, column)
        unseen = traced.path.steps(Output(element, 0, 0, is_term=True), explained=True)
        for step in seen.get(element) or unseen:
            if step.differs or not (step.reading and step.reading.signal.startswith("pool.")):
                yield step
