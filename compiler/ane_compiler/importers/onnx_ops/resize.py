"""Resize, one axis at a time: each new pixel is a fixed weighted sum of old ones."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ane_compiler.errors import Refusal
from ane_compiler.graph import ops
from ane_compiler.graph.nodes import REAL, GraphTensor
from ane_compiler.importers.onnx_ops.context import Context, converts
from ane_compiler.importers.onnx_ops.mixing import weigh
from ane_compiler.importers.onnx_ops.shapes import repeat

Singles = NDArray[np.float32]

_FIRST_WITH_MODES = 11
_HALF = np.float32(0.5)


@converts("Resize", "Upsample")
def _resize(c: Context) -> GraphTensor:
    x, shape = c.stored(0), c.result_shape()
    if (grid := c.attribute("coordinate_transformation_mode")) == "tf_crop_and_resize":
        raise Refusal(f"the compiler has no coordinate mode {grid!r}", "Slice first, then Resize")
    if shape == x.shape:
        return x
    nearest, dtype = c.attribute("mode", "nearest") == "nearest", x.dtype
    if dtype != REAL and not nearest:
        c.real(0)
    scales = _scales(c, x.shape)
    axes = [axis for axis in range(x.rank) if scales[axis] != 1 or shape[axis] != x.shape[axis]]
    if dtype == REAL and axes == [2, 3] and x.rank == 4 and (doubled := _double(c, x, scales)):
        return doubled
    # The last axis has to be transposed, so it goes while the tensor is at its smallest.
    for axis in axes[::-1] if math.prod(shape) > x.size else axes:
        old, new = x.shape[axis], shape[axis]
        places = _places(c, old, new, scales[axis])
        if nearest:
            x = _pick(c, x, axis, _nearest(c, places, scales[axis]).clip(0, old - 1))
        else:
            x = weigh(c, x, axis, *_interpolation(c, places, old, float(scales[axis])))
    return c.as_stored(x, dtype) if x.dtype != dtype else x


def _double(c: Context, x: GraphTensor, scales: Singles) -> GraphTensor | None:
    """Twice the size in one depthwise task, as Apple's compiler does, if the grid suits."""
    mode, shape = c.attribute("mode", "nearest"), c.result_shape()
    for old, new, scale in zip(x.shape[2:], shape[2:], scales[2:], strict=True):
        places, wanted = _places(c, old, new, scale), np.arange(2 * old) / 2 - 0.25
        if mode == "nearest":
            places = _nearest(c, places, scale).clip(0, old - 1).astype(np.float32)
            wanted = np.rint(wanted)
        if mode == "cubic" or not np.array_equal(places, wanted):
            return None
    taps = [1.0, 1.0] if mode == "nearest" else [0.25, 0.75, 0.75, 0.25]
    channels, pad = x.shape[1], len(taps) // 2
    weights = np.tile(np.outer(taps, taps), (channels, 1, 1, 1))
    op = ops.Conv(weights, np.zeros(channels), channels, pads=(pad, pad, pad, pad))
    return c.add(replace(op, upsampling=(2, 2), edges=mode != "nearest"), [x], shape)


def _pick(c: Context, x: GraphTensor, axis: int, indices: NDArray[np.intp]) -> GraphTensor:
    old, new = x.shape[axis], len(indices)
    if np.array_equal(indices, np.arange(old).repeat(new // old)):
        return repeat(c, x, (*x.shape[:axis], new, *x.shape[axis + 1 :]), each=True)
    return weigh(c, x, axis, indices[:, None])


def _scales(c: Context, old: ops.Shape) -> Singles:
    """In float32, as are the places: it decides which pixel is the nearest."""
    modern = c.model.opset >= _FIRST_WITH_MODES and c.kind == "Resize"
    given = c.optional(2 if modern else 1, "scales", c.attribute("scales", []))
    axes = list(c.attribute("axes") or range(len(old)))
    scales = np.ones(len(old), np.float32)
    if given.size:
        scales[axes] = given
        return scales
    scales[axes] = c.fixed(3, "sizes").astype(np.float32) / np.array(old, np.float32)[axes]
    policy = c.attribute("keep_aspect_ratio_policy", "stretch")
    if policy != "stretch":
        scales[axes] = scales[axes].min() if policy == "not_larger" else scales[axes].max()
    return scales


def _places(c: Context, old: int, new: int, scale: np.float32) -> Singles:
    """Where in the input each output pixel lies."""
    x = np.arange(new, dtype=np.float32)
    default = "half_pixel" if c.model.opset >= _FIRST_WITH_MODES else "asymmetric"
    grid = c.attribute("coordinate_transformation_mode", default)
    match grid:
        case "asymmetric":
            return x / scale
        case "pytorch_half_pixel" if new == 1:
            return x
        case "half_pixel" | "pytorch_half_pixel":
            return (x + _HALF) / scale - _HALF
        case "half_pixel_symmetric":
            offset = np.float32(old / 2) * (1 - np.float32(new) / (scale * old))
            return np.asarray(offset + (x + _HALF) / scale - _HALF)
        case "tf_half_pixel_for_nn":
            return (x + _HALF) / scale
        case "align_corners" if math.isclose(scale * old, new, rel_tol=1e-6):
            return x * np.float32(old - 1) / np.float32(max(new - 1, 1))
        case "align_corners":
            raise Refusal(
                "ONNX and onnxruntime align corners differently where a scale leaves a fraction",
                "give the output's sizes instead of scales",
            )
    raise Refusal(f"coordinate mode {grid!r} is unknown", "export the model again")


def _nearest(c: Context, places: Singles, scale: np.float32) -> NDArray[np.intp]:
    if c.model.opset < _FIRST_WITH_MODES:
        rounding = "ceil" if scale < 1 else "floor"
    else:
        rounding = c.attribute("nearest_mode", "round_prefer_floor")
    exact = places.astype(np.float64)
    rounded = {
        "floor": np.floor(exact),
        "ceil": np.ceil(exact),
        "round_prefer_floor": np.ceil(exact - 0.5),
        "round_prefer_ceil": np.floor(exact + 0.5),
    }
    return np.asarray(rounded[rounding], np.intp)


def _interpolation(
    c: Context, places: Singles, old: int, scale: float
) -> tuple[NDArray[np.intp], ops.Floats]:
    mode, a = c.attribute("mode"), c.attribute("cubic_coeff_a", -0.75)
    width = 1 / min(scale, 1) if c.attribute("antialias") else 1.0
    reach = math.ceil(width * {"linear": 1, "bilinear": 1, "cubic": 2}[mode])
    taps = np.floor(places).astype(np.intp)[:, None] + np.arange(1 - reach, reach + 1)
    t = np.abs(taps - places[:, None]) / width
    if mode == "cubic":
        inner, outer = ((a + 2) * t - a - 3) * t * t + 1, a * (((t - 5) * t + 8) * t - 4)
        weights = np.where(t <= 1, inner, outer * (t < 2))
    else:
        weights = np.maximum(1 - t, 0)
    if c.attribute("exclude_outside"):
        inside = weights * ((taps >= 0) & (taps < old))
        weights = np.where(inside.any(axis=1, keepdims=True), inside, weights)
    return taps.clip(0, old - 1), weights / weights.sum(axis=1, keepdims=True)
