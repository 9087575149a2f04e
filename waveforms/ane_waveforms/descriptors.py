"""The task registers, as a trace shows them."""

from collections.abc import Iterator

from ane_golden import Task
from ane_golden.descriptor import FIELDS
from ane_golden.regmap.phase import Phase
from ane_waveforms.trace import State

DECODED = (Phase.BARS, Phase.CHECK, Phase.PLAN, Phase.RUN)
"""The phases in which the registers are known to hold the whole of the task's descriptor."""

_SIGNALS = {
    name: [f"descriptor.{name}{at if register.count > 1 else ''}" for at in range(register.count)]
    for name, (register, _, _) in FIELDS.items()
}
NAMES = [signal for signals in _SIGNALS.values() for signal in signals]


def task_in(state: State) -> Task:
    return Task().replace(**{name: [state[s] for s in own] for name, own in _SIGNALS.items()})


def signals_of(task: Task) -> Iterator[tuple[str, int]]:
    for name, signals in _SIGNALS.items():
        yield from zip(signals, task.per_core(name), strict=True)
