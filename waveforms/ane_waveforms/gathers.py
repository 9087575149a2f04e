"""Collects what the gather gives, and which of it the pool makes into each slot."""

import re
from dataclasses import dataclass

from ane_waveforms.trace import State, Trace

_TAP = ("gather.valid", "gather.ky", "gather.kx", "gather.window")
_POOL = tuple(f"pool.in.{name}" for name in ("valid", "first", "last", "source", "slot"))


@dataclass(frozen=True, slots=True)
class Gathered:
    """One tap. `elements` has the traced lanes' bits."""

    cycle: int
    window: int
    """It counts from the start of the job."""
    tap: tuple[int, int]
    elements: dict[int, int]
    first: bool
    """It began one of the pool's maxima."""


class Gathers:
    """Feed it every cycle, in a state that has `names`."""

    def __init__(self, trace: Trace) -> None:
        found = (re.fullmatch(r"gather\.element(\d+)", name) for name in trace.widths)
        self._signals = {int(match[1]): match[0] for match in found if match}
        self.traced = bool(self._signals) and all(name in trace.widths for name in _TAP + _POOL)
        self.names = [*_TAP, *_POOL, *self._signals.values()] if self.traced else []
        self.latest: Gathered | None = None
        self._slots = 1 << trace.widths.get("pool.in.slot", 0)
        self._open: list[Gathered] = []
        self._stored: dict[int, dict[int, list[Gathered]]] = {}

    def feed(self, cycle: int, state: State) -> None:
        if not self.traced or not state["gather.valid"]:
            return
        pooled, first, last, source, slot = (state[name] for name in _POOL)
        elements = {lane: state[signal] for lane, signal in self._signals.items()}
        tap = state["gather.ky"], state["gather.kx"]
        self.latest = Gathered(cycle, state["gather.window"], tap, elements, bool(first))
        if pooled:
            self._open = [] if first else self._open
            self._open.append(self.latest)
            if last:
                self._stored.setdefault(slot, {})[source] = self._open

    def pooled(self, slot: int) -> dict[int, list[Gathered]]:
        """For each source, the taps whose maximum the pool has in `slot`."""
        return dict(self._stored.get(slot % self._slots, {}))

    def clear(self) -> None:
        self.latest, self._open, self._stored = None, [], {}
