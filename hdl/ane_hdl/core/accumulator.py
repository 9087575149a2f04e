"""The saturating accumulator."""

from amaranth.hdl import Cat, Module, Mux, Signal, signed
from amaranth.lib import memory
from amaranth.lib.wiring import In, Out

from ane_hdl.lib.block import Block
from ane_hdl.lib.formats import SUM_BITS, Sum, Term
from ane_hdl.lib.pipeline import pack, wire


class Accumulator(Block):
    """`slots` signed 32-bit running sums, Q16.16 or integer, that saturate for good.

    Latency: 1 cycle. `sum` is the one that took a term last.

    valid: add `term` to the sum
    slot: which sum
    first: start that sum afresh, from `start`
    """

    def __init__(self, *, slots: int = 1) -> None:
        self.slots = slots
        self.module_name = "accumulator" if slots == 1 else f"accumulator{slots}"
        super().__init__(
            {
                "valid": In(1),
                "first": In(1),
                **({"slot": In(range(slots))} if slots > 1 else {}),
                "start": In(signed(SUM_BITS)),
                "term": In(Term),
                "sum": Out(Sum),
            }
        )
        self.sum = Signal(Sum, name="sum", reset_less=True)

    def build(self, m: Module) -> None:
        updated = Signal(Sum)
        stored, term = self._storage(m, updated), self.term
        value = wire(m, "value", Mux(self.first, self.start, stored.value))
        stuck = wire(m, "stuck", stored.saturated & ~self.first)

        # -(magnitude + round_up) is ~magnitude + ~round_up, so one carry chain does both signs.
        addend = (Cat(term.magnitude, 0) ^ term.negative.replicate(SUM_BITS)).as_signed()
        carry = term.round_up ^ term.negative
        total = wire(m, "total", value + addend + carry, signed(SUM_BITS + 1))

        saturated = stuck | term.overflow | (total[-1] != total[-2])
        negative = Mux(stuck, stored.negative, term.negative)
        m.d.comb += updated.eq(pack(Sum, value=total, saturated=saturated, negative=negative))
        with m.If(self.valid):
            m.d.sync += self.sum.eq(updated)

    def _storage(self, m: Module, updated: Signal) -> Signal:
        if self.slots == 1:
            return self.sum
        m.submodules.sums = sums = memory.Memory(shape=Sum, depth=self.slots, init=[])
        read, write = sums.read_port(domain="comb"), sums.write_port()
        m.d.comb += [
            read.addr.eq(self.slot),
            write.addr.eq(self.slot),
            write.data.eq(updated),
            write.en.eq(self.valid),
        ]
        return read.data
