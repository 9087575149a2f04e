"""A block's ports, and the Verilog pins that they become."""

from typing import Any, NamedTuple

from amaranth.hdl import Const, Signal, Value
from amaranth.lib import wiring

from ane_hdl.lib.block import Block
from ane_hdl.verilog.keywords import legal_name
from ane_hdl.verilog.lowering import fields_of


class BlockPort(NamedTuple):
    name: str
    is_input: bool
    signal: Signal
    shape: Any
    """As the signature declares it: a layout, an enum or a width."""
    pins: list[tuple[str, int]]
    """The name and width of each field, lowest first."""


def block_ports(block: Block) -> list[BlockPort]:
    ports, pins, signals = [], {"clk", "rst"}, set()
    for path, member, value in block.signature.flatten(block):
        name, signal = "__".join(map(str, path)), Value.cast(value)
        # The `ready` of a stream that is always ready is a constant, and needs no pin.
        if isinstance(signal, Const) and path[-1] in ("valid", "ready") and signal.value == 1:
            continue
        if not isinstance(signal, Signal) or signal.duid in signals:
            raise NotImplementedError(f"the port {name} is not a signal of its own")
        signals.add(signal.duid)
        fields = [(legal_name(name + suffix), width) for suffix, width in fields_of(signal)]
        for pin, _ in fields:
            if pin in pins:
                raise NotImplementedError(f"the port {name} would be a second pin called {pin}")
            pins.add(pin)
        ports.append(BlockPort(name, member.flow == wiring.In, signal, member.shape, fields))
    return ports
