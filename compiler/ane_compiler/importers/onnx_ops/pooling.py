"""Maxima and averages over windows of any size."""

import math
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from ane_compiler.errors import Refusal
from ane_compiler.graph import ops
from ane_compiler.graph.nodes import FP16_MAX, GraphTensor
from ane_compiler.graph.windows import Slide
from ane_compiler.importers.onnx_ops.context import Context, converts
from ane_compiler.importers.onnx_ops.mixing import require_room, weigh
from ane_compiler.importers.onnx_ops.windows import as_image, read_window
from ane_golden.regmap.modes import MAX_KERNEL, MAX_STRIDE

_MOST_SUMMED = 9
"""Taps that are added before they are divided. More would saturate at inputs below 3600."""


@converts("MaxPool")
def _max_pool(c: Context) -> GraphTensor:
    x, shape = as_image(c, c.stored(0)), c.result_shape()
    slides, dtype = [slide.trimmed()[0] for slide in _slides(c, x, shape)], x.dtype
    x = c.as_real(x)
    if all(map(_covers, slides)):
        x = c.reduce(x, ops.Reduce("max", (2, 3)))
    elif all(slide.span == slide.kernel <= MAX_KERNEL for slide in slides):
        x = _pool(c, x, "max", dict(enumerate(slides, start=2)))
    else:
        for axis, slide in enumerate(slides, start=2):
            x = _maximum_along(c, x, axis, slide)
    return c.reshape(c.as_stored(x, dtype), shape)


@converts("AveragePool")
def _average_pool(c: Context) -> GraphTensor:
    return average_pool(c, c.real(0), c.result_shape())


def average_pool(c: Context, x: GraphTensor, shape: ops.Shape) -> GraphTensor:
    x = as_image(c, x)
    whole, pads = _slides(c, x, shape), read_window(c, x, c.attribute("kernel_shape")).pads
    slides = [slide.trimmed()[0] for slide in whole]
    taps = math.prod(slide.kernel for slide in slides)
    if all(map(_covers, slides)):
        x, taps = c.reduce(x, ops.Reduce("mean", (2, 3))), math.prod(x.shape[2:])
    elif taps <= _MOST_SUMMED and all(slide.dilation == 1 for slide in slides):
        x = c.affine(_pool(c, x, "sum", dict(enumerate(slides, start=2))), 1 / taps)
    else:
        for axis, slide in enumerate(slides, start=2):
            x = _mean_along(c, x, axis, slide)
    counts = []
    for slide, after in zip(whole, pads[2:], strict=True):
        if (
            slide.after > after
            and c.attribute("count_include_pad")
            and not c.attribute("ceil_mode")
        ):
            raise Refusal(
                "its window is larger than the padded input, and ONNX gives no divisor for that",
                "set ceil_mode, or clear count_include_pad",
            )
        low, high = (-slide.before, after) if c.attribute("count_include_pad") else (0, 0)
        counts.append(((low <= slide.taps()) & (slide.taps() < slide.inputs + high)).sum(axis=1))
    return c.reshape(c.affine(x, taps / np.maximum(np.outer(*counts), 1)), shape)


def _slides(c: Context, image: GraphTensor, shape: ops.Shape) -> list[Slide]:
    """The output's size settles how far the last window overhangs, whatever ceil_mode says."""
    window = read_window(c, image, c.attribute("kernel_shape"))
    sizes = (image.shape[2:], (1, *shape[2:])[-2:], window.kernel)
    axes = zip(*sizes, window.strides, window.dilations, window.pads[:2], strict=True)
    return [Slide(*axis) for axis in axes]


def _covers(slide: Slide) -> bool:
    return slide.outputs == slide.dilation == 1 and slide.kernel - slide.before >= slide.inputs


def _geometry(
    x: GraphTensor, slides: dict[int, Slide]
) -> tuple[tuple[int, int], tuple[int, int], ops.Pads, tuple[int, int]]:
    """Kernel, strides, pads and dilations. An axis that has no slide stays as it is."""
    y, z = (slides.get(axis) or Slide(x.shape[axis], x.shape[axis], 1, 1, 1, 0) for axis in (2, 3))
    pads = (y.before, z.before, y.after, z.after)
    return (y.kernel, z.kernel), (y.stride, z.stride), pads, (y.dilation, z.dilation)


def _slid(x: GraphTensor, slides: dict[int, Slide]) -> list[int]:
    return [slides[axis].outputs if axis in slides else n for axis, n in enumerate(x.shape)]


def _pool(
    c: Context, x: GraphTensor, kind: ops.PoolingKind, slides: dict[int, Slide]
) -> GraphTensor:
    op, shape = ops.Pooling(kind, *_geometry(x, slides)[:3]), _slid(x, slides)
    if op == ops.Pooling(kind, (1, 1)) and tuple(shape) == x.shape:
        return x
    return c.add(op, [x], shape)


def _maximum_along(c: Context, x: GraphTensor, axis: int, slide: Slide) -> GraphTensor:
    if slide.dilation > 1:
        x = c.fill_pad(x, axis, (slide.before, slide.after), -FP16_MAX)
        starts = range(0, slide.span, slide.dilation)
        taps = [c.slice(x, axis, start, slide.outputs, slide.stride) for start in starts]
        return reduce(partial(c.binary, "max"), taps)
    # A maximum of maxima is one of a wider window.
    while slide.kernel > MAX_KERNEL:
        before = min(slide.before, MAX_KERNEL - 1)
        first = Slide(slide.inputs, slide.inputs + before, MAX_KERNEL, 1, 1, before)
        x = _pool(c, x, "max", {axis: first})
        kernel = slide.kernel - MAX_KERNEL + 1
        slide = replace(slide, inputs=first.outputs, kernel=kernel, before=slide.before - before)
    return _pool(c, x, "max", {axis: slide})


def _mean_along(c: Context, x: GraphTensor, axis: int, slide: Slide) -> GraphTensor:
    """With padding counted. A long window has weights, so that its sum is already the mean."""
    if slide.dilation == 1 and slide.kernel <= _MOST_SUMMED:
        return c.affine(_pool(c, x, "sum", {axis: slide}), 1 / slide.kernel)
    if _covers(slide):
        return c.affine(c.reduce(x, ops.Reduce("mean", (axis,))), slide.inputs / slide.kernel)
    by_phase = slide.dilation == 1 and slide.stride > MAX_STRIDE and slide.outputs > 1
    if slide.kernel <= MAX_KERNEL * (slide.stride if by_phase else 1):
        kernel, strides, pads, dilations = _geometry(x, {axis: slide})
        channels = x.shape[1]
        weights = np.full((channels, 1, *kernel), 1 / slide.kernel)
        op = ops.Conv(weights, np.zeros(channels), channels, strides, pads, dilations)
        return c.add(op, [x], _slid(x, {axis: slide}))
    require_room(slide.outputs * slide.kernel)
    taps = slide.taps()
    inside = taps.clip(0, slide.inputs - 1)
    return weigh(c, x, axis, inside, (taps == inside) / slide.kernel)
