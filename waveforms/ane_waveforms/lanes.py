"""Gathers each MAC's operands, products and sums, which the pipeline spreads over cycles."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from ane_waveforms.gathers import Gathered
from ane_waveforms.trace import State, Trace

_CONTROLS = ("mac", "mac2", "first", "last", "slot", "result_slot", "weight", "weight2")
_LANE = ("activation", "overflow", "product", "sum", "saturated", "product2", "sum2", "saturated2")
_INNER = ("overflow", "product", "product2")


@dataclass(slots=True)
class LaneStep:
    """One weight, met by every traced lane of a core. The lists have a value for each lane."""

    cycle: int
    """That of the operands."""
    core: int
    mac: str
    """The suffix of the signals' names: "2" for a lane's second MAC, which does 8-bit work."""
    first: int
    last: int
    slot: int
    result_slot: int
    weight: int
    activations: list[int]
    gathered: Gathered | None
    """The tap that they came from."""
    aligned: bool = False
    """The trace has the cycle of the products; a user's own lane may not show them."""
    products: list[int] = field(default_factory=list)
    overflows: list[int] = field(default_factory=list)
    sums: list[int] = field(default_factory=list)
    saturations: list[int] = field(default_factory=list)


class Lanes:
    """Feed it every cycle, in a state that has `names`."""

    def __init__(self, trace: Trace) -> None:
        self.latency = trace.engine().latency
        self.traced: dict[int, list[int]] = {}
        """Each traced core's lanes."""
        for name in trace.widths:
            if match := re.fullmatch(r"core(\d+)\.lane(\d+)\.sum", name):
                self.traced.setdefault(int(match[1]), []).append(int(match[2]))
        self._controls = {core: {n: f"core{core}.{n}" for n in _CONTROLS} for core in self.traced}
        self._signals = {
            core: {name: [f"core{core}.lane{lane}.{name}" for lane in lanes] for name in _LANE}
            for core, lanes in self.traced.items()
        }
        for own in self._signals.values():
            if not all(own[name][0] in trace.widths for name in _INNER):
                own.update({name: [] for name in _INNER})
        self._in_flight: deque[LaneStep] = deque()

    @property
    def names(self) -> list[str]:
        controls = (name for own in self._controls.values() for name in own.values())
        lanes = (n for own in self._signals.values() for names in own.values() for n in names)
        return [*controls, *lanes]

    def clear(self) -> None:
        self._in_flight.clear()

    def feed(
        self, cycle: int, state: State, gathered: Gathered | None = None
    ) -> Iterator[LaneStep]:
        """The steps whose sums appear in this cycle."""

        def read(core: int, name: str) -> list[int]:
            return [state[signal] for signal in self._signals[core][name]]

        while self._in_flight and self._in_flight[0].cycle + self.latency < cycle:
            step = self._in_flight.popleft()
            step.sums = read(step.core, "sum" + step.mac)
            step.saturations = read(step.core, "saturated" + step.mac)
            if step.aligned:
                yield step
        for core, own in self._controls.items():
            for mac in ("", "2"):
                if state[own["mac" + mac]]:
                    first, last, slot, result_slot, weight = (
                        state[own[name]]
                        for name in ("first", "last", "slot", "result_slot", "weight" + mac)
                    )
                    operands = weight, read(core, "activation"), gathered
                    self._in_flight.append(
                        LaneStep(cycle, core, mac, first, last, slot, result_slot, *operands)
                    )
        for step in self._in_flight:
            if step.cycle + self.latency == cycle:
                step.aligned = True
                step.products = read(step.core, "product" + step.mac)
                step.overflows = (
                    [0] * len(step.products) if step.mac else read(step.core, "overflow")
                )
