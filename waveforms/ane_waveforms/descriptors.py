"""The task registers, as a trace shows them."""

from collections.abc import Iterator

from ane_golden import Task
from ane_golden.descriptor import FIELDS
from ane_golden.migration import migrate_task
from ane_golden.regmap.phase import Phase
from ane_waveforms.header import TraceHeader
from ane_waveforms.trace import State, Trace

DECODED = (Phase.BARS, Phase.CHECK, Phase.PLAN, Phase.RUN)
"""The phases in which the registers are known to hold the whole of the task's descriptor."""

_SIGNALS = {
    name: [f"descriptor.{name}{at if register.count > 1 else ''}" for at in range(register.count)]
    for name, (register, _, _) in FIELDS.items()
}
_OLD_MODE = "descriptor.source2_dma"
"""Format 1 has this bit, which is the upper one of `source2_mode`."""


def names(trace: Trace) -> list[str]:
    """Format 1 lacks the later fields."""
    every = [_OLD_MODE, *(signal for signals in _SIGNALS.values() for signal in signals)]
    return [name for name in every if name in trace.widths]


def task_in(state: State, header: TraceHeader) -> Task:
    values = {name: [state[s] for s in own] for name, own in _SIGNALS.items() if own[0] in state}
    task = Task().replace(**values)
    if header.format > 1:
        return task
    migrated = migrate_task(task.replace(source2_dma=state.get(_OLD_MODE, 0)))
    return migrated.replace(source_interleave=task.source_interleave)


def fields_of(task: Task) -> dict[str, int | list[int]]:
    return task.fields() | {"source2_dma": task.source2_dma}


def signals_of(task: Task) -> Iterator[tuple[str, int]]:
    yield _OLD_MODE, task.source2_mode >> 1
    for name, signals in _SIGNALS.items():
        yield from zip(signals, task.per_core(name), strict=True)
