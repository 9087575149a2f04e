"""Prints a netlist as a Verilog-2005 module."""

import textwrap
from collections.abc import Iterator, Mapping

from ane_hdl.verilog.constants import Constants, bit_range, literal, setting
from ane_hdl.verilog.enums import Members
from ane_hdl.verilog.netlist import Netlist, Submodule
from ane_hdl.verilog.nodes import UNARY, Node, Variable
from ane_hdl.verilog.placement import BranchPlacement
from ane_hdl.verilog.statements import Branches, Loop, Statement, Store

_COLUMNS = 100
_LONGEST_UNROLLED = 64
_CHAINS = ("&", "|", "^", "+")


def _bits(low: int, width: int) -> str:
    return f"[{low + width - 1}:{low}]" if width > 1 else f"[{low}]"


def _wrapped(depth: int, text: str) -> list[str]:
    indent = "  " * depth
    if len(indent) + len(text) <= _COLUMNS:
        return [indent + text]
    return textwrap.wrap(
        text,
        _COLUMNS,
        initial_indent=indent,
        subsequent_indent=indent + "    ",
        break_long_words=False,
        break_on_hyphens=False,
    )


class Printer:
    def __init__(self, netlist: Netlist, enums: Mapping[Variable, Members]) -> None:
        self._netlist = netlist
        self._placement = BranchPlacement(netlist, enums)
        self._constants = Constants(netlist, enums)

    def module(self, name: str) -> str:
        netlist = self._netlist
        ports = [self._port(port, is_input) for port, is_input in netlist.ports.items()]
        header = [f"module {name} (", ",\n".join(f"  {port}" for port in ports), ");"]
        sections = [
            [*self._declarations()],
            [*self._assignments()],
            *([*self._child(child)] for child in netlist.children),
            [*self._process()],
        ]
        sections[0][:0] = [*header, *self._constants.declarations()]
        return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\nendmodule\n"

    def _port(self, port: Variable, is_input: bool) -> str:
        if port in self._netlist.registers:
            # A localparam cannot be used before it is declared.
            return f"output {self._register(port, literal(port.init, port.width))}"
        return f"{'input' if is_input else 'output'} wire {bit_range(port.width)}{port.name}"

    @staticmethod
    def _register(variable: Variable, init: str) -> str:
        return f"reg {bit_range(variable.width)}{variable.name} = {init}"

    def _declarations(self) -> Iterator[str]:
        netlist = self._netlist
        for register in netlist.registers:
            if register not in netlist.ports:
                yield f"  {self._register(register, self._constants.init(register))};"
        for wire in (*netlist.child_outputs, *self._placement.undriven):
            if wire not in netlist.ports:
                yield f"  wire {bit_range(wire.width)}{wire.name};"
        for array, words in netlist.memories.items():
            yield from self._memory(array, words)

    def _memory(self, array: Variable, words: list[int]) -> Iterator[str]:
        index = self._netlist.claim(f"{array.name}_index")
        for name, value in self._netlist.attributes[array].items():
            yield f"  (* {name} = {setting(value)} *)"
        yield f"  reg {bit_range(array.width)}{array.name} [0:{len(words) - 1}];"
        fill = [
            f"  integer {index};",
            "  initial begin",
            f"    for ({index} = 0; {index} < {len(words)}; {index} = {index} + 1)",
            f"      {array.name}[{index}] = {literal(0, array.width)};",
            *(
                f"    {array.name}[{address}] = {literal(word % 2**array.width, array.width)};"
                for address, word in enumerate(words)
                if word
            ),
            "  end",
        ]
        # Block RAM starts as zeros anyway, and Yosys takes minutes to unroll a long loop.
        simulation_only = len(words) > _LONGEST_UNROLLED and not any(words)
        yield from ["`ifndef SYNTHESIS", *fill, "`endif"] if simulation_only else fill

    def _assignments(self) -> Iterator[str]:
        ports = {port.name for port in self._netlist.ports}
        for wire in self._placement.undriven:
            yield f"  assign {wire.name} = {self._constants.init(wire)};"
        for name, node in self._placement.definitions.get(None, []):
            start = "assign " if name in ports else f"wire {bit_range(node.width)}"
            yield from _wrapped(1, f"{start}{name} = {self._definition(name, node)};")

    def _child(self, child: Submodule) -> Iterator[str]:
        parameters = ", ".join(f".{k}({setting(v)})" for k, v in child.parameters.items())
        yield f"  {child.module} {f'#({parameters}) ' if parameters else ''}{child.name} ("
        for index, (port, node) in enumerate(child.connections.items(), 1):
            comma = "," if index < len(child.connections) else ""
            yield from _wrapped(2, f".{port}({self._text(node)}){comma}")
        yield "  );"

    def _process(self) -> Iterator[str]:
        netlist = self._netlist
        if not netlist.statements:
            return
        yield f"  always @(posedge clk) begin : {netlist.claim('update')}"
        for scope, definitions in self._placement.definitions.items():
            if scope is not None:
                yield from (f"    reg {bit_range(node.width)}{name};" for name, node in definitions)
        yield from (f"    integer {name};" for name in netlist.loop_indices.values())
        yield from self._body(netlist.statements, 2)
        if resetting := [register for register in netlist.registers if register.resets]:
            yield f"    if ({netlist.reset.name}) begin"
            yield from (f"      {r.name} <= {self._constants.init(r)};" for r in resetting)
            yield "    end"
        yield "  end"

    def _body(self, statements: list[Statement], depth: int) -> Iterator[str]:
        for name, node in self._placement.definitions.get(id(statements), []):
            yield from _wrapped(depth, f"{name} = {self._definition(name, node)};")
        for statement in statements:
            if isinstance(statement, Branches):
                yield from self._branches(statement, depth)
            else:
                value = self._text(statement.value, self._constants.of_store(statement))
                sign = "=" if statement.blocking else "<="
                yield from _wrapped(depth, f"{self._target(statement)} {sign} {value};")

    def _branches(self, branches: Branches, depth: int) -> Iterator[str]:
        for index, (condition, body) in enumerate(branches.arms):
            otherwise = index > 0 and condition is self._netlist.nodes.const(1, 1)
            test = "" if otherwise else f"if ({self._text(condition)}) "
            if isinstance(branches, Loop):
                name = branches.index
                test = f"for ({name} = 0; {name} < {branches.count}; {name} = {name} + 1) "
            yield from _wrapped(depth, f"{'end else ' if index else ''}{test}begin")
            yield from self._body(body, depth + 1)
            if otherwise:
                break
        yield "  " * depth + "end"

    def _target(self, store: Store) -> str:
        if store.address is not None and store.target not in self._netlist.memories:
            return f"{store.target.name}[{self._index(store.address)} +: {store.value.width}]"
        word = "" if store.address is None else f"[{self._index(store.address)}]"
        whole = store.value.width == store.target.width
        return store.target.name + word + ("" if whole else _bits(store.low, store.value.width))

    def _definition(self, name: str, node: Node) -> str:
        if self._placement.names.get(node) == name:
            return self._spell(node)
        return self._text(node, self._constants.of_name(name))

    def _resolve(self, node: Node) -> Node:
        """The expression itself, for a wire that has no name of its own."""
        while node not in self._placement.names and (driver := self._placement.driver(node)):
            node = driver
        return node

    def _text(self, node: Node, members: Members | None = None) -> str:
        """If the node is a constant, it may be one of `members`."""
        members = members or self._constants.of(node)
        node = self._resolve(node)
        if node.op == "const":
            return self._constants.text(node.number, node.width, members)
        return self._placement.names.get(node) or self._spell(node)

    def _index(self, node: Node) -> str:
        """Simulators disagree on whether a sum in an index wraps; in braces it must."""
        text = self._text(node)
        return text if text == self._operand(node) else f"{{{text}}}"

    def _operand(self, node: Node, chain: str = "", members: Members | None = None) -> str:
        text, node = self._text(node, members), self._resolve(node)
        enclosed = node.op in ("const", "slice", "part", "word", "cat", "repeat", "~", chain)
        return text if enclosed or node in self._placement.names else f"({text})"

    def _spell(self, node: Node) -> str:
        op, args, names = node.op, node.args, self._placement.names
        members = self._constants.among_operands(node)
        if op == "const":
            return literal(node.number, node.width)
        if op == "slice":
            return names[args[0]] + _bits(node.number, node.width)
        if op == "part":
            return f"{names[args[0]]}[{self._index(args[1])} +: {node.width}]"
        if op == "word":
            assert node.variable is not None
            return f"{node.variable.name}[{self._index(args[0])}]"
        if op == "cat":
            return "{" + ", ".join(map(self._text, reversed(args))) + "}"
        if op == "repeat":
            return f"{{{node.width // args[0].width}{{{self._text(args[0])}}}}}"
        if op == "mux":
            select, if_true = self._operand(args[0]), self._operand(args[1], "", members)
            return f"{select} ? {if_true} : {self._operand(args[2], 'mux', members)}"
        if op in UNARY:
            text = self._operand(args[0])
            return UNARY[op] + (f"({text})" if text.startswith("~") else text)
        if not node.number:
            left = self._operand(args[0], op if op in _CHAINS else "", members)
            return f"{left} {op} {self._operand(args[1], '', members)}"
        left, right = (f"$signed({self._text(arg)})" for arg in args)
        if op == ">>":
            return f"$unsigned({left} >>> {self._operand(args[1])})"
        return f"$unsigned({left} * {right})" if op == "*" else f"{left} {op} {right}"
