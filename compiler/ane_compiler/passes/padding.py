"""Moves explicit padding into the window that follows it."""

from dataclasses import replace

import numpy as np

from ane_compiler.graph import ops
from ane_compiler.graph.builder import GraphBuilder
from ane_compiler.graph.nodes import FP16_MAX, REAL, Graph, GraphTensor
from ane_golden.regmap.modes import MAX_KERNEL, MAX_STRIDE


def fold_padding(graph: Graph) -> None:
    for node in graph:
        op = node.op
        if isinstance(op, ops.Pooling | ops.Reduce) and op.kind == "max":
            _bound_what_never_wins(graph, node.inputs[0])
        if not isinstance(op, ops.Conv | ops.Pooling):
            continue
        x, pads = node.inputs[0], op.pads
        if isinstance(op, ops.Pooling) and op.kind == "max":
            while found := _lowest_padding(graph, x):
                x, pads = found[0], _added(pads, found[1])
        elif (padding := graph.match(x, ops.Pad)) and _can_pad(op, padding[1].edges):
            op = replace(op, edges=padding[1].edges) if isinstance(op, ops.Conv) else op
            x, pads = padding[0].inputs[0], _added(pads, padding[1].pads)
        if x is not node.inputs[0] and max(pads[:2]) <= MAX_KERNEL:
            build = GraphBuilder(node.origin)
            build.like(node, replace(op, pads=pads), [x], node.output.shape)
            graph.replace(node, build.nodes)


def _can_pad(op: ops.Conv | ops.Pooling, edges: bool) -> bool:
    if isinstance(op, ops.Pooling):
        return not edges
    # Later passes write out the padding of large strides and dilations, as zeros.
    direct = max(op.strides) <= MAX_STRIDE and op.dilations == (1, 1) and not any(op.pads)
    return not (op.linear or op.edges) and op.upsampling == (1, 1) and (direct or not edges)


def _added(a: ops.Pads, b: ops.Pads) -> ops.Pads:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]


def _bound_what_never_wins(graph: Graph, source: GraphTensor) -> None:
    """Ahead of a maximum, FP16's lowest number does what -infinity does."""
    stack = [source]
    while stack:
        tensor = stack.pop()
        if tensor.data is not None and tensor.dtype == REAL:
            tensor.data = np.maximum(tensor.data, -FP16_MAX)
        node = graph.producer(tensor)
        private = len(graph.readers(tensor)) == 1 and not graph.is_output(tensor)
        if node and private and isinstance(node.op, ops.Concat | ops.Rearrangement):
            stack += node.inputs


def _lowest_padding(graph: Graph, x: GraphTensor) -> tuple[GraphTensor, ops.Pads] | None:
    """What `x` was before its rows or columns were padded with a value that never wins."""
    found = graph.match(x, ops.Concat)
    if not found or found[1].axis < 2:
        return None
    parts, axis = found[0].inputs, found[1].axis
    kept = [part for part in parts if part.data is None or part.data.max() > -FP16_MAX]
    if len(kept) != 1:
        return None
    before = sum(part.shape[axis] for part in parts[: parts.index(kept[0])])
    after = x.shape[axis] - kept[0].shape[axis] - before
    return kept[0], (before, 0, after, 0) if axis == 2 else (0, before, 0, after)
