"""Core ML's operations that move elements without changing them."""

from typing import Any

import numpy as np

from ane_compiler.importers.coreml.translation import Translation, Untranslatable, translates

FAR = np.iinfo(np.int32).max
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge"}


@translates("reshape", "reshape_like")
def _reshape(t: Translation, op: Any) -> str:
    try:
        return t.add("Reshape", op.x, np.array(t.shape(op.outputs[0]), np.int64))
    except Untranslatable:
        if op.op_type == "reshape_like":
            raise
    # A 0 copies the input's size at the same distance from the last axis; in ONNX, from the first.
    wanted = op.inputs["shape"]
    [rank] = t.shape(wanted)
    sizes = t.add("Concat", np.ones(rank, np.int64), t.add("Shape", op.x), axis=0)
    copied = t.add("Slice", sizes, [-rank], [FAR])
    return t.add("Reshape", op.x, t.add("Where", t.add("Equal", wanted, 0), copied, wanted))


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
    axis = t.value("axis")
    if t.value("interleave", False):
        inner = axis % op.outputs[0].rank + 1
        joined = t.add("Concat", *(t.add("Unsqueeze", v, [inner]) for v in op.values), axis=inner)
        return t.add("Reshape", joined, t.shape(op.outputs[0]))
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
    return sliced(t, op, op.x)


def sliced(t: Translation, op: Any, x: Any) -> str:
    """The part of `x` that the operation's bounds and masks choose."""
    rank = op.x.rank
    whole_start, whole_end, dropped = (
        np.array(t.value(f"{name}_mask", [False] * rank)) for name in ("begin", "end", "squeeze")
    )
    steps = np.where(dropped, 1, t.value("stride", [1] * rank))
    starts = t.add("Where", whole_start, np.where(steps > 0, 0, FAR), op.begin)
    ends = t.add("Where", whole_end, np.where(steps > 0, FAR, -FAR), op.end)
    if dropped.any():
        # One element, where the one after -1 is the end and not 0.
        after = t.add("Where", t.add("Equal", starts, -1), FAR, t.add("Add", starts, 1))
        ends = t.add("Where", dropped, after, ends)
    result = t.add("Slice", x, starts, ends, np.arange(rank), steps)
    return t.add("Squeeze", result, np.flatnonzero(dropped)) if dropped.any() else result


@translates("slice_by_size")
def _slice_by_size(t: Translation, op: Any) -> str:
    size = op.inputs["size"]
    ends = t.add("Add", op.begin, size)
    wrapped = t.add("And", t.add("Less", op.begin, 0), t.add("GreaterOrEqual", ends, 0))
    to_the_end = t.add("Or", t.add("Less", size, 0), wrapped)
    return t.add("Slice", op.x, op.begin, t.add("Where", to_the_end, FAR, ends))


@translates("crop")
def _crop(t: Translation, op: Any) -> str:
    (top, bottom), (left, right) = t.value("crop_height"), t.value("crop_width")
    return t.add("Slice", op.x, [top, left], [-bottom or FAR, -right or FAR], [-2, -1])


@translates("reverse")
def _reverse(t: Translation, op: Any) -> str:
    axes = t.value("axes", list(range(op.x.rank)))
    backwards = [-1] * len(axes)
    return t.add("Slice", op.x, backwards, [-FAR] * len(axes), axes, backwards)


@translates("pad")
def _pad(t: Translation, op: Any) -> str:
    pads = t.value("pad")
    pads = [0] * (2 * op.x.rank - len(pads)) + pads
    fill, mode = t.value("constant_val", 0.0), _PAD_MODES[t.value("mode", "constant")]
    return t.add("Pad", op.x, pads[0::2] + pads[1::2], fill, mode=mode)


@translates("fill")
def _fill(t: Translation, op: Any) -> str:
    return t.add("Expand", op.inputs["value"], op.inputs["shape"])


@translates("fill_like")
def _fill_like(t: Translation, op: Any) -> str:
    return t.add("Expand", op.inputs["value"], t.add("Shape", op.ref_tensor))


@translates("range_1d")
def _range(t: Translation, op: Any) -> str:
    return t.add("Range", op.start, op.end, op.step)


@translates("tile")
def _tile(t: Translation, op: Any) -> str:
    return t.add("Tile", op.x, op.reps)


@translates("pixel_shuffle", "depth_to_space")
def _depth_to_space(t: Translation, op: Any) -> str:
    if op.op_type == "pixel_shuffle":
        return t.add("DepthToSpace", op.x, blocksize=t.value("upscale_factor"), mode="CRD")
    return t.add("DepthToSpace", op.x, blocksize=t.value("block_size"))


@translates("space_to_depth")
def _space_to_depth(t: Translation, op: Any) -> str:
    return t.add("SpaceToDepth", op.x, blocksize=t.value("block_size"))


def _regrouped(t: Translation, x: Any, split: list[int], order: list[int], shape: list[int]) -> str:
    return t.add("Reshape", t.add("Transpose", t.add("Reshape", x, split), perm=order), shape)


@translates("pixel_unshuffle")
def _pixel_unshuffle(t: Translation, op: Any) -> str:
    block, shape = t.value("downscale_factor"), t.shape(op.outputs[0])
    split = [-1, shape[2], block, shape[3], block]
    return _regrouped(t, op.x, split, [0, 2, 4, 1, 3], shape)


@translates("space_to_batch")
def _space_to_batch(t: Translation, op: Any) -> str:
    (rows, columns), shape = t.value("block_shape"), t.shape(op.outputs[0])
    before, after = zip((0, 0), (0, 0), *t.value("paddings"), strict=True)
    split = [-1, shape[2], rows, shape[3], columns]
    return _regrouped(t, t.add("Pad", op.x, before + after), split, [2, 4, 0, 1, 3], shape)


@translates("batch_to_space")
def _batch_to_space(t: Translation, op: Any) -> str:
    (rows, columns), (_, channels, height, width) = t.value("block_shape"), t.shape(op.x)
    whole = [-1, channels, height * rows, width * columns]
    spread = _regrouped(t, op.x, [rows, columns, -1, height, width], [2, 3, 0, 4, 1], whole)
    (top, bottom), (left, right) = t.value("crops")
    return t.add("Slice", spread, [top, left], [-bottom or FAR, -right or FAR], [2, 3])
