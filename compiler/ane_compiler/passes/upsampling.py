"""A convolution that upsamples becomes a smaller kernel for each pixel of an output block."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ane_compiler.graph import ops
from ane_compiler.graph.builder import GraphBuilder
from ane_compiler.graph.nodes import Graph
from ane_golden.regmap.modes import UPSAMPLES


def split_upsampling(graph: Graph) -> None:
    for node, op in graph.each(ops.Conv):
        if op.upsampling == (1, 1):
            continue
        build, (rows, columns) = GraphBuilder(node.origin), op.upsampling
        (row_taps, top), (column_taps, left) = (
            _phases(*axis)
            for axis in zip(op.kernel, op.dilations, op.pads[:2], op.upsampling, strict=True)
        )
        # Index -1 finds the zero that this adds.
        weights = np.pad(op.weights, [(0, 0), (0, 0), (0, 1), (0, 1)])
        weights = weights[:, :, row_taps[:, None, :, None], column_taps[None, :, None, :]]
        weights = np.moveaxis(weights, 1, 3).reshape(-1, weights.shape[1], *weights.shape[4:])
        phased = replace(
            op,
            weights=weights,
            bias=op.bias.repeat(rows * columns),
            steps=None if op.steps is None else op.steps.repeat(rows * columns),
            pads=(top, left, top, left),
            dilations=(1, 1),
            upsampling=(1, 1),
        )
        batch, channels, *plane = node.output.shape
        height, width = -(-plane[0] // rows), -(-plane[1] // columns)
        shape = (batch, channels, height * rows, width * columns)
        if rows in UPSAMPLES and columns in UPSAMPLES:
            y = build.like(node, replace(phased, spread=op.upsampling), node.inputs, shape)
        else:
            y = build.like(node, phased, node.inputs, (batch, len(weights), height, width))
            y = build.reshape(y, (batch, channels, rows, columns, height, width))
            y = build.reshape(build.transpose(y, (0, 1, 4, 2, 5, 3)), shape)
            graph.note(node, f"upsampling by {rows}x{columns} became channels, and a shuffle")
        build.slice(build.slice(y, 2, 0, plane[0]), 3, 0, plane[1])
        graph.replace(node, build.nodes)


def _phases(kernel: int, dilation: int, pad: int, factor: int) -> tuple[NDArray[np.intp], int]:
    """For each phase, the tap that meets each input of its window, or -1; and their padding."""
    taps = np.arange(kernel)
    offsets, phases = np.divmod(pad - taps * dilation, factor)
    before = max(int(offsets.max()), 0)
    table = np.full((factor, before - int(offsets.min()) + 1), -1)
    table[phases, before - offsets] = taps
    return table, before
