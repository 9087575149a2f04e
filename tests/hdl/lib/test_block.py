# amaranth: UnusedElaboratable=no
"""An input of a block inside another must be connected, on every platform."""

import pytest
from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.sim import Simulator

from ane_hdl.lib.block import Block
from ane_hdl.verilog import emit


class Pixel(data.Struct):
    row: 4
    column: 4


class Inner(Block):
    module_name = "inner"

    def __init__(self):
        super().__init__({"i": In(stream.Signature(Pixel)), "gains": In(4).array(2), "y": Out(8)})

    def build(self, m):
        m.d.sync += self.y.eq(self.i.payload)


class Outer(Block):
    """Connects all of `inner`'s inputs but those that `forgotten` picks."""

    module_name = "outer"

    def __init__(self, forgotten, nested=False):
        self.forgotten, self.nested = forgotten, nested
        super().__init__({"x": In(1)})

    def build(self, m):
        if self.nested:
            m.submodules.group = m = Module()
        m.submodules.unit = unit = Inner()
        pieces = {
            "valid": unit.i.valid,
            "row": unit.i.payload.row,
            "column": unit.i.payload.column,
            "gain": unit.gains[0],
            "low": unit.gains[1][:1],
            "high": unit.gains[1][1:],
        }
        with m.If(self.x):
            m.d.comb += Cat(v for name, v in pieces.items() if name not in self.forgotten).eq(0)


@pytest.mark.parametrize("elaborate", [emit, Simulator])
@pytest.mark.parametrize(
    "forgotten, named",
    [
        (["valid"], "unit.i.valid"),
        (["column"], "unit.i.payload.column"),
        (["row", "column", "gain"], "unit.i.payload, unit.gains.0"),
        (["high"], r"unit.gains.1 \(bits 0xe\)"),
    ],
)
def test_an_unconnected_input_is_named(elaborate, forgotten, named):
    with pytest.raises(wiring.ConnectionError, match=f"^outer .*unconnected: {named}$"):
        elaborate(Outer(forgotten))


@pytest.mark.parametrize("elaborate", [emit, Simulator])
def test_a_block_inside_a_plain_module_is_checked_too(elaborate):
    elaborate(Outer([], nested=True))
    with pytest.raises(wiring.ConnectionError, match=r"group\.unit\.i\.valid"):
        elaborate(Outer(["valid"], nested=True))


def test_a_clear_is_one_bit():
    with pytest.raises(TypeError, match="clear of inner must be one bit"):
        Inner().cleared_by(Signal(2))
