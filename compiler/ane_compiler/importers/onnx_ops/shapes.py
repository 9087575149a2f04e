"""Operators that move elements without changing them."""

import numpy as np

from ane_compiler.errors import Refusal
from ane_compiler.graph.nodes import REAL, GraphTensor
from ane_compiler.graph.ops import Shape
from ane_compiler.importers.onnx_ops.context import Context, converts
from ane_compiler.importers.onnx_ops.mixing import weigh
from ane_golden.regmap.modes import MAX_KERNEL

MAX_PIECES = 64
"""The most slices that one gather, reversal or reflection may become; then it is a matrix."""


@converts("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")
def _reshape(c: Context) -> GraphTensor:
    x, shape = c.stored(0), c.result_shape()
    if np.prod(shape) != x.size:
        raise Refusal(f"{list(x.shape)} cannot become {list(shape)}", "check the input's size")
    return c.reshape(x, shape)


@converts("Dropout")
def _dropout(c: Context) -> GraphTensor:
    if c.optional(2, "training mode", False).any():
        raise Refusal("it is in training mode", "export the model in evaluation mode")
    return c.stored(0)


@converts("Expand")
def _expand(c: Context) -> GraphTensor:
    return c.expand(c.stored(0), c.result_shape())


def repeat(c: Context, x: GraphTensor, shape: Shape, *, each: bool) -> GraphTensor:
    """Fill `shape` by repeating `each` element in place, or else whole axes."""
    order = 1 if each else -1
    sizes = list(zip(x.shape, shape, strict=True))
    spaced = c.reshape(x, [n for old, _ in sizes for n in (old, 1)[::order]])
    spread = c.expand(spaced, [n for old, new in sizes for n in (old, new // old)[::order]])
    return c.reshape(spread, shape)


@converts("Tile")
def _tile(c: Context) -> GraphTensor:
    return repeat(c, c.stored(0), c.result_shape(), each=False)


@converts("Transpose")
def _transpose(c: Context) -> GraphTensor:
    x = c.stored(0)
    return c.transpose(x, c.attribute("perm") or range(x.rank)[::-1])


@converts("Concat")
def _concat(c: Context) -> GraphTensor:
    shapes = [c.model.shape(name) or () for name in c.node.proto.input]
    parts = [c.stored(i) for i, shape in enumerate(shapes) if 0 not in shape]
    return c.concat(parts, c.attribute("axis") % len(c.result_shape()))


@converts("Split")
def _split(c: Context) -> list[GraphTensor]:
    x = c.stored(0)
    axis = c.attribute("axis", 0) % x.rank
    sizes = [c.result_shape(i)[axis] for i in range(len(c.node.proto.output))]
    return [c.slice(x, axis, sum(sizes[:i]), size) for i, size in enumerate(sizes)]


def _take(c: Context, x: GraphTensor, axis: int, indices: list[int]) -> GraphTensor:
    """Constant indices, as evenly spaced rising runs: strides only run forwards."""
    runs: list[range] = []
    for index in indices:
        last = runs[-1] if runs else range(0)
        if last and index > last[-1] and (len(last) == 1 or index == last[-1] + last.step):
            runs[-1] = range(last.start, index + 1, index - last[-1])
        else:
            runs.append(range(index, index + 1))
    if len(runs) > MAX_PIECES:
        return c.as_stored(weigh(c, x, axis, np.array(indices)[:, None]), x.dtype)
    return c.concat([c.slice(x, axis, run.start, len(run), run.step) for run in runs], axis)


@converts("Slice")
def _slice(c: Context) -> GraphTensor:
    x, starts, ends = c.stored(0), c.integers(1, "starts") or [], c.integers(2, "ends") or []
    axes = c.integers(3, "axes") or range(len(starts))
    steps = c.integers(4, "steps") or [1] * len(starts)
    c.result_shape()
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        size = x.shape[axis]
        x = _take(c, x, axis % x.rank, list(range(size)[max(start, -size) : end : step]))
    return x


@converts("Gather")
def _gather(c: Context) -> GraphTensor:
    if not c.is_constant(1):
        raise Refusal(
            "it looks rows up by index, and the DMA cannot take addresses from data",
            "look the embeddings up before the model, and pass them in as a float input",
        )
    x, shape, indices = c.stored(0), c.result_shape(), c.fixed(1, "indices").ravel()
    axis = c.attribute("axis", 0) % x.rank
    if ((indices < -x.shape[axis]) | (indices >= x.shape[axis])).any():
        raise Refusal(f"an index is outside {list(x.shape)}", "check the input's size")
    return c.reshape(_take(c, x, axis, (indices % x.shape[axis]).tolist()), shape)


@converts("Pad")
def _pad(c: Context) -> GraphTensor:
    x, pads, mode = c.stored(0), c.integers(1, "pads") or [], c.attribute("mode", "constant")
    c.result_shape()
    fill = c.optional(2, "value", c.attribute("value", 0.0))
    value = fill.item() if fill.size else 0
    axes = [axis % x.rank for axis in c.integers(3, "axes") or range(x.rank)]
    widths = {axis: (pads[i], pads[len(axes) + i]) for i, axis in enumerate(axes)}
    for axis, (before, after) in widths.items():
        x = c.slice(x, axis, max(-before, 0), x.shape[axis] + min(before, 0) + min(after, 0))
        widths[axis] = max(before, 0), max(after, 0)
    if (
        (mode == "edge" or (mode, value) == ("constant", 0))
        and x.rank in (3, 4)
        and x.dtype == REAL
    ):
        # Padding that a task can do itself, and that a convolution may absorb.
        top, bottom = widths.get(2, (0, 0)) if x.rank == 4 else (0, 0)
        left, right = widths.get(x.rank - 1, (0, 0))
        if max(top, left) <= MAX_KERNEL:
            image = c.reshape(x, (*x.shape[:2], *(1, *x.shape[2:])[-2:]))
            image = c.pad(image, (top, left, bottom, right), edges=mode == "edge")
            x = c.reshape(image, (*x.shape[:2], *image.shape[2 - x.rank :]))
            widths = {axis: width for axis, width in widths.items() if axis < 2}
    for axis, width in widths.items():
        if mode == "constant":
            x = c.fill_pad(x, axis, width, value)
        elif mode in ("edge", "reflect", "wrap", "symmetric"):
            x = _take(c, x, axis, np.pad(np.arange(x.shape[axis]), width, mode).tolist())
        else:
            raise Refusal(f"padding mode {mode!r} is unknown", "pad with a constant")
    return x


@converts("DepthToSpace")
def _depth_to_space(c: Context) -> GraphTensor:
    x, block, shape = c.stored(0), c.attribute("blocksize"), c.result_shape()
    batch, channels, plane = x.shape[0], shape[1], x.shape[2:]
    if c.attribute("mode", "DCR") == "DCR":
        split, order = (block, block, channels), (0, 3, 4, 1, 5, 2)
    else:
        split, order = (channels, block, block), (0, 1, 4, 2, 5, 3)
    return c.reshape(c.transpose(c.reshape(x, (batch, *split, *plane)), order), shape)


@converts("SpaceToDepth")
def _space_to_depth(c: Context) -> GraphTensor:
    x, block, shape = c.stored(0), c.attribute("blocksize"), c.result_shape()
    split = c.reshape(x, (*x.shape[:2], shape[2], block, shape[3], block))
    order = (0, 3, 5, 1, 2, 4) if c.attribute("mode", "DCR") == "DCR" else (0, 1, 3, 5, 2, 4)
    return c.reshape(c.transpose(split, order), shape)
