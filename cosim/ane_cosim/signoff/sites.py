"""Finds the expressions in a module's netlist, and puts a switchable fault in chosen ones."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence

from ane_hdl.verilog.netlist import Netlist
from ane_hdl.verilog.nodes import UNARY, Node, Nodes, Variable
from ane_hdl.verilog.statements import Branches, Statement

Change = Callable[[Nodes, Node], Node]
"""Makes the faulty version of an expression."""

SWITCH_PORT = "mutants"
_QUOTED_DEPTH = 3
_LOOSE = re.compile(r"(?<!,) ")


def find_sites(netlist: Netlist) -> dict[str, Node]:
    """Every expression that reaches an output, a register or a child, by a name for it.

    The name, `target: expression`, stays the same while logic elsewhere changes.
    """
    sites: dict[str, Node] = {}
    seen: set[Node] = set()

    def visit(node: Node, target: str) -> None:
        if node in seen or node.op == "const":
            return
        seen.add(node)
        if _is_padded(node):
            visit(node.args[0], target)
            return
        if node.op == "var" and node.variable in netlist.wires:
            visit(netlist.wires[node.variable], node.variable.name)
        name = stem = f"{target}: {quote(node)}"
        repeats = 1
        while name in sites:
            repeats += 1
            name = f"{stem} #{repeats}"
        sites[name] = node
        for operand in node.args:
            visit(operand, target)

    for port, is_input in netlist.ports.items():
        if not is_input and port in netlist.wires:
            visit(netlist.wires[port], port.name)
    for child in netlist.children:
        for pin, node in child.connections.items():
            if not _is_child_output(netlist, node):
                visit(node, f"{child.name}.{pin}")
    for node, target in _statement_roots(netlist.statements):
        visit(node, target)
    return sites


def _is_padded(node: Node) -> bool:
    return node.op == "cat" and len(node.args) == 2 and node.args[1].op == "const"


def _is_child_output(netlist: Netlist, node: Node) -> bool:
    return node.op == "var" and node.variable in netlist.child_outputs


def _statement_roots(statements: Sequence[Statement]) -> Iterator[tuple[Node, str]]:
    for statement in statements:
        if isinstance(statement, Branches):
            for condition, body in statement.arms:
                inner = list(_statement_roots(body))
                yield condition, inner[0][1] if inner else "if"
                yield from inner
        else:
            for node in filter(None, (statement.value, statement.address)):
                yield node, statement.target.name


def quote(node: Node, depth: int = _QUOTED_DEPTH) -> str:
    """The top of an expression, much as Verilog spells it but without widths."""
    op = node.op
    if op == "const":
        return str(node.number)
    if node.variable is not None:
        return node.variable.name + "[]" * (op == "word")
    if _is_padded(node):
        return quote(node.args[0], depth)
    if depth == 0 and op not in ("slice", "repeat"):
        return "_"
    below = depth if op in ("slice", "repeat") else depth - 1
    parts = [quote(arg, below) for arg in node.args]
    if op == "cat":
        return "{" + ", ".join(parts[::-1] if len(parts) <= 3 else ["_", parts[0]]) + "}"
    parts = [f"({part})" if _LOOSE.search(part) else part for part in parts]
    if op == "slice":
        top = f"{node.number + node.width - 1}:" * (node.width > 1)
        return f"{parts[0]}[{top}{node.number}]"
    if op in UNARY:
        return UNARY[op] + parts[0]
    forms = {"repeat": "{{{}..}}", "part": "{}[{}+:]", "mux": "{} ? {} : {}"}
    return forms.get(op, f"{{}} {op} {{}}").format(*parts)


def plant(
    netlist: Netlist, faults: Mapping[Node, Sequence[tuple[int, Change]]], switches: int | None
) -> None:
    """Make each fault act while its bit of a new input, of `switches` bits, is set.

    With no `switches` there is no new input, and every fault always acts.
    """
    nodes = netlist.nodes
    switch = Variable(netlist.claim(SWITCH_PORT), switches or 1)
    done: dict[Node, Node] = {}

    def rebuilt(node: Node) -> Node:
        if node not in done:
            result = healthy = nodes.with_operands(node, *map(rebuilt, node.args))
            for bit, change in faults.get(node, ()):
                acts = nodes.slice(nodes.var(switch), bit, 1) if switches else nodes.const(1, 1)
                result = nodes.mux(acts, change(nodes, healthy), result)
            done[node] = result
        return done[node]

    def rebuild(statements: Sequence[Statement]) -> None:
        for statement in statements:
            if isinstance(statement, Branches):
                statement.arms = [(rebuilt(condition), body) for condition, body in statement.arms]
                for _, body in statement.arms:
                    rebuild(body)
            else:
                statement.value = rebuilt(statement.value)
                statement.address = statement.address and rebuilt(statement.address)

    rebuild(netlist.statements)
    netlist.wires = {wire: rebuilt(node) for wire, node in netlist.wires.items()}
    for child in netlist.children:
        for pin, node in child.connections.items():
            if not _is_child_output(netlist, node):
                child.connections[pin] = rebuilt(node)
        # The one module with parameters is the harness's storage, which is written by hand.
        if switches and not child.parameters:
            child.connections[switch.name] = nodes.var(switch)
    if switches:
        netlist.ports[switch] = True
