"""Core ML's operations that move elements without changing them."""

from typing import Any

import numpy as np

from ane_compiler.importers.coreml.translation import Translation, Untranslatable, translates

_FAR = np.iinfo(np.int32).max
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge"}


@translates("reshape")
def _reshape(t: Translation, op: Any) -> str:
    try:
        return t.add("Reshape", op.x, np.array(t.shape(op.outputs[0]), np.int64))
    except Untranslatable:
        return t.add("Reshape", op.x, op.inputs["shape"])


@translates("shape")
def _shape(t: Translation, op: Any) -> str:
    return t.add("Shape", op.x)


@translates("flatten2d")
def _flatten(t: Translation, op: Any) -> str:
    return t.add("Flatten", op.x, axis=t.value("axis", 1))


@translates("squeeze", "expand_dims")
def _unit_axes(t: Translation, op: Any) -> str:
    return t.add("Squeeze" if op.op_type == "squeeze" else "Unsqueeze", op.x, t.value("axes"))


@translates("transpose")
def _transpose(t: Translation, op: Any) -> str:
    return t.add("Transpose", op.x, perm=[axis % op.x.rank for axis in t.value("perm")])


@translates("concat", "stack")
def _join(t: Translation, op: Any) -> str:
    if t.value("interleave", False):
        raise Untranslatable("the compiler does not interleave a concat")
    axis = t.value("axis")
    if op.op_type == "stack":
        return t.add("Concat", *(t.add("Unsqueeze", v, [axis]) for v in op.values), axis=axis)
    # Sizes are gathered as scalars, and joined into a shape.
    parts = [t.add("Unsqueeze", v, [0]) if v.rank == 0 else v for v in op.values]
    return t.add("Concat", *parts, axis=axis)


@translates("split")
def _split(t: Translation, op: Any) -> list[str]:
    count, axis = len(op.outputs), t.value("axis")
    if t.has("split_sizes"):
        return t.add_many("Split", count, op.x, op.split_sizes, axis=axis)
    return t.add_many("Split", count, op.x, axis=axis, num_outputs=count)


@translates("slice_by_index")
def _slice_by_index(t: Translation, op: Any) -> str:
    rank = op.x.rank
    whole_start, whole_end, dropped = (
        np.array(t.value(f"{name}_mask", [False] * rank)) for name in ("begin", "end", "squeeze")
    )
    steps = np.where(dropped, 1, t.value("stride", [1] * rank))
    starts = t.add("Where", whole_start, np.where(steps > 0, 0, _FAR), op.begin)
    ends = t.add("Where", whole_end, np.where(steps > 0, _FAR, -_FAR), op.end)
    if dropped.any():
        # One element, where the one after -1 is the end and not 0.
        after = t.add("Where", t.add("Equal", starts, -1), _FAR, t.add("Add", starts, 1))
        ends = t.add("Where", dropped, after, ends)
    result = t.add("Slice", op.x, starts, ends, np.arange(rank), steps)
    return t.add("Squeeze", result, np.flatnonzero(dropped)) if dropped.any() else result


@translates("slice_by_size")
def _slice_by_size(t: Translation, op: Any) -> str:
    ends = [
        _FAR if size < 0 or start < 0 <= start + size else start + size
        for start, size in zip(t.value("begin"), t.value("size"), strict=True)
    ]
    return t.add("Slice", op.x, op.begin, ends)


@translates("gather")
def _gather(t: Translation, op: Any) -> str:
    if t.value("batch_dims", 0):
        raise Untranslatable("it gathers by batch, and the DMA cannot take addresses from data")
    return t.add("Gather", op.x, op.indices, axis=t.value("axis", 0))


@translates("pad")
def _pad(t: Translation, op: Any) -> str:
    pads = t.value("pad")
    pads = [0] * (2 * op.x.rank - len(pads)) + pads
    fill, mode = t.value("constant_val", 0.0), _PAD_MODES[t.value("mode", "constant")]
    return t.add("Pad", op.x, pads[0::2] + pads[1::2], fill, mode=mode)


@translates("fill")
def _fill(t: Translation, op: Any) -> str:
    return t.add("Expand", op.inputs["value"], op.inputs["shape"])


@translates("tile")
def _tile(t: Translation, op: Any) -> str:
    return t.add("Tile", op.x, op.reps)


@translates("pixel_shuffle", "depth_to_space")
def _depth_to_space(t: Translation, op: Any) -> str:
    if op.op_type == "pixel_shuffle":
        return t.add("DepthToSpace", op.x, blocksize=t.value("upscale_factor"), mode="CRD")
    return t.add("DepthToSpace", op.x, blocksize=t.value("block_size"))


@translates("upsample_nearest_neighbor")
def _upsample(t: Translation, op: Any) -> str:
    factors = [float(t.value(f"scale_factor_{side}", 1)) for side in ("height", "width")]
    rule = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return t.add("Resize", op.x, None, [1.0] * (op.x.rank - 2) + factors, **rule)
