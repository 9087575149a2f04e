"""Descriptors have no dilation: a kernel is stuffed with zeros, or the input is sorted by phase."""

import math
from dataclasses import replace

import numpy as np

from ane_compiler.graph import ops
from ane_compiler.graph.builder import GraphBuilder
from ane_compiler.graph.nodes import Graph, GraphTensor, Node
from ane_compiler.graph.windows import Slide
from ane_compiler.passes.strides import frame
from ane_golden.regmap.modes import MAX_KERNEL

_MOST_STUFFING = 32
"""Taps for each real one. Past this, the zeros cost more than the copies that sort the input."""


def remove_dilations(graph: Graph) -> None:
    for node, op in graph.each(ops.Conv):
        if op.dilations == (1, 1):
            continue
        sizes = (node.inputs[0].shape[2:], node.output.shape[2:], op.kernel)
        (rows, kept_rows), (columns, kept_columns) = (
            Slide(*axis).trimmed()
            for axis in zip(*sizes, op.strides, op.dilations, op.pads[:2], strict=True)
        )
        op = replace(
            op,
            weights=op.weights[:, :, kept_rows, kept_columns],
            pads=(rows.before, columns.before, rows.after, columns.after),
            dilations=(1, 1),
        )
        spans = rows.span, columns.span
        if max(spans) <= MAX_KERNEL and math.prod(spans) <= _MOST_STUFFING * math.prod(op.kernel):
            weights = np.zeros((*op.weights.shape[:2], *spans), np.float32)
            weights[:, :, :: rows.dilation, :: columns.dilation] = op.weights
            node.op = replace(op, weights=weights)
            if spans != op.kernel:
                graph.note(node, f"dilated kernel stuffed with zeros to {rows.span}x{columns.span}")
        else:
            graph.replace(node, _by_phase(node, op, (rows, columns)))
            graph.note(node, "dilation became 1, with the input's phases side by side")


def _by_phase(node: Node, op: ops.Conv, slides: tuple[Slide, Slide]) -> list[Node]:
    """Pixels that are a dilation apart become neighbours. Windows over a seam are thrown away."""
    build = GraphBuilder(node.origin)
    height, width = (-(-slide.extent // slide.dilation) * slide.dilation for slide in slides)
    x = frame(build, node.inputs[0], op, (height, width))
    x = _regrouped(build, x, [slide.dilation for slide in slides])
    dense = replace(op, strides=(1, 1), pads=(0, 0, op.kernel[0] - 1, op.kernel[1] - 1))
    y = build.like(node, dense, [x], (*node.output.shape[:2], height, width))
    y = _regrouped(build, y, [height // slides[0].dilation, width // slides[1].dilation])
    for axis, slide in enumerate(slides, start=2):
        y = build.slice(y, axis, 0, slide.outputs, slide.stride)
    return build.nodes


def _regrouped(build: GraphBuilder, x: GraphTensor, periods: list[int]) -> GraphTensor:
    """Rows, and columns, in the order of their index modulo the period."""
    batch, channels, height, width = x.shape
    rows, columns = periods
    split = build.reshape(x, (batch, channels, height // rows, rows, width // columns, columns))
    return build.reshape(build.transpose(split, (0, 1, 3, 2, 5, 4)), x.shape)
