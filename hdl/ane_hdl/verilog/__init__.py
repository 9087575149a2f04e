"""Writes a block as Verilog-2005, one module for each kind of block inside it.

Amaranth's own backend goes through Yosys, which leaves a numbered wire for every operator and
spells out every bit of an extension. People cannot read that, and simulators run it slowly. This
one keeps the names, the struct fields and the `if`s of the source. The tests compare the two.
"""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

from amaranth.hdl import ClockSignal, Fragment, Instance, ResetSignal, Signal, Value
from amaranth.lib import wiring

from ane_hdl.lib.block import Block
from ane_hdl.verilog.lowering import fields_of
from ane_hdl.verilog.netlist import Netlist
from ane_hdl.verilog.printer import Printer

__all__ = ["emit"]


def _ports(block: Block) -> Iterator[tuple[str, bool, Signal]]:
    """Each port's name, whether it is an input, and its signal."""
    for path, member, value in block.signature.flatten(block):
        # The `ready` of a stream that is always ready is a constant, and needs no port.
        if isinstance(signal := Value.cast(value), Signal):
            yield "__".join(map(str, path)), member.flow == wiring.In, signal


class _Emitter:
    """The platform under which a block's children become instances."""

    def __init__(self, top: Block, prefix: str) -> None:
        self._prefix = prefix
        self._current = top
        self._pending = [top]
        self._pins: dict[str, list[tuple[str, int]]] = {}

    def instantiate(self, block: Block) -> Any | None:
        if block is self._current:
            return None
        reset = ResetSignal() if block.clear is None else ResetSignal() | block.clear
        connections = [("i", "clk", ClockSignal()), ("i", "rst", reset)]
        for name, is_input, signal in _ports(block):
            signal.name, start = name, 0
            for suffix, width in fields_of(signal):
                connections.append(
                    ("io"[not is_input], name + suffix, signal[start : start + width])
                )
                start += width

        pins = [(name, len(value)) for _, name, value in connections]
        if block.module_name not in self._pins:
            self._pending.append(block)
        if self._pins.setdefault(block.module_name, pins) != pins:
            raise TypeError(f"two different blocks are both named {block.module_name}")
        return Instance(self._prefix + block.module_name, *connections)

    def modules(self, rewrite: Callable[[str, Netlist], None] | None) -> Iterator[tuple[str, str]]:
        while self._pending:
            self._current = block = self._pending.pop()
            netlist = Netlist(Fragment.get(block, self), list(_ports(block)))
            name = self._prefix + block.module_name
            if rewrite is not None:
                rewrite(name, netlist)
            comment = inspect.cleandoc(type(block).__doc__ or "")
            yield name, Printer(netlist).module(name, comment)


def emit(
    block: Block, prefix: str = "ane_", *, rewrite: Callable[[str, Netlist], None] | None = None
) -> dict[str, str]:
    """Verilog for `block` and all inside it, by module name, the top first.

    Nested ports and struct fields are flattened with `__`, and a reserved word gains a `_`.
    Every module has `clk` and a synchronous, active-high `rst`. `rewrite` may change each
    module's netlist before it is printed, as mutation testing does.
    """
    top, *others = _Emitter(block, prefix).modules(rewrite)
    return dict([top, *sorted(others)])
