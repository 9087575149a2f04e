"""Turns Amaranth values into nodes, computing only the bits that are asked for."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from amaranth.hdl import ClockSignal, Const, Format, ResetSignal, Signal, Value
from amaranth.hdl._ast import Concat, Operator, Part, Slice, SwitchValue

from ane_hdl.verilog.nodes import COMPARISONS, Node, Nodes, Variable

_WIDEST_PADDING = 1 << 16

INHERITED_RESET = ResetSignal()
"""What a block's `rst` pin gets from its parent: passing that on is not reading the reset."""


def _leaves(description: Any, suffix: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(description, Format.Struct):
        for name, field in description._fields.items():
            yield from _leaves(field, f"{suffix}__{name}")
    else:
        yield suffix, description


def formats_of(signal: Signal) -> Iterator[tuple[str, Any]]:
    """The name suffix of each field, and how Amaranth would show it."""
    return _leaves(signal._format)


def _span(description: Any, signal: Signal) -> range | None:
    """The bits of `signal` that a field's format shows, if it shows them plainly."""
    if isinstance(description, Format):
        shown = [chunk[0] for chunk in description._chunks if not isinstance(chunk, str)]
    else:
        shown = [description._value]
    if len(shown) != 1:
        return None
    value, low = shown[0], 0
    while value is not signal:
        if isinstance(value, Slice):
            value, low = value.value, low + value.start
        elif isinstance(value, Operator) and value.operator in ("u", "s"):
            value = value.operands[0]
        else:
            return None
    return range(low, low + len(shown[0]))


def fields_of(signal: Signal) -> list[tuple[str, int]]:
    """The name suffix and width of each field of a struct, lowest first.

    Arrays stay packed, and so do layouts whose fields overlap, leave gaps or are out of order.
    """
    whole, fields, end = [("", len(signal))] if len(signal) else [], [], 0
    for suffix, description in formats_of(signal):
        span = _span(description, signal)
        if span is None or (span and span.start != end):
            return whole
        if span:
            fields.append((suffix, len(span)))
            end = span.stop
    return fields if end == len(signal) else whole


class Lowering:
    """`variables` gives the Verilog variables that hold a signal, lowest bits first."""

    def __init__(
        self, variables: Callable[[Signal], list[Variable]], clock: Variable, reset: Variable
    ) -> None:
        self.nodes = Nodes()
        self._variables = variables
        self._controls = {ClockSignal: clock, ResetSignal: reset}
        self.reads_reset = False
        # Keeping each value alive keeps its id unique.
        self._done: dict[tuple[int, int, int], tuple[Value, Node]] = {}

    def whole(self, value: Value) -> Node:
        return self.bits(value, 0, len(value))

    def bits(self, value: Value, low: int, width: int) -> Node:
        """`width` bits of `value` from `low` up, extended by its sign or by zeros."""
        key = (id(value), low, width)
        if key not in self._done:
            self._done[key] = (value, self._extended(value, low, width))
        return self._done[key][1]

    def matches(self, test: Value, patterns: Sequence[str] | None) -> Node:
        """Whether `test` fits any pattern of `0`, `1` and `-`; None is the default case."""
        n = self.nodes
        if patterns is None:
            return n.const(1, 1)
        options = []
        for pattern in patterns:
            cared = [(bit, digit) for bit, digit in enumerate(reversed(pattern)) if digit != "-"]
            expected = n.cat([n.const(int(digit), 1) for _, digit in cared])
            if len(cared) == len(pattern):
                options.append(n.equal(self.whole(test), expected))
            else:
                options.append(n.equal(n.cat([self.bits(test, b, 1) for b, _ in cared]), expected))
        return n.reduce("|", options)

    def _extended(self, value: Value, low: int, width: int) -> Node:
        n, shape = self.nodes, value.shape()
        if isinstance(value, Const) or width == 0 or shape.width == 0:
            return n.const(value.value >> low if isinstance(value, Const) else 0, width)
        inside = max(min(width, shape.width - low), 0)
        if inside == width or (shape.signed and low == 0 and _is_exact(value)):
            return self._inside(value, low, width)
        fill = self.bits(value, shape.width - 1, 1) if shape.signed else n.const(0, 1)
        return n.cat([self.bits(value, low, inside), n.cat([fill] * (width - inside))])

    def _inside(self, value: Value, low: int, width: int) -> Node:
        n = self.nodes
        if isinstance(value, Signal):
            return n.slice(n.cat([n.var(field) for field in self._variables(value)]), low, width)
        if isinstance(value, ClockSignal | ResetSignal) and value.domain == "sync":
            self.reads_reset |= isinstance(value, ResetSignal) and value is not INHERITED_RESET
            return n.var(self._controls[type(value)])
        if isinstance(value, Slice):
            return self.bits(value.value, value.start + low, width)
        if isinstance(value, Concat):
            parts, start = [], 0
            for part in value.parts:
                size = len(part)
                first, end = max(low - start, 0), min(low + width - start, size)
                if first < end:
                    parts.append(self.bits(part, first, end - first))
                start += size
            return n.cat(parts)
        if isinstance(value, Part):
            return n.slice(self._part(value), low, width)
        if isinstance(value, SwitchValue):
            return self._choice(value, low, width)
        if isinstance(value, Operator):
            return self._operator(value, low, width)
        raise NotImplementedError(f"cannot write {value!r} as Verilog")

    def _part(self, part: Part) -> Node:
        """Verilog reads X past the end, so the operand is extended as far as an offset reaches."""
        if len(part.offset) == 0:
            return self.bits(part.value, 0, part.width)
        reach = (2 ** len(part.offset) - 1) * part.stride + part.width
        power_of_two = part.stride & part.stride - 1 == 0
        stride_bits = part.stride.bit_length() - 1
        start = part.offset.shift_left(stride_bits) if power_of_two else part.offset * part.stride
        if reach > len(part.value) + _WIDEST_PADDING:
            return self.bits(part.value >> start, 0, part.width)
        operand = self.bits(part.value, 0, reach)
        index = self.bits(start, 0, (reach - 1).bit_length())
        return self.nodes.make("part", part.width, operand, index)

    def _choice(self, choice: SwitchValue, low: int, width: int) -> Node:
        n, test = self.nodes, choice.test
        cases = [(patterns, self.bits(value, low, width)) for patterns, value in choice.cases]
        result = n.const(0, width)
        counting = [(format(index, f"0{len(test)}b"),) for index in range(len(cases))]
        if [patterns for patterns, _ in cases] == counting:
            # An `Array`: a tree on the index's bits is smaller, and quicker, than a chain.
            level = [node for _, node in cases]
            for bit in range(len(test)):
                level += [result] * (len(level) % 2)
                pairs = zip(level[1::2], level[::2], strict=True)
                level = [n.mux(self.bits(test, bit, 1), *pair) for pair in pairs]
            return level[0] if level else result
        for patterns, node in reversed(cases):
            if patterns == ("0" * len(test),):
                result = n.mux(n.any(self.whole(test)), result, node)
            else:
                result = n.mux(self.matches(test, patterns), node, result)
        return result

    def _operator(self, value: Operator, low: int, width: int) -> Node:
        n, op, operands = self.nodes, value.operator, value.operands
        a, b = operands[0], operands[-1]
        unary = len(operands) == 1
        if op in ("u", "s") or (op == "+" and unary):
            return self.bits(a, low, width)
        if op == "~":
            return n.invert(self.bits(a, low, width))
        if op in ("&", "|", "^"):
            return n.binary(op, self.bits(a, low, width), self.bits(b, low, width))
        if op in ("b", "r|", "r&"):
            return n.all(self.whole(a)) if op == "r&" else n.any(self.whole(a))
        if op == "r^":
            return n.make(op, 1, self.bits(a, 0, max(len(a), 1)))
        if op in COMPARISONS:
            return self._compare(op, a, b)
        if op in ("<<", ">>") and (amount := self.whole(b)).op == "const":
            if op == ">>":
                return self.bits(a, low + amount.number, width)
            return self.bits(a.shift_left(amount.number), low, width)

        # A bit of these depends on all the bits below it; of a right shift, on all above too.
        top = len(a) if op == ">>" else low + width
        left = self.bits(a, 0, top)
        if op in ("<<", ">>"):
            result = n.make(op, top, left, self.whole(b), number=op == ">>" and a.shape().signed)
        elif op == "-" and unary:
            result = n.make("neg", top, left)
        elif op in ("+", "-", "*"):
            signed = op == "*" and value.shape().signed
            result = n.binary(op, left, self.bits(b, 0, top), signed=signed)
        else:
            raise NotImplementedError(f"cannot write the operator {op} as Verilog")
        return n.slice(result, low, width)

    def _compare(self, op: str, a: Value, b: Value) -> Node:
        n, shape = self.nodes, (a | b).shape()
        if isinstance(b, Const) and b.value == 0 and a.shape().signed and op in ("<", ">="):
            sign = self.bits(a, len(a) - 1, 1)
            return sign if op == "<" else n.invert(sign)
        left, right = (self.bits(side, 0, max(shape.width, 1)) for side in (a, b))
        if op == "==":
            return n.equal(left, right)
        return n.make(op, 1, left, right, number=shape.signed and op != "!=")


def _is_exact(value: Value) -> bool:
    """Whether computing `value` with more bits simply extends it."""
    arithmetic = isinstance(value, Operator) and value.operator in ("+", "-", "*", "<<")
    return arithmetic or isinstance(value, SwitchValue)
