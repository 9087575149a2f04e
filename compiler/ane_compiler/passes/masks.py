"""Brings attention masks into FP16's range.

Exporters hide a key by adding -3.4e38 or -infinity to its score. A value that FP16 holds does the
same, since its exponential is 0 too. The two stay apart, because a NaN guard tells them apart.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ane_compiler.graph import ops
from ane_compiler.graph.nodes import FP16_MAX, REAL, Graph, Node

_CARRIES_A_MASK = ops.Affine | ops.Binary | ops.Concat | ops.Dequantize | ops.Rearrangement


def bounded(values: NDArray[Any]) -> NDArray[Any]:
    """A mask, or scores with one added, as the engine should get it."""
    stand_ins = np.where(np.isinf(values), ops.INFINITE_MASK, ops.LOWEST_MASK)
    return np.where(values <= -FP16_MAX, stand_ins.astype(values.dtype), values)


def bound_masks(graph: Graph) -> None:
    stack = [(node.inputs[0], False) for node, _ in graph.each(ops.Softmax)]
    while stack:
        tensor, added = stack.pop()
        if tensor in graph.masks:
            continue
        graph.masks.add(tensor)
        node = graph.producer(tensor)
        if tensor.data is not None and tensor.dtype == REAL:
            tensor.data = bounded(tensor.data)
        elif node and isinstance(node.op, _CARRIES_A_MASK):
            for position, source in enumerate(node.inputs):
                subtracted = position == 1 and node.op == ops.Binary("sub")
                stack.append((source, added or subtracted or node.op == ops.Binary("add")))
            if isinstance(node.op, ops.Affine):
                _bound(graph, node, node.op, added and _made_from_inputs(graph, node))


def _bound(graph: Graph, node: Node, op: ops.Affine, scales_a_mask: bool) -> None:
    """A huge factor is a mask's only if it multiplies zeros and ones, and not activations."""
    hidden, huge = op.offset <= -FP16_MAX, (np.abs(op.scale) >= FP16_MAX) & scales_a_mask
    if hidden.any() or huge.any():
        scale = np.where(huge, np.copysign(bounded(-np.abs(op.scale)), op.scale), op.scale)
        node.op = ops.Affine(scale, bounded(op.offset))
        graph.note(node, "mask value changed to fit FP16")


def _made_from_inputs(graph: Graph, node: Node | None) -> bool:
    while node and isinstance(node.op, _CARRIES_A_MASK):
        node = graph.producer(node.inputs[0])
    return node is None
