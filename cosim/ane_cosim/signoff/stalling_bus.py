"""The engine and its DRAM model, joined by a bus that stalls, fails and watches the rules."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib.wiring import In, Out

from ane_cosim.harness.system import System
from ane_hdl.config import Config
from ane_hdl.memory import axi

CHANNELS = ("ar", "r", "aw", "w", "b")
CHANCE_BITS = 6
_ANSWERS = {"r": "bus_bad_read", "b": "bus_bad_write"}


class StallingSystem(System):
    """A `System` in which each AXI channel opens and shuts at random.

    bus_load: start the random sequence from `bus_seed`, and the counts from zero
    bus_<channel>_opens, _shuts: the chance of that in a cycle, out of 2^CHANCE_BITS
    bus_bad_read, bus_bad_write: which read beat or write response, from 1, becomes SLVERR
    bus_reads, bus_writes: how many of those there have been
    bus_violation: since reset, the engine withdrew or changed something that it had offered
    """

    def __init__(self, config: Config) -> None:
        chances = {
            f"bus_{channel}_{change}": In(CHANCE_BITS + 1)
            for channel in CHANNELS
            for change in ("opens", "shuts")
        }
        ports = {
            **chances,
            **dict.fromkeys(_ANSWERS.values(), In(32)),
            "bus_load": In(1),
            "bus_seed": In(32),
            "bus_reads": Out(32),
            "bus_writes": Out(32),
            "bus_violation": Out(1),
        }
        super().__init__(config, ports)

    def build(self, m: Module) -> None:
        # This joins the engine and the DRAM directly; later assignments replace those joins.
        super().build(m)
        noise = self._noise(m)
        for index, channel in enumerate(CHANNELS):
            is_open = self._gate(m, channel, noise.word_select(index, CHANCE_BITS))
            if channel in _ANSWERS:
                self._answer(m, channel, is_open)
            else:
                self._request(m, channel, is_open)

    def _noise(self, m: Module) -> Signal:
        """Marsaglia's xorshift."""
        state = Signal(32, name="noise", init=1)
        mixed = (state ^ state << 13)[:32]
        mixed ^= mixed >> 17
        m.d.sync += state.eq(Mux(self.bus_load, self.bus_seed | 1, mixed ^ mixed << 5))
        return state

    def _gate(self, m: Module, channel: str, draw: Any) -> Signal:
        is_open = Signal(name=f"{channel}_open")
        opens, shuts = (getattr(self, f"bus_{channel}_{change}") for change in ("opens", "shuts"))
        m.d.sync += is_open.eq(Mux(is_open, draw >= shuts, draw < opens))
        return is_open

    def _request(self, m: Module, channel: str, is_open: Signal) -> None:
        (valid, ready), (passed, taken) = self._ends(channel)
        m.d.comb += [passed.eq(valid & is_open), ready.eq(taken & is_open)]
        names = self.engine.signature.members
        payload = Cat(
            getattr(self.engine, name)
            for name in names
            if name.startswith(f"m_axi_{channel}") and not name.endswith("ready")
        )
        waiting, before = Signal(name=f"{channel}_waiting"), Signal.like(payload, name=channel)
        m.d.sync += [waiting.eq(valid & ~ready), before.eq(payload)]
        with m.If(waiting & (payload != before)):
            m.d.sync += self.bus_violation.eq(1)

    def _answer(self, m: Module, channel: str, is_open: Signal) -> None:
        (valid, ready), (offered, taken) = self._ends(channel)
        shown = Signal(name=f"{channel}_shown")
        m.d.sync += shown.eq(valid & ~ready)
        m.d.comb += [valid.eq(offered & (is_open | shown)), taken.eq(ready & (is_open | shown))]
        count = self.bus_reads if channel == "r" else self.bus_writes
        m.d.sync += count.eq(Mux(self.bus_load, 0, count + (valid & ready)))
        with m.If(count + 1 == getattr(self, _ANSWERS[channel])):
            m.d.comb += getattr(self.engine, f"m_axi_{channel}resp").eq(axi.SLVERR)

    def _ends(self, channel: str) -> list[tuple[Signal, Signal]]:
        """`valid` and `ready` at the engine, then at the DRAM."""
        return [
            (getattr(end, f"m_axi_{channel}valid"), getattr(end, f"m_axi_{channel}ready"))
            for end in (self.engine, self.dram)
        ]
