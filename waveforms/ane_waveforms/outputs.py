"""Puts together the derivation of each output element, from its first operand to its result.

Only the drain knows which element a sum is, so a sum's steps wait until the drain picks its slot.
From there on, a segment of elements has the same number at each stage.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ane_waveforms.findings import Element, SignalSample
from ane_waveforms.gathers import Gathered, Gathers
from ane_waveforms.lanes import Lanes, LaneStep
from ane_waveforms.trace import State, Trace

_PLACE = ("group", "channel", "row", "column", "lane", "length")
_VALUES = {
    "pool.out": ("a", "b", "gain"),
    "planar.in": ("a", "b", "gain"),
    "reducer.in": ("value",),
    "planar.out": ("value",),
    "reducer.out": ("value",),
    "combiner": ("mantissa", "exponent", "infinite"),
    "readout": ("value",),
    "table": ("segment", "fraction"),
    "activation": ("value",),
    "result": ("value",),
}


@dataclass(slots=True)
class Output:
    """What a trace shows of one element. A window or a scope may leave any part out."""

    element: Element
    lane: int
    position: int
    """Which of the results of one cycle it is."""
    number: int = 0
    """Of its segment."""
    is_term: bool = False
    """It is one of the many that a reduction makes into a result."""
    core: int | None = None
    steps: Sequence[LaneStep] = ()
    """The last ones, if the window opened during the sum."""
    lane_index: int = 0
    """Of `lane` in the steps' lists."""
    taps: dict[int, list[Gathered]] = field(default_factory=dict)
    """Those that went through the pool, by source, if its lane was traced."""
    stages: dict[str, SignalSample] = field(default_factory=dict)
    """Each signal that held it from the drain on, by its name without the position."""


class Outputs:
    """Feed it every cycle of a job, in a state that has `names`."""

    def __init__(self, trace: Trace) -> None:
        self.gathers, self._drain = Gathers(trace), trace.engine().drain
        self.lanes = Lanes(trace)
        self._stages: dict[str, dict[str, list[str]]] = {}
        for stage, values in _VALUES.items():
            signals = {f"{stage}.{n}": self._positions(trace, f"{stage}.{n}") for n in values}
            needed = [f"{stage}.valid", f"{stage}.number", *(own[0] for own in signals.values())]
            if stage == "result" or all(name in trace.widths for name in needed):
                self._stages[stage] = signals
        self._open: dict[tuple[int, str, int], list[LaneStep]] = {}
        self._finished: dict[tuple[int, str, int], list[LaneStep]] = {}
        self._picked: dict[int, list[Output]] = {}
        self._reduced: dict[int, SignalSample] = {}
        self.column_step = 1

    def _positions(self, trace: Trace, name: str) -> list[str]:
        """One signal may serve them all."""
        return [name if name in trace.widths else f"{name}{at}" for at in range(self._drain)]

    @property
    def names(self) -> list[str]:
        names = [f"drain.{n}" for n in ("valid", "number", *_PLACE, "core", "slot", "second")]
        names += [f"result.{name}" for name in _PLACE]
        for stage, signals in self._stages.items():
            names += [f"{stage}.valid", f"{stage}.number"]
            names += [name for own in signals.values() for name in own]
        return [*names, *self.lanes.names, *self.gathers.names]

    def feed(self, cycle: int, state: State, *, reducing: bool) -> Iterator[Output]:
        """The outputs whose derivations end in this cycle."""
        for step in self.lanes.feed(cycle, state, self.gathers.latest):
            self._add(step)
        self.gathers.feed(cycle, state)
        if state["drain.valid"] and (not reducing or "reducer.in" in self._stages):
            self._pick(state, reducing)
        for stage, signals in self._stages.items():
            if not state[f"{stage}.valid"]:
                continue
            number = state[f"{stage}.number"]
            if stage == "reducer.out":
                name = "reducer.out.value"
                self._reduced[number] = SignalSample(cycle, name, state[name])
                continue
            if stage == "result":
                outputs = self._at_result(state, number, reducing)
            elif stage == "reducer.in":
                outputs = self._picked.pop(number, [])
            else:
                outputs = self._picked.get(number, [])
            for output in outputs:
                for name, own in signals.items():
                    signal = own[output.position]
                    output.stages[name] = SignalSample(cycle, signal, state[signal])
            if stage in ("result", "reducer.in"):
                yield from outputs

    def flush(self) -> Iterator[Output]:
        """Those that have left the lanes, but have no result yet. It ends the job."""
        while self._picked:
            yield from self._picked.pop(next(iter(self._picked)))
        for collected in (self._open, self._finished, self._reduced, self.gathers, self.lanes):
            collected.clear()

    def _add(self, step: LaneStep) -> None:
        key = step.core, step.mac, step.slot
        if step.first or key not in self._open:
            self._open[key] = []
        self._open[key].append(step)
        if step.last:
            self._finished[step.core, step.mac, step.result_slot] = self._open.pop(key)

    def _segment(self, stage: str, state: State) -> list[Output]:
        group, channel, row, column, lane, length = (state[f"{stage}.{n}"] for n in _PLACE)
        columns = enumerate(
            range(column, column + length * self.column_step, self.column_step), lane
        )
        return [Output((group, channel, row, x), at, at % self._drain) for at, x in columns]

    def _pick(self, state: State, reducing: bool) -> None:
        core, mac, slot = state["drain.core"], "2" * state["drain.second"], state["drain.slot"]
        steps, taps = self._finished.get((core, mac, slot), []), self.gathers.pooled(slot)
        traced = self.lanes.traced.get(core, [])
        self._picked[state["drain.number"]] = outputs = self._segment("drain", state)
        for output in outputs:
            output.core, output.number, output.is_term = core, state["drain.number"], reducing
            output.taps = {at: own for at, own in taps.items() if output.lane in own[0].elements}
            if output.lane in traced:
                output.steps, output.lane_index = steps, traced.index(output.lane)

    def _at_result(self, state: State, number: int, reducing: bool) -> list[Output]:
        """A result is what its own place says, even if a bug has parted it from its pick."""
        outputs = self._segment("result", state)
        if not reducing:
            earlier = {output.element: output for output in self._picked.pop(number, [])}
            return [earlier.get(output.element, output) for output in outputs]
        if (reduced := self._reduced.pop(number, None)) and outputs:
            outputs[0].stages[reduced.signal] = reduced
        return outputs
