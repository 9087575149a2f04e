"""Blocks round logic that is a function, and so has no module of its own to prove."""

from amaranth.hdl import Const, Module, signed
from amaranth.lib import stream
from amaranth.lib.wiring import In, Out

from ane_hdl.lib.block import Block
from ane_hdl.lib.formats import Operand, to_operand
from ane_hdl.lib.pipeline import Pipeline
from ane_hdl.lib.rounding import round_to_half
from ane_hdl.lib.streams import stalling_pipeline


class OperandReader(Block):
    module_name = "operand_reader"

    def __init__(self) -> None:
        super().__init__({"half": In(16), "operand": Out(Operand)})

    def build(self, m: Module) -> None:
        m.d.comb += self.operand.eq(to_operand(self.half))


class Rounder(Block):
    """At the readout's width. `latency` is known once it is built."""

    module_name = "rounder"

    def __init__(self) -> None:
        super().__init__(
            {"magnitude": In(43), "exponent": In(signed(8)), "negative": In(1), "half": Out(16)}
        )

    def build(self, m: Module) -> None:
        inputs = {name: getattr(self, name) for name in ("magnitude", "exponent", "negative")}
        p = Pipeline(m, Const(1), **inputs)
        m.d.comb += self.half.eq(round_to_half(p))
        self.latency = p.latency


class StallingStages(Block):
    module_name = "stalling_stages"

    def __init__(self) -> None:
        super().__init__({"i": In(stream.Signature(2)), "o": Out(stream.Signature(2))})

    def build(self, m: Module) -> None:
        p, advance = stalling_pipeline(m, self.i.valid, self.o, data=self.i.payload)
        p.stage()
        p.stage()
        m.d.comb += [self.i.ready.eq(advance), self.o.valid.eq(p.valid), self.o.payload.eq(p.data)]
