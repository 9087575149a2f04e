"""Turns a block into Verilog, one module for each kind of block inside it."""

import re
from collections.abc import Iterator
from typing import Any

from amaranth._toolchain.yosys import find_yosys
from amaranth.back import rtlil
from amaranth.hdl import ClockDomain, ClockSignal, Fragment, Instance, ResetSignal, Signal, Value
from amaranth.hdl._ir import PortDirection
from amaranth.lib import wiring

from ane_hdl.block import Block

_MODULE = re.compile(r"^module (\w+)\(.*?^endmodule\n", re.MULTILINE | re.DOTALL)
_ZERO_FILL = re.compile(r"^ *cell \$meminit_v2 .*?^ *end\n", re.MULTILINE | re.DOTALL)
_MEMORY = re.compile(r"^  reg \[(\d+):0\] (\S+) +\[(\d+):0\];\n", re.MULTILINE)


def _ports(block: Block) -> Iterator[tuple[str, bool, Signal]]:
    """Each port's name, whether it is an input, and its signal."""
    for path, member, value in block.signature.flatten(block):
        # The `ready` of a stream that is always ready is a constant, and needs no port.
        if isinstance(signal := Value.cast(value), Signal):
            yield "__".join(map(str, path)), member.flow == wiring.In, signal


def _port_widths(block: Block) -> dict[str, int]:
    return {name: len(signal) for name, _, signal in _ports(block)}


class _Emitter:
    """The platform under which a block's children become instances."""

    def __init__(self, top: Block, prefix: str) -> None:
        self.prefix = prefix
        self.blocks = {top.module_name: top}
        self.current = top

    def instantiate(self, block: Block) -> Any | None:
        if block is self.current:
            return None
        first = self.blocks.setdefault(block.module_name, block)
        if _port_widths(first) != _port_widths(block):
            raise TypeError(f"two different blocks are both named {block.module_name}")
        reset = ResetSignal() if block.clear is None else ResetSignal() | block.clear
        connections = [("i", "clk", ClockSignal()), ("i", "rst", reset)]
        for name, is_input, signal in _ports(block):
            connections.append(("i" if is_input else "o", name, signal))
            signal.name = f"{block.module_name}_{name}"
        return Instance(self.prefix + block.module_name, *connections)

    def convert(self, block: Block) -> str:
        self.current = block
        domain = ClockDomain("sync")
        ports = [("clk", domain.clk, PortDirection.Input), ("rst", domain.rst, PortDirection.Input)]
        for name, is_input, signal in _ports(block):
            signal.name = name
            ports.append((name, signal, PortDirection.Input if is_input else PortDirection.Output))
        fragment = Fragment.get(block, self)
        fragment.add_domains(domain)
        name = self.prefix + block.module_name
        text: str = rtlil.convert_fragment(fragment, ports, name, emit_src=False)[0]
        # Amaranth names a plain submodule "parent.child", which Verilog would have to escape.
        return re.sub(rf"\\{name}(\.\w+)+", lambda match: match[0].replace(".", "_"), text)

    def convert_all(self) -> str:
        texts: list[str] = []
        while len(texts) < len(self.blocks):
            texts.append(self.convert(list(self.blocks.values())[len(texts)]))
        return "\n".join(texts)


def _zero_fill(match: re.Match[str]) -> str:
    top_bit, name, last = match.groups()
    index = re.sub(r"\W", "", name) + "_index"
    return (
        f"{match[0]}  integer {index};\n"
        f"  initial for ({index} = 0; {index} <= {last}; {index} = {index} + 1)\n"
        f"    {name} [{index}] = {int(top_bit) + 1}'d0;\n"
    )


def emit(block: Block, prefix: str = "ane_") -> dict[str, str]:
    """Verilog for `block` and all inside it, by module name, the top first.

    Ports are flattened with `__`. Every module has `clk` and a synchronous, active-high `rst`.
    """
    # Every memory starts as zeros: a loop says so in two lines, where Yosys writes one a word.
    design = _ZERO_FILL.sub("", _Emitter(block, prefix).convert_all())
    design = design.replace("attribute \\top 1\n", "")
    script = f"read_rtlil <<rtlil\n{design}\nrtlil\nproc -norom\nmemory_collect\n"
    yosys = find_yosys(lambda version: version >= (0, 40))
    text = yosys.run(["-q", "-"], script + "write_verilog -noattr", ignore_warnings=True)
    modules = {match[1]: _MEMORY.sub(_zero_fill, match[0]) for match in _MODULE.finditer(text)}
    top = prefix + block.module_name
    return {top: modules.pop(top), **dict(sorted(modules.items()))}
