"""Puts together the derivation of each output element, from its first product to its result.

Only the drain knows which element a sum is, so a sum's steps wait until the drain picks its slot.
From there on, a segment of elements has the same number at each stage.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ane_golden.regmap.phase import Phase
from ane_waveforms.lanes import Lanes, LaneStep
from ane_waveforms.trace import State, Trace

Element = tuple[int, int, int, int]
"""Group, channel, row and column."""

_PLACE = ("valid", "number", "group", "channel", "row", "column", "lane", "length")
_VALUES = {"readout": ("value",), "table": ("segment", "fraction"), "result": ("value",)}


@dataclass(slots=True)
class Output:
    """What a trace shows of one element. A window or a scope may leave any part out."""

    task: int
    element: Element
    lane: int
    position: int
    """Which of the results of one cycle it is."""
    core: int | None = None
    steps: Sequence[LaneStep] = ()
    """The last ones, if the window opened during the sum."""
    lane_index: int = 0
    """Of `lane` in the steps' lists."""
    stages: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The cycle and the value of each signal that held it after the lane."""


class Outputs:
    """Feed it every cycle, in a state that has `names`."""

    def __init__(self, trace: Trace) -> None:
        self.lanes, self._drain = Lanes(trace), trace.engine().drain
        self._stages = [stage for stage in _VALUES if f"{stage}.valid" in trace.widths]
        self._open: dict[tuple[int, str, int], list[LaneStep]] = {}
        self._finished: dict[tuple[int, str, int], list[LaneStep]] = {}
        self._picked: dict[int, list[Output]] = {}

    @property
    def names(self) -> list[str]:
        names = [f"task.{name}" for name in ("number", "phase", "keeping")]
        names += [f"drain.{name}" for name in (*_PLACE, "core", "slot", "second")]
        names += [f"result.{name}" for name in _PLACE]
        for stage in self._stages:
            names += [f"{stage}.valid", f"{stage}.number"]
            names += [f"{stage}.{n}{at}" for n in _VALUES[stage] for at in range(self._drain)]
        return [*names, *self.lanes.names]

    def feed(self, cycle: int, state: State, *, reducing: bool) -> Iterator[Output]:
        """The outputs whose stories end in this cycle. Many picks make one reduced result."""
        steps = list(self.lanes.feed(cycle, state))
        if state["task.phase"] != Phase.RUN or state["task.keeping"]:
            yield from self.flush()
            return
        for step in steps:
            self._add(step)
        if state["drain.valid"] and not reducing:
            self._pick(state)
        for stage in self._stages:
            if not state[f"{stage}.valid"]:
                continue
            number, is_last = state[f"{stage}.number"], stage == "result"
            outputs = self._picked.get(number, [])
            if is_last:
                outputs = self._at_result(state, self._picked.pop(number, []))
            for output in outputs:
                for name in _VALUES[stage]:
                    signal = f"{stage}.{name}"
                    output.stages[signal] = cycle, state[f"{signal}{output.position}"]
            if is_last:
                yield from outputs

    def flush(self) -> Iterator[Output]:
        """Those that have left the lanes, but have no result yet."""
        while self._picked:
            yield from self._picked.pop(next(iter(self._picked)))
        self._open.clear()
        self._finished.clear()

    def _add(self, step: LaneStep) -> None:
        key = step.core, step.mac, step.slot
        if step.first or key not in self._open:
            self._open[key] = []
        self._open[key].append(step)
        if step.last:
            self._finished[step.core, step.mac, step.result_slot] = self._open.pop(key)

    def _segment(self, stage: str, state: State) -> list[Output]:
        group, channel, row, column, lane, length = (state[f"{stage}.{n}"] for n in _PLACE[2:])
        task = state["task.number"]
        return [
            Output(task, (group, channel, row, column + at), lane + at, (lane + at) % self._drain)
            for at in range(length)
        ]

    def _pick(self, state: State) -> None:
        core, mac = state["drain.core"], "2" if state["drain.second"] else ""
        steps = self._finished.get((core, mac, state["drain.slot"]), [])
        traced = self.lanes.traced.get(core, [])
        self._picked[state["drain.number"]] = outputs = self._segment("drain", state)
        for output in outputs:
            output.core = core
            if output.lane in traced:
                output.steps, output.lane_index = steps, traced.index(output.lane)

    def _at_result(self, state: State, picked: list[Output]) -> list[Output]:
        """A result is what its own place says, even if a bug has parted it from its pick."""
        earlier = {output.element: output for output in picked}
        return [earlier.get(output.element, output) for output in self._segment("result", state)]
