"""Expressions in which every operand has exactly the width that its operator needs.

Verilog widens operands by context, and Amaranth by rule; with no widening left, they agree.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
UNARY = {"~": "~", "neg": "-", "r|": "|", "r&": "&", "r^": "^"}
"""How Verilog spells each."""


@dataclass(eq=False)
class Variable:
    """A signal, or one field of a structured signal."""

    name: str
    width: int
    init: int = 0
    resets: bool = True


@dataclass(frozen=True, eq=False)
class Node:
    """`op` is a Verilog operator, or one of: const, var, slice, part, word, cat, repeat, mux."""

    op: str
    width: int
    args: tuple["Node", ...] = ()
    number: int = 0
    """A constant's value, a slice's lowest bit, or whether an operator is signed."""
    variable: Variable | None = None


class Nodes:
    """Makes nodes, simplified. Equal expressions are one object, so that they print once."""

    def __init__(self) -> None:
        self._known: dict[object, Node] = {}

    def __iter__(self) -> Iterator[Node]:
        return iter(self._known.values())

    def make(
        self, op: str, width: int, *args: Node, number: int = 0, variable: Variable | None = None
    ) -> Node:
        key = (op, width, args, number, variable)
        if key not in self._known:
            self._known[key] = Node(*key)
        return self._known[key]

    def with_operands(self, node: Node, *operands: Node, op: str | None = None) -> Node:
        """`node` with other operands, and perhaps another operator."""
        if node.op == "slice":
            return self.slice(operands[0], node.number, node.width)
        return self.make(
            op or node.op, node.width, *operands, number=node.number, variable=node.variable
        )

    def const(self, value: int, width: int) -> Node:
        return self.make("const", width, number=value & (1 << width) - 1)

    def var(self, variable: Variable) -> Node:
        return self.make("var", variable.width, variable=variable)

    def slice(self, node: Node, low: int, width: int) -> Node:
        if width == node.width:
            return node
        if node.op == "const" or width == 0:
            return self.const(node.number >> low, width)
        if node.op == "slice":
            return self.slice(node.args[0], node.number + low, width)
        if node.op == "repeat" and node.args[0].width == 1:
            return self.cat([node.args[0]] * width)
        if node.op == "cat":
            parts, start = [], 0
            for part in node.args:
                first, end = max(low - start, 0), min(low + width - start, part.width)
                if first < end:
                    parts.append(self.slice(part, first, end - first))
                start += part.width
            return self.cat(parts)
        return self.make("slice", width, node, number=low)

    def cat(self, parts: list[Node]) -> Node:
        """The lowest part first."""
        joined: list[Node] = []
        for part in (p for each in parts for p in (each.args if each.op == "cat" else [each])):
            if part.width == 0:
                continue
            merged = self._merge(joined[-1], part) if joined else None
            if merged is None:
                joined.append(part)
            else:
                joined[-1] = merged
        runs = [(part, len(list(run))) for part, run in groupby(joined)]
        pieces = [p if n == 1 else self.make("repeat", p.width * n, p) for p, n in runs]
        if len(pieces) <= 1:
            return pieces[0] if pieces else self.const(0, 0)
        return self.make("cat", sum(piece.width for piece in pieces), *pieces)

    def _merge(self, low: Node, high: Node) -> Node | None:
        if low.op == high.op == "const":
            return self.const(low.number | high.number << low.width, low.width + high.width)
        neighbours = low.op == high.op == "slice" and low.args == high.args
        if neighbours and high.number == low.number + low.width:
            return self.slice(low.args[0], low.number, low.width + high.width)
        return None

    def invert(self, node: Node) -> Node:
        if node.op == "const":
            return self.const(~node.number, node.width)
        return node.args[0] if node.op == "~" else self.make("~", node.width, node)

    def mux(self, select: Node, if_true: Node, if_false: Node) -> Node:
        if select.op == "const":
            return if_true if select.number else if_false
        if if_true is if_false:
            return if_true
        if select.op == "~":
            return self.mux(select.args[0], if_false, if_true)
        if if_true.width == 1 and if_false is self.const(0, 1):
            return self.binary("&", select, if_true)
        if if_true is self.const(1, 1):
            return self.binary("|", select, if_false)
        return self.make("mux", if_true.width, select, if_true, if_false)

    def binary(self, op: str, a: Node, b: Node, *, signed: bool = False) -> Node:
        """One of `+ - * & | ^`, modulo the operands' width."""
        zero, ones = self.const(0, a.width), self.const(-1, a.width)
        neutral = {"&": ones, "*": self.const(1, a.width)}.get(op, zero)
        absorbing = {"&": zero, "*": zero, "|": ones}.get(op)
        if b is neutral:
            return a
        if a is neutral and op != "-":
            return b
        if absorbing is not None and absorbing in (a, b):
            return absorbing
        return self.make(op, a.width, a, b, number=signed)

    def any(self, node: Node) -> Node:
        if node.op == "const":
            return self.const(node.number != 0, 1)
        if node.op == "repeat":
            return self.any(node.args[0])
        if node.op == "cat" and all(part.width == 1 for part in node.args):
            return self.reduce("|", list(node.args))
        return node if node.width == 1 else self.make("r|", 1, node)

    def all(self, node: Node) -> Node:
        if node.op == "const":
            return self.const(node is self.const(-1, node.width), 1)
        if node.op == "cat" and all(part.width == 1 for part in node.args):
            return self.reduce("&", list(node.args))
        return node if node.width == 1 else self.make("r&", 1, node)

    def reduce(self, op: str, bits: list[Node]) -> Node:
        result = self.const(op == "&", 1)
        for bit in bits:
            result = self.binary(op, result, bit)
        return result

    def equal(self, a: Node, b: Node) -> Node:
        if a.op == b.op == "const":
            return self.const(a is b, 1)
        if a.width == 1 and b.op == "const":
            return a if b.number else self.invert(a)
        return self.make("==", 1, a, b)
