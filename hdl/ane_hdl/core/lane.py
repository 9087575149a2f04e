"""The MAC lane: one output pixel's multiplier and accumulators."""

from amaranth.hdl import Const, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ane_golden.regmap.modes import MAX_CHUNK_CHANNELS
from ane_hdl.core.accumulator import Accumulator
from ane_hdl.lib.block import Block
from ane_hdl.lib.formats import (
    HALF_BIAS,
    HALF_PRECISION,
    STEP_EXPONENT,
    SUM_BITS,
    SUM_POINT,
    Byte,
    Operand,
    Sum,
    Term,
)
from ane_hdl.lib.pipeline import pack, wire

PRODUCT_LATENCY = 2

_Product = data.StructLayout(
    {"mantissa": 2 * HALF_PRECISION, "exponent": Operand["exponent"].width + 1, "negative": 1}
)
"""±mantissa * 2^(exponent - STEP_EXPONENT) accumulator steps."""
_ByteProduct = data.StructLayout({"magnitude": 2 * Byte["magnitude"].width, "negative": 1})

DROP_BELOW = 2 * HALF_BIAS - SUM_POINT
"""A product with a lower exponent is dropped: the operands' leading bits give less than a step."""
_ALWAYS_FITS = STEP_EXPONENT + Term["magnitude"].width - _Product["mantissa"].width
_TOP_EXPONENT = 2 ** _Product["exponent"].width - 1


def control_signature(slots: int) -> wiring.Signature:
    """What an accumulator does with the product that reaches it in this cycle."""
    slot = {"slot": Out(range(slots))} if slots > 1 else {}
    return wiring.Signature(
        {"valid": Out(1), "first": Out(1), **slot, "start": Out(signed(SUM_BITS))}
    )


class Lane(Block):
    """Multiplies an activation by a weight, aligns the product to Q16.16 and accumulates it.

    Latency: PRODUCT_LATENCY cycles from the operands to `control`, and one more to `sum`. There is
    no flow control, and no delay line for `control`: a core has one for all its lanes.

    busy: the pipeline moves; keep it high from the operands until `control`
    activation, weight: their mantissas multiply to accumulator steps, as in 8-bit work, where their
        exponents add up to STEP_EXPONENT; for FP16 they are its exponent fields, and at least 1
    control, sum: as the accumulator's ports
    weight2, busy2, control2, sum2: a second MAC for 8-bit work, with half the slots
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
        raw = Signal(_Product, reset_less=True)
        term = Signal(Term, reset_less=True)
        product = pack(
            _Product,
            mantissa=a.mantissa * w.mantissa,
            exponent=a.exponent + w.exponent,
            negative=a.negative ^ w.negative,
        )
        # In half steps, to round with: placed as for the top exponent, then shifted down.
        halves = raw.mantissa.shift_left(_TOP_EXPONENT - STEP_EXPONENT + 1) >> ~raw.exponent
        kept = wire(m, "kept", Mux(raw.exponent < DROP_BELOW, 0, halves[:SUM_BITS]))
        excess = (raw.exponent - _ALWAYS_FITS)[: len(a.exponent)]
        fitting_bits = ~Const(0, len(raw.mantissa)) >> excess
        overflow = (raw.exponent > _ALWAYS_FITS) & (raw.mantissa & ~fitting_bits).any()
        aligned = pack(
            Term, magnitude=kept[1:], round_up=kept[0], negative=raw.negative, overflow=overflow
        )
        with m.If(self.busy):
            m.d.sync += [raw.eq(product), term.eq(aligned)]
        return term

    def _byte_term(self, m: Module) -> data.View:
        a, w = self.activation, self.weight2
        raw2 = Signal(_ByteProduct, reset_less=True)
        term2 = Signal(_ByteProduct, reset_less=True)
        magnitude = a.mantissa[: len(w.magnitude)] * w.magnitude
        product = pack(_ByteProduct, magnitude=magnitude, negative=a.negative ^ w.negative)
        with m.If(self.busy2):
            m.d.sync += [raw2.eq(product), term2.eq(raw2)]
        return pack(Term, magnitude=term2.magnitude, negative=term2.negative)

    @staticmethod
    def _accumulate(
        m: Module, name: str, term: data.View, control: wiring.PureInterface, total: data.View
    ) -> None:
        slots = 1 << len(control.slot) if "slot" in control.signature.members else 1
        m.submodules[name] = accumulator = Accumulator(slots=slots)
        for port in control.signature.members:
            m.d.comb += getattr(accumulator, port).eq(getattr(control, port))
        m.d.comb += [accumulator.term.eq(term), total.eq(accumulator.sum)]
