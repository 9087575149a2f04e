"""What lies between the engine and its DRAM: a bus that can stall and fail, and watches the rules.

storage_load: start the random sequence from `bus_seed`, and the counts from zero
bus_seed: 0 stops the sequence, which spares a simulator its work
bus_<channel>_shuts, _opens: the chance of that in a cycle, out of 2^CHANCE_BITS
bus_bad_read, bus_bad_write: which read beat or write response, from 1, becomes SLVERR
bus_reads, bus_writes: how many of those there have been
bus_violation: since reset, the engine withdrew or changed something that it had offered
"""

from dataclasses import dataclass
from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib.wiring import In, Out

from ane_hdl.lib.block import Block
from ane_hdl.memory import axi

CHANNELS = ("ar", "r", "aw", "w", "b")
CHANCE_BITS = 6
_ANSWERS = {"r": ("bus_reads", "bus_bad_read"), "b": ("bus_writes", "bus_bad_write")}

STALL_PORTS = {
    **{f"bus_{c}_{change}": In(CHANCE_BITS + 1) for c in CHANNELS for change in ("opens", "shuts")},
    **{count: Out(32) for count, _ in _ANSWERS.values()},
    **{bad: In(32) for _, bad in _ANSWERS.values()},
    "bus_seed": In(32),
    "bus_violation": Out(1),
}


@dataclass
class Stalls:
    """`system` has STALL_PORTS, and has joined the other two; these assignments replace joins."""

    m: Module
    system: Block
    engine: Block
    dram: Block

    def build(self) -> None:
        noise = self._noise()
        for index, channel in enumerate(CHANNELS):
            is_open = self._gate(channel, noise.word_select(index, CHANCE_BITS))
            (self._answer if channel in _ANSWERS else self._request)(channel, is_open)

    def _noise(self) -> Signal:
        """Marsaglia's xorshift."""
        m, state = self.m, Signal(32, name="noise")
        mixed = (state ^ state << 13)[:32]
        mixed ^= mixed >> 17
        with m.If(self.system.storage_load):
            m.d.sync += state.eq(self.system.bus_seed)
        with m.Elif(state != 0):
            m.d.sync += state.eq(mixed ^ mixed << 5)
        return state

    def _gate(self, channel: str, draw: Any) -> Any:
        shut = Signal(name=f"{channel}_shut")
        opens, shuts = (getattr(self.system, f"bus_{channel}_{c}") for c in ("opens", "shuts"))
        self.m.d.sync += shut.eq(Mux(shut, draw >= opens, draw < shuts))
        return ~shut

    def _request(self, channel: str, is_open: Any) -> None:
        m, ((valid, ready), (passed, taken)) = self.m, self._ends(channel)
        # AXI lets a memory wait for `valid` before it shows `ready`, and one that stalls does.
        willing = is_open & (valid | (self.system.bus_seed == 0))
        m.d.comb += [passed.eq(valid & is_open), ready.eq(taken & willing)]
        payload = Cat(
            getattr(self.engine, name)
            for name in self.engine.signature.members
            if name.startswith(f"m_axi_{channel}") and not name.endswith("ready")
        )
        waiting, before = Signal(name=f"{channel}_waiting"), Signal.like(payload, name=channel)
        m.d.sync += waiting.eq(valid & ~ready)
        with m.If(valid & ~ready):
            m.d.sync += before.eq(payload)
        with m.If(waiting):
            with m.If(payload != before):
                m.d.sync += self.system.bus_violation.eq(1)

    def _answer(self, channel: str, is_open: Any) -> None:
        m, ((valid, ready), (offered, taken)) = self.m, self._ends(channel)
        shown = Signal(name=f"{channel}_shown")
        m.d.sync += shown.eq(valid & ~ready)
        m.d.comb += [valid.eq(offered & (is_open | shown)), taken.eq(ready & (is_open | shown))]
        count, bad = (getattr(self.system, name) for name in _ANSWERS[channel])
        m.d.sync += count.eq(Mux(self.system.storage_load, 0, count + (valid & ready)))
        with m.If(count + 1 == bad):
            m.d.comb += getattr(self.engine, f"m_axi_{channel}resp").eq(axi.SLVERR)

    def _ends(self, channel: str) -> list[tuple[Signal, Signal]]:
        """`valid` and `ready` at the engine, then at the DRAM."""
        return [
            (getattr(end, f"m_axi_{channel}valid"), getattr(end, f"m_axi_{channel}ready"))
            for end in (self.engine, self.dram)
        ]
