"""Descriptors have no dilation, so a dilated kernel is stuffed with zeros."""

from dataclasses import replace

import numpy as np

from ane_compiler.graph import ops
from ane_compiler.graph.nodes import Graph
from ane_golden.regmap.modes import MAX_KERNEL


def stuff_dilated_kernels(graph: Graph) -> None:
    for node, op in graph.each(ops.Conv):
        rows, columns = ((k - 1) * d + 1 for k, d in zip(op.kernel, op.dilations, strict=True))
        if (rows, columns) == op.kernel:
            node.op = replace(op, dilations=(1, 1))
        elif max(rows, columns) <= MAX_KERNEL:
            weights = np.zeros((*op.weights.shape[:2], rows, columns), np.float32)
            weights[:, :, :: op.dilations[0], :: op.dilations[1]] = op.weights
            node.op = replace(op, weights=weights, dilations=(1, 1))
            graph.note(node, f"dilated kernel stuffed with zeros to {rows}x{columns}")
