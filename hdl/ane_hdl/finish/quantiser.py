"""Rounds an FP16 result to 8 bits."""

from amaranth.hdl import Module, Mux
from amaranth.lib.wiring import In, Out

from ane_hdl.lib.block import Block
from ane_hdl.lib.formats import OPERAND_BIAS, Encoding, to_operand, with_sign
from ane_hdl.lib.pipeline import Pipeline, clamp

LATENCY = 4


class Quantiser(Block):
    """`clamp(round(x) + zero point)`, ties away from zero; an FP16 result passes unchanged.

    Latency: LATENCY cycles.
    """

    module_name = "quantiser"

    def __init__(self) -> None:
        super().__init__({"encoding": In(Encoding), "valid": In(1), "x": In(16), "y": Out(16)})

    def build(self, m: Module) -> None:
        p = Pipeline(m, self.valid)
        p.stage(x=self.x)
        x = p.wire("operand", to_operand(p.x))
        # Anything from 1024 up is past every clamp.
        halves = x.mantissa >> (OPERAND_BIAS - 1 - x.exponent)[:5]
        p.stage(halves=Mux(x.exponent >= OPERAND_BIAS, 0x7FF, halves), negative=x.negative)

        # Flipping the top bit makes an int8 a uint8, so one clamp serves both.
        flip = self.encoding.signed.shift_left(7)
        whole = with_sign(p.halves[1:] + p.halves[0], p.negative)
        p.stage(shifted=whole + (self.encoding.zero_point ^ flip))
        p.stage(y=Mux(self.encoding.wide, p.x, clamp(p.shifted, 0, 255)[:8] ^ flip))
        assert p.latency == LATENCY
        m.d.comb += self.y.eq(p.y)
