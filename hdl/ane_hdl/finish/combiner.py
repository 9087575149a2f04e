"""What stands for the accumulator in a copy, a maximum or a product."""

from amaranth.hdl import Module, Mux, signed
from amaranth.lib.wiring import In, Out

from ane_hdl.lib.block import Block
from ane_hdl.lib.formats import OPERAND_BIAS, Operand, Sum, to_operand, with_sign
from ane_hdl.lib.pipeline import Pipeline, pack
from ane_hdl.lib.rounding import add_to_half

LATENCY = 7


class Combiner(Block):
    """`sum * 2^exponent` is `fp16(a + b)`, or with `product` exactly `a * b`.

    Latency: LATENCY cycles. An infinite `fp16(a + b)` is a saturated sum.
    """

    module_name = "combiner"

    def __init__(self, *, multiplies: bool) -> None:
        self.multiplies = multiplies
        super().__init__(
            {
                "product": In(1),
                "valid": In(1),
                "a": In(Operand),
                "b": In(Operand),
                "sum": Out(Sum),
                "exponent": Out(signed(7)),
            }
        )

    def build(self, m: Module) -> None:
        p = Pipeline(m, self.valid, a=self.a, b=self.b)
        t = p.wire("t", to_operand(add_to_half(p, self.a, self.b)))
        magnitude, exponent, negative = t.mantissa, t.exponent - OPERAND_BIAS, t.negative
        if self.multiplies:
            a, b = p.a, p.b
            magnitude = Mux(self.product, a.mantissa * b.mantissa, magnitude)
            exponent = Mux(self.product, a.exponent + b.exponent - 2 * OPERAND_BIAS, exponent)
            negative = Mux(self.product, a.negative ^ b.negative, negative)
        infinite = t.exponent.all() & ~self.product
        p.stage(
            sum=pack(
                Sum, value=with_sign(magnitude, negative), saturated=infinite, negative=negative
            ),
            exponent=exponent,
        )
        assert p.latency == LATENCY
        m.d.comb += [self.sum.eq(p.sum), self.exponent.eq(p.exponent)]
