"""Makes nodes, and works out their shapes. Importers and passes both write with it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ane_compiler.graph import ops
from ane_compiler.graph.activations import EXP, LOG, Activation
from ane_compiler.graph.nodes import FP16_MAX, REAL, GraphTensor, Node


def constant(data: NDArray[Any]) -> GraphTensor:
    return GraphTensor(
        data.shape, data.dtype if data.dtype in (np.int8, np.uint8) else REAL, data=data
    )


def _with_rank(shape: ops.Shape, rank: int) -> ops.Shape:
    return (1,) * (rank - len(shape)) + shape


class GraphBuilder:
    """Collects the nodes that stand for one node of the model."""

    def __init__(self, origin: int) -> None:
        self.origin = origin
        self.nodes: list[Node] = []

    def add(
        self,
        op: ops.Op,
        inputs: Sequence[GraphTensor],
        shape: Sequence[int] | None = None,
        dtype: np.dtype[Any] | None = None,
    ) -> GraphTensor:
        """A node whose result has its first input's shape and type, unless those are given."""
        output = GraphTensor(
            inputs[0].shape if shape is None else tuple(int(size) for size in shape),
            inputs[0].dtype if dtype is None else dtype,
        )
        self.nodes.append(Node(op, list(inputs), output, self.origin))
        return output

    def like(
        self, node: Node, op: ops.Op, inputs: Sequence[GraphTensor], shape: ops.Shape
    ) -> GraphTensor:
        """A node with whatever has been fused into `node`."""
        output = GraphTensor(shape, node.output.dtype)
        self.nodes.append(replace(node, op=op, inputs=list(inputs), output=output, fused=set()))
        return output

    def reshape(self, x: GraphTensor, shape: Sequence[int]) -> GraphTensor:
        if x.data is not None:
            return constant(x.data.reshape(shape))
        return x if tuple(shape) == x.shape else self.add(ops.Reshape(), [x], shape)

    def expand(self, x: GraphTensor, shape: Sequence[int]) -> GraphTensor:
        x = self.reshape(x, _with_rank(x.shape, len(shape)))
        return x if tuple(shape) == x.shape else self.add(ops.Expand(), [x], shape)

    def transpose(self, x: GraphTensor, order: Sequence[int]) -> GraphTensor:
        if x.data is not None:
            return constant(x.data.transpose(order))
        return self.add(ops.Transpose(tuple(order)), [x], [x.shape[axis] for axis in order])

    def swap(self, x: GraphTensor, first: int = -2, second: int = -1) -> GraphTensor:
        order = list(range(x.rank))
        order[first], order[second] = order[second], order[first]
        return x if order == sorted(order) else self.transpose(x, order)

    def slice(
        self, x: GraphTensor, axis: int, start: int, count: int, step: int = 1
    ) -> GraphTensor:
        if count == x.shape[axis]:
            return x
        shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
        return self.add(ops.Slice(axis, start, step if count > 1 else 1), [x], shape)

    def concat(self, parts: Sequence[GraphTensor], axis: int) -> GraphTensor:
        if len(parts) == 1:
            return parts[0]
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.add(ops.Concat(axis), parts, shape)

    def pad(self, x: GraphTensor, pads: ops.Pads, *, edges: bool = False) -> GraphTensor:
        if not any(pads):
            return x
        top, left, bottom, right = pads
        batch, channels, height, width = x.shape
        shape = (batch, channels, top + height + bottom, left + width + right)
        return self.add(ops.Pad(pads, edges), [x], shape)

    def fill_pad(
        self, x: GraphTensor, axis: int, widths: tuple[int, int], value: float
    ) -> GraphTensor:
        """Any constant on both ends of any axis, as a Concat."""
        dtype = float if x.dtype == REAL else x.dtype
        head, tail = (
            constant(np.full((*x.shape[:axis], n, *x.shape[axis + 1 :]), value, dtype))
            for n in widths
        )
        return self.concat([part for part in (head, x, tail) if part.size], axis)

    def activate(self, x: GraphTensor, function: Activation) -> GraphTensor:
        return self.add(ops.Activate(function), [x])

    def affine(
        self, x: GraphTensor, scale: ArrayLike = 1.0, offset: ArrayLike = 0.0
    ) -> GraphTensor:
        terms = [np.asarray(term, np.float64) for term in (scale, offset)]
        x = self.expand(x, np.broadcast_shapes(x.shape, *(term.shape for term in terms)))
        scale, offset = (_compact(t.reshape(_with_rank(t.shape, x.rank))) for t in terms)
        return self.add(ops.Affine(scale, offset), [x])

    def binary(self, kind: ops.BinaryKind, a: GraphTensor, b: GraphTensor) -> GraphTensor:
        """An element-wise operation; with a constant it is an `Affine` or a clip if it can be."""
        if a.data is not None and b.data is None:
            if kind == "sub":
                return self.affine(b, -1.0, a.data)
            a, b = b, a
        if b.data is not None:
            if kind == "mul":
                return self.affine(a, scale=b.data)
            if kind in ("add", "sub"):
                return self.affine(a, offset=b.data if kind == "add" else -b.data)
            if b.size == 1 and b.rank <= a.rank:
                bound = float(b.data.item())
                return self.clip(a, *((bound, np.inf) if kind == "max" else (-np.inf, bound)))
        shape = np.broadcast_shapes(a.shape, b.shape)
        inputs = [self.reshape(x, _with_rank(x.shape, len(shape))) for x in (a, b)]
        return self.add(ops.Binary(kind), inputs, shape)

    def clip(self, x: GraphTensor, low: float, high: float) -> GraphTensor:
        low, high = (-np.inf if low <= -FP16_MAX else low), (np.inf if high >= FP16_MAX else high)
        if (low, high) == (-np.inf, np.inf):
            return x
        relu = (low, high) == (0, np.inf)
        return self.activate(x, Activation("relu") if relu else Activation("clip", (low, high)))

    def reduce(self, x: GraphTensor, op: ops.Reduce) -> GraphTensor:
        shape = ops.reduced(x.shape, op.axes)
        return x if shape == x.shape else self.add(op, [x], shape)

    def log_sum_exp(self, x: GraphTensor, axes: ops.Shape) -> tuple[GraphTensor, GraphTensor]:
        """As two terms: the maximum, and what the other elements add to it."""
        peak = self.reduce(x, ops.Reduce("max", axes))
        powers = self.activate(self.binary("sub", x, peak), EXP)
        total = self.reduce(powers, ops.Reduce("sum", axes))
        # Each power is at most 1, so only more of them than FP16 can count need scaling.
        room = 1 << (x.size // total.size // int(FP16_MAX)).bit_length()
        return peak, self.affine(self.activate(self.affine(total, 1 / room), LOG), 1, np.log(room))

    def log_softmax(self, x: GraphTensor, axis: int) -> GraphTensor:
        peak, rest = self.log_sum_exp(x, (axis,))
        return self.binary("sub", self.binary("sub", x, peak), rest)

    def conv(self, x: GraphTensor, op: ops.Conv) -> GraphTensor:
        if op.linear:
            return self.add(op, [x], (*x.shape[:-1], len(op.weights)))
        spans = [(k - 1) * d + 1 for k, d in zip(op.kernel, op.dilations, strict=True)]
        padded = [x.shape[2 + i] + op.pads[i] + op.pads[2 + i] for i in range(2)]
        plane = [(padded[i] - spans[i]) // op.strides[i] + 1 for i in range(2)]
        return self.add(op, [x], (x.shape[0], len(op.weights), *plane))


def _compact(array: NDArray[np.float64]) -> NDArray[np.float64]:
    """Shrink to length 1 every axis along which the values repeat."""
    for axis in range(array.ndim):
        first = array.take([0], axis)
        if (array == first).all():
            array = first
    return array
