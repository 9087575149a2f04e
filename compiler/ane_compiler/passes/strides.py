"""Descriptors have no stride above 3, so larger ones are decomposed."""

from dataclasses import replace

import numpy as np

from ane_compiler.graph import ops
from ane_compiler.graph.builder import GraphBuilder
from ane_compiler.graph.nodes import Graph, GraphTensor, Node
from ane_golden.regmap.modes import MAX_KERNEL, MAX_STRIDE


def decompose_strides(graph: Graph) -> None:
    for node in graph:
        op, build = node.op, GraphBuilder(node.origin)
        if not isinstance(op, ops.Conv | ops.Pooling):
            continue
        # Along an axis with one output, the stride means nothing.
        rows, columns = (
            stride if size > 1 else 1
            for stride, size in zip(op.strides, (1, 1, *node.output.shape)[-2:], strict=True)
        )
        node.op = op = replace(op, strides=(rows, columns))
        if max(op.strides) <= MAX_STRIDE:
            continue
        if isinstance(op, ops.Pooling):
            _pool_then_subsample(build, node, op)
            graph.note(node, f"stride {rows}x{columns} became a finer pool and a subsampling")
        else:
            _phases_to_channels(build, node, op)
            graph.note(node, f"stride {rows}x{columns} became stride 1, with phases as channels")
        graph.replace(node, build.nodes)


def _pool_then_subsample(build: GraphBuilder, node: Node, op: ops.Pooling) -> None:
    rows, columns = (
        max(d for d in range(1, MAX_STRIDE + 1) if stride % d == 0) for stride in op.strides
    )
    steps = (op.strides[0] // rows, op.strides[1] // columns)
    shape = node.output.shape
    plane = ((size - 1) * step + 1 for size, step in zip(shape[2:], steps, strict=True))
    x = build.like(node, replace(op, strides=(rows, columns)), node.inputs, (*shape[:2], *plane))
    for axis, step in enumerate(steps, start=2):
        x = build.slice(x, axis, 0, shape[axis], step)


def _phases_to_channels(build: GraphBuilder, node: Node, op: ops.Conv) -> None:
    """Pixel (y, x) moves to (y // Sy, x // Sx) of channel (c, y % Sy, x % Sx); so do the taps."""
    x = node.inputs[0]
    batch, channels = x.shape[:2]
    sy, sx = op.strides
    ky, kx = (-(-k // stride) for k, stride in zip(op.kernel, op.strides, strict=True))
    height, width = node.output.shape[2] + ky - 1, node.output.shape[3] + kx - 1
    x = frame(build, x, op, (height * sy, width * sx))
    x = build.reshape(x, (batch, channels, height, sy, width, sx))
    # A kernel narrower than its stride never reads the later phases.
    py, px = min(sy, op.kernel[0]), min(sx, op.kernel[1])
    x = build.slice(build.slice(x, 3, 0, py), 5, 0, px)
    x = build.transpose(x, (0, 1, 3, 5, 2, 4))
    x = build.reshape(x, (batch, channels * py * px, height, width))

    outputs, inputs = op.weights.shape[:2]
    taps = np.zeros((outputs, inputs, ky * py, kx * px), np.float32)
    taps[:, :, : op.kernel[0], : op.kernel[1]] = op.weights
    taps = taps.reshape(outputs, inputs, ky, py, kx, px).transpose(0, 1, 3, 5, 2, 4)
    dense = replace(op, weights=taps.reshape(outputs, -1, ky, kx), strides=(1, 1), pads=ops.NO_PADS)
    build.like(node, dense, [x], node.output.shape)


def frame(build: GraphBuilder, x: GraphTensor, op: ops.Conv, plane: tuple[int, int]) -> GraphTensor:
    """The input with its padding made real, cropped or extended to `plane`."""
    top, left = op.pads[:2]
    bottom, right = (max(0, plane[i] - op.pads[i] - x.shape[2 + i]) for i in range(2))
    if op.source is None and max(top, left) <= MAX_KERNEL:
        x = build.pad(x, (top, left, bottom, right))
    else:
        zero = op.source.zero_point if op.source else 0
        x = build.fill_pad(build.fill_pad(x, 2, (top, bottom), zero), 3, (left, right), zero)
    return build.slice(build.slice(x, 2, 0, plane[0]), 3, 0, plane[1])
