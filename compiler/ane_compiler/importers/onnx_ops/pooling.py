"""Pooling, and reductions over whole axes."""

from typing import Literal

import numpy as np

from ane_compiler.errors import Refusal
from ane_compiler.graph import ops
from ane_compiler.graph.nodes import GraphTensor
from ane_compiler.importers.onnx_ops.context import Context, converts
from ane_compiler.importers.onnx_ops.windows import SlidingWindow, as_image, read_window

_REDUCTIONS: dict[str, Literal["sum", "mean", "max"]] = {
    "GlobalAveragePool": "mean",
    "GlobalMaxPool": "max",
    "ReduceMax": "max",
    "ReduceMean": "mean",
    "ReduceMin": "max",
    "ReduceSum": "sum",
}


@converts(*_REDUCTIONS)
def _reduce(c: Context) -> GraphTensor:
    x = c.real(0)
    axes = list(range(2, x.rank)) if c.kind.startswith("Global") else c.integers(1, "axes")
    if not axes:
        axes = [] if c.attribute("noop_with_empty_axes") else list(range(x.rank))
    op = ops.Reduce(_REDUCTIONS[c.kind], tuple(sorted({axis % x.rank for axis in axes})))
    if c.kind == "ReduceMin":
        return c.reshape(c.affine(c.reduce(c.affine(x, -1.0), op), -1.0), c.result_shape())
    return c.reshape(c.reduce(x, op), c.result_shape())


@converts("MaxPool", "AveragePool")
def _pool(c: Context) -> GraphTensor:
    image, shape = as_image(c, c.real(0)), c.result_shape()
    window = read_window(c, image, c.attribute("kernel_shape"))
    plane = (1, *shape[2:])[-2:]
    if window.kernel == image.shape[2:] and not any(window.pads) and plane == (1, 1):
        op = ops.Reduce("max" if c.kind == "MaxPool" else "mean", (2, 3))
        return c.reshape(c.reduce(image, op), shape)
    # The output's size settles how far the last window overhangs, whatever ceil_mode says.
    top, left = window.pads[:2]
    bottom, right = (
        max(0, int(_taps(window, i, plane[i]).max()) + 1 - image.shape[2 + i]) for i in range(2)
    )
    pads = (top, left, bottom, right)
    dilated = window.dilations != (1, 1)
    if c.kind == "MaxPool":
        if dilated:
            raise Refusal(
                "descriptors have no dilation, and a maximum has no weights to stuff with zeros",
                "take the Max of shifted Slices",
            )
        result = c.pool(image, ops.Pooling("max", window.kernel, window.strides, pads))
    else:
        if dilated:
            channels = image.shape[1]
            ones, zeros = np.ones((channels, 1, *window.kernel)), np.zeros(channels)
            sums = c.conv(
                image, ops.Conv(ones, zeros, channels, window.strides, pads, window.dilations)
            )
        else:
            sums = c.pool(image, ops.Pooling("sum", window.kernel, window.strides, pads))
        counts = _window_counts(c, image, window, plane)
        result = c.affine(c.affine(sums, 1 / counts.max()), counts.max() / counts)
    return c.reshape(result, shape)


def _taps(window: SlidingWindow, axis: int, outputs: int) -> np.typing.NDArray[np.int64]:
    """The input position of each tap of each output."""
    starts = np.arange(outputs) * window.strides[axis] - window.pads[axis]
    return np.add.outer(starts, np.arange(window.kernel[axis]) * window.dilations[axis])


def _window_counts(
    c: Context, image: GraphTensor, window: SlidingWindow, plane: ops.Shape
) -> ops.Floats:
    counts = []
    for axis in range(2):
        low, high = 0, image.shape[2 + axis]
        if c.attribute("count_include_pad"):
            low, high = -window.pads[axis], high + window.pads[2 + axis]
        taps = _taps(window, axis, plane[axis])
        counts.append(((low <= taps) & (taps < high)).sum(axis=1))
    return np.asarray(np.maximum(np.outer(*counts), 1), np.float64)
