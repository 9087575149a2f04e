"""Core ML's resizing and resampling of the last two axes."""

from typing import Any

import numpy as np

from ane_compiler.importers.coreml.translation import Translation, Untranslatable, translates

_GRIDS = {
    "DEFAULT": "asymmetric",
    "ALIGN_CORNERS": "align_corners",
    "STRICT_ALIGN_CORNERS": "align_corners",
    "UNALIGN_CORNERS": "half_pixel",
}
_PADDINGS = {"constant": "zeros", "border": "border", "reflection": "reflection"}


def _resize(t: Translation, op: Any, grid: str, **options: str) -> str:
    sizes = t.shape(op.outputs[0])
    return t.add("Resize", op.x, None, None, sizes, coordinate_transformation_mode=grid, **options)


@translates("upsample_nearest_neighbor")
def _repeat(t: Translation, op: Any) -> str:
    return _resize(t, op, "asymmetric", nearest_mode="floor")


@translates("resize_nearest_neighbor")
def _nearest(t: Translation, op: Any) -> str:
    return _resize(t, op, "half_pixel", nearest_mode="round_prefer_ceil")


@translates("upsample_bilinear")
def _upsample_bilinear(t: Translation, op: Any) -> str:
    grid = "half_pixel" if t.value("half_pixel_centers", True) else "asymmetric"
    return _resize(
        t, op, "align_corners" if t.value("align_corners", True) else grid, mode="linear"
    )


@translates("resize_bilinear", "resize")
def _bilinear(t: Translation, op: Any) -> str:
    mode, shape = t.value("sampling_mode", "DEFAULT"), t.shape(op.outputs[0])
    if t.value("interpolation_mode", "LINEAR") != "LINEAR":
        if mode != "DEFAULT":
            raise Untranslatable(f"Core ML does not say which pixel is nearest in mode {mode}")
        return _resize(t, op, "asymmetric", nearest_mode="floor")
    if mode in _GRIDS and not (mode == "ALIGN_CORNERS" and 1 in shape[-2:]):
        return _resize(t, op, _GRIDS[mode], mode="linear")
    if shape[:-2] != t.shape(op.x)[:-2]:
        raise Untranslatable(f"it resizes more than two axes in mode {mode}")
    rows, columns = (_blend(t.shape(op.x)[axis], shape[axis], mode) for axis in (-2, -1))
    return t.add("MatMul", t.add("MatMul", rows, op.x), columns.T)


def _blend(old: int, new: int, mode: str) -> Any:
    """Each new sample's share of each old one, on the two grids that ONNX lacks."""
    if mode == "OFFSET_CORNERS":
        points = (np.arange(new) + 0.5) * max(old - 1, 1) / new
    else:
        points = np.linspace(0, old - 1, new) if new > 1 else np.array([(old - 1) / 2])
    return np.maximum(1 - np.abs(np.minimum(points, old - 1)[:, None] - np.arange(old)), 0)


@translates("resample")
def _resample(t: Translation, op: Any) -> str:
    padding, space = t.value("padding_mode"), t.value("coordinates_mode")
    if padding not in _PADDINGS or (padding == "constant" and t.value("padding_value", 0)):
        raise Untranslatable("the compiler resamples with zeros, the border or a reflection")
    grid, aligned = t.add("CastLike", op.coordinates, op.x), t.value("align_corners")
    if space == "unnormalized":
        spans = np.maximum(np.array(t.shape(op.x)[:1:-1]) - 1.0, 1)
        grid, aligned = t.add("Div", grid, spans), True
    if space != "normalized_minus_one_to_one":
        grid = t.add("Sub", t.add("Mul", grid, 2.0), 1.0)
    mode = "linear" if t.value("sampling_mode") == "bilinear" else "nearest"
    options = {"mode": mode, "padding_mode": _PADDINGS[padding], "align_corners": int(aligned)}
    return t.add("GridSample", op.x, grid, **options)
