"""Follows one output element through the hardware."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ane_golden import InputError, TaskFault, TaskRun, describe_task
from ane_waveforms.outputs import Element, Output, Outputs
from ane_waveforms.readings import Reading, TermReadings, finish_readings, term_readings
from ane_waveforms.stimulus import Replay, Stimulus
from ane_waveforms.trace import Trace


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

    @property
    def saturation(self) -> TermReadings | None:
        """The term at which the hardware's sum saturated."""
        return next((t for t in self.terms if t.readings["sum"].hardware.endswith("inf")), None)

    @property
    def differs(self) -> bool:
        readings = (reading for term in self.terms for reading in term.readings.values())
        return any(reading.differs for reading in (*readings, *self.finish))


def golden_task(trace: Trace, task: int, stimulus: str | os.PathLike[str] | None) -> TaskRun:
    run = Replay(Stimulus.of(trace, Path(stimulus) if stimulus else None)).task(task)
    if run is None:
        raise InputError(f"the run in {trace.path} has no task {task}")
    if isinstance(run, TaskFault):
        raise InputError(f"task {task} has no outputs, because it faults: {run.detail}")
    return run


def outputs_of(trace: Trace, task: int, run: TaskRun) -> Iterator[Output]:
    outputs = Outputs(trace)
    for cycle, state, _ in trace.cycles(outputs.names):
        if state["task.number"] > task:
            break
        if state["task.number"] == task:
            yield from outputs.feed(cycle, state, reducing=run.task.reduces)
    yield from outputs.flush()


def follow(
    trace: Trace,
    task: int,
    element: Sequence[int],
    stimulus: str | os.PathLike[str] | None = None,
) -> Derivation:
    """`element` is an index into the task's NCHW result; leading zeros may be left out."""
    run = golden_task(trace, task, stimulus)
    wanted, shape = (*[0] * (4 - len(element)), *element), run.result.shape
    if len(wanted) > 4 or not all(0 <= at < n for at, n in zip(wanted, shape, strict=True)):
        raise InputError(f"task {task} has results of shape {shape}, so no element {list(element)}")
    output = next((o for o in outputs_of(trace, task, run) if o.element == wanted), None)
    if output is None:
        raise InputError(
            f"element {list(wanted)} of task {task} does not leave the lanes within {trace.path}: "
            f"trace it with --waves-task {task}"
        )
    on_lane = run.task.accumulates and output.core is not None
    return Derivation(
        task,
        describe_task(run.task),
        output.element,
        output.core if on_lane else None,
        output.lane if on_lane else None,
        list(term_readings(output, run, trace.engine().latency)),
        list(finish_readings(output, run, with_readout=True)),
    )
