"""The MAC lane: one output pixel's multiplier and accumulators."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ane_golden.regmap.modes import MAX_CHUNK_CHANNELS
from ane_hdl.core.accumulator import Accumulator
from ane_hdl.lib.block import Block
from ane_hdl.lib.formats import Byte, Operand, Sum, Term
from ane_hdl.lib.pipeline import wire

PRODUCT_LATENCY = 2
DROP_BELOW = 14
"""A product is dropped if its operands' exponent fields sum to less: ea + eb < -16."""


def control_signature(slots: int) -> wiring.Signature:
    """What an accumulator does with the product that reaches it in this cycle."""
    slot = {"slot": Out(range(slots))} if slots > 1 else {}
    return wiring.Signature({"valid": Out(1), "first": Out(1), **slot, "start": Out(signed(32))})


class Lane(Block):
    """Multiplies an activation by a weight, aligns the product to Q16.16 and accumulates it.

    Latency: PRODUCT_LATENCY cycles from the operands to `control`, and one more to `sum`. There is
    no flow control, and no delay line for `control`: a core has one for all its lanes.

    busy: the pipeline moves; keep it high from the operands until `control`
    activation, weight: see `formats.to_operand`; 8-bit values use INTEGER_EXPONENT
    control, sum: see `Accumulator`
    With `integer`, a second MAC for 8-bit work, with half the slots, has the ports `weight2`,
    `busy2`, `control2` and `sum2`.
    """

    module_name = "lane"

    def __init__(self, *, slots: int = MAX_CHUNK_CHANNELS, integer: bool = True) -> None:
        self.slots, self.integer = slots, integer
        members = {
            "busy": In(1),
            "activation": In(Operand),
            "weight": In(Operand),
            "control": In(control_signature(slots)),
            "sum": Out(Sum),
        }
        if integer:
            members |= {
                "busy2": In(1),
                "weight2": In(Byte),
                "control2": In(control_signature(max(slots // 2, 1))),
                "sum2": Out(Sum),
            }
        super().__init__(members)

    def build(self, m: Module) -> None:
        self._accumulate(m, "accumulator", self._float_term(m), self.control, self.sum)
        if self.integer:
            self._accumulate(m, "accumulator2", self._byte_term(m), self.control2, self.sum2)

    def _float_term(self, m: Module) -> data.View:
        a, w = self.activation, self.weight
        raw = _register("raw", {"product": 22, "exponent": 6, "negative": 1})
        term = _register("term", Term.members)

        # The product is worth 2^(exponent - 34) steps; keep one more bit, to round with.
        halves = raw.product.shift_left(30) >> ~raw.exponent
        kept = wire(m, "kept", Mux(raw.exponent < DROP_BELOW, 0, halves[:32]))
        fitting_bits = Const(2**24 - 1, 24) >> (raw.exponent - 41)[:5]
        overflow = (raw.exponent > 43) & (raw.product & ~fitting_bits).any()

        with m.If(self.busy):
            m.d.sync += [
                raw.eq(
                    Cat(a.mantissa * w.mantissa, a.exponent + w.exponent, a.negative ^ w.negative)
                ),
                term.eq(Cat(kept[1:], kept[0], raw.negative, overflow)),
            ]
        return term

    def _byte_term(self, m: Module) -> data.View:
        a, w = self.activation, self.weight2
        raw = _register("raw2", {"product": 16, "negative": 1})
        term = _register("term2", {"product": 16, "negative": 1})
        with m.If(self.busy2):
            m.d.sync += [
                raw.eq(Cat(a.mantissa[:8] * w.magnitude, a.negative ^ w.negative)),
                term.eq(raw),
            ]
        return Term(Cat(term.product, Const(0, 16), term.negative, 0))

    @staticmethod
    def _accumulate(
        m: Module, name: str, term: data.View, control: wiring.PureInterface, total: data.View
    ) -> None:
        slots = 1 << len(control.slot) if "slot" in control.signature.members else 1
        m.submodules[name] = accumulator = Accumulator(slots=slots)
        for port in control.signature.members:
            m.d.comb += getattr(accumulator, port).eq(getattr(control, port))
        m.d.comb += [accumulator.term.eq(term), total.eq(accumulator.sum)]


def _register(name: str, members: dict[str, int]) -> data.View:
    return Signal(data.StructLayout(members), name=name, reset_less=True)
