"""Core ML's operations that take or make indices. With constant ones, most only move elements."""

import math
from itertools import groupby
from typing import Any

import numpy as np

from ane_compiler.importers.coreml.shapes import sliced
from ane_compiler.importers.coreml.translation import (
    Translation,
    Untranslatable,
    dtype_of,
    translates,
)


def _rows(t: Translation, op: Any, data: Any) -> list[int] | None:
    """The indices, if they are constant and choose along the first axis."""
    indices = t.known(op.indices)
    if indices is None or indices.ndim > 1 or t.value("axis", 0) % data.rank:
        return None
    return [int(index) % t.shape(data)[0] for index in indices.ravel()]


@translates("gather")
def _gather(t: Translation, op: Any) -> str:
    axis, batch_axes = t.value("axis", 0) % op.x.rank, t.value("batch_dims", 0)
    if batch_axes:
        if axis != batch_axes:
            raise Untranslatable("it gathers by batch, along an axis that does not follow it")
        return t.add("GatherND", op.x, t.add("Unsqueeze", op.indices, [-1]), batch_dims=axis)
    if (filled := t.rows.get(t.tensor(op.x))) and len(rows := _rows(t, op, op.x) or []) == 1:
        row = filled[1].get(rows[0]) or t.add("Slice", filled[0], rows, [rows[0] + 1])
        return t.add("Reshape", row, np.array(t.shape(op.outputs[0]), np.int64))
    return t.add("Gather", op.x, op.indices, axis=axis)


@translates("gather_along_axis")
def _gather_elements(t: Translation, op: Any) -> str:
    return t.add("GatherElements", op.x, op.indices, axis=t.value("axis", 0))


@translates("gather_nd")
def _gather_nd(t: Translation, op: Any) -> str:
    return t.add("GatherND", op.x, op.indices, batch_dims=t.value("batch_dims", 0))


@translates("sliding_windows")
def _sliding_windows(t: Translation, op: Any) -> str:
    axis, size = t.value("axis"), t.value("size")
    starts = np.arange(0, t.shape(op.x)[axis] - size + 1, t.value("stride", 1))
    return t.add("Gather", op.x, starts[:, None] + np.arange(size), axis=axis)


def _updates(t: Translation, op: Any) -> tuple[Any, str]:
    """What to combine with the data, and ONNX's name for how."""
    mode = t.value("mode", "add")
    if mode in ("sub", "div"):
        operator, mode = ("Neg", "add") if mode == "sub" else ("Reciprocal", "mul")
        return t.add(operator, op.updates), mode
    return op.updates, "none" if mode == "update" else mode


@translates("scatter")
def _scatter(t: Translation, op: Any) -> str:
    updates, reduction = _updates(t, op)
    if rows := _rows(t, op, op.data):
        return _with_rows(t, op, rows, updates, reduction)
    axis = t.value("axis", 0) % op.data.rank
    along = [-1 if each == axis else 1 for each in range(op.data.rank)]
    indices = t.add("Expand", t.add("Reshape", op.indices, along), t.add("Shape", updates))
    return t.add("ScatterElements", op.data, indices, updates, axis=axis, reduction=reduction)


def _with_rows(t: Translation, op: Any, indices: list[int], updates: Any, reduction: str) -> str:
    """As a Concat of rows. A loop that fills a tensor row by row leaves only its last one live."""
    data = t.tensor(op.data)
    base, rows = t.rows.get(data, (data, {}))
    updates = t.add("Reshape", updates, [len(indices), *t.shape(op.data)[1:]])
    rows = dict(rows)
    for at, row in enumerate(indices):
        new = t.add("Slice", updates, [at], [at + 1])
        if reduction != "none":
            old = rows.get(row) or t.add("Slice", base, [row], [row + 1])
            new = t.add(reduction.title(), old, new)
        rows[row] = new
    pieces = []
    for replaced, run in groupby(range(t.shape(op.data)[0]), rows.__contains__):
        span = list(run)
        whole = [] if replaced else [t.add("Slice", base, span[:1], [span[-1] + 1])]
        pieces += whole or [rows[row] for row in span]
    result = t.add("Concat", *pieces, axis=0)
    t.rows[result] = base, rows
    return result


@translates("scatter_along_axis", "scatter_nd")
def _scatter_elements(t: Translation, op: Any) -> str:
    updates, reduction = _updates(t, op)
    if op.op_type == "scatter_nd":
        return t.add("ScatterND", op.data, op.indices, updates, reduction=reduction)
    axis = t.value("axis", 0)
    return t.add("ScatterElements", op.data, op.indices, updates, axis=axis, reduction=reduction)


@translates("slice_update")
def _slice_update(t: Translation, op: Any) -> str:
    shape = t.shape(op.x)
    places = sliced(t, op, t.add("Reshape", t.add("Range", 0, math.prod(shape), 1), shape))
    if (known := t.known(places)) is not None and known.size:
        first, last = (np.array(np.unravel_index(at, shape)) for at in known.flat[[0, -1]])
        if (np.diff(known.ravel()) > 0).all() and (last + 1 - first).prod() == known.size:
            return _with_block(t, op, first.tolist(), (last + 1).tolist())
    flat = (t.add("Reshape", x, [-1]) for x in (op.x, places, op.update))
    return t.add("Reshape", t.add("ScatterElements", *flat), shape)


def _with_block(t: Translation, op: Any, starts: list[int], ends: list[int]) -> str:
    """The update, with what surrounds it joined on, one axis at a time."""
    shape = t.shape(op.x)
    result = t.add("Reshape", op.update, np.subtract(ends, starts))
    for axis in reversed(range(len(shape))):
        before, after = (
            [t.add("Slice", op.x, [*starts[:axis], low], [*ends[:axis], high])]
            if low < high
            else []
            for low, high in ((0, starts[axis]), (ends[axis], shape[axis]))
        )
        result = t.add("Concat", *before, result, *after, axis=axis)
    return result


@translates("band_part")
def _band_part(t: Translation, op: Any) -> str:
    below = np.subtract(*np.indices(t.shape(op.x)[-2:]))
    lower, upper = t.value("lower", -1), t.value("upper", -1)
    band = ((lower < 0) | (below <= lower)) & ((upper < 0) | (-below <= upper))
    if dtype_of(op.x) == np.bool_:
        return t.add("And", band, op.x)
    return t.add("Where", band, op.x, np.zeros((), dtype_of(op.x)))


@translates("topk", "argsort")
def _sort(t: Translation, op: Any) -> list[str]:
    axis, largest = t.value("axis", -1), int(not t.value("ascending", False))
    count = t.value("k", 1) if op.op_type == "topk" else t.shape(op.x)[axis]
    results = t.add_many("TopK", 2, op.x, [count], axis=axis, largest=largest)
    return results if op.op_type == "topk" else results[1:]


@translates("one_hot")
def _one_hot(t: Translation, op: Any) -> str:
    values = np.array([t.value("off_value", 0), t.value("on_value", 1)], dtype_of(op.outputs[0]))
    return t.add("OneHot", op.indices, op.one_hot_vector_size, values, axis=t.value("axis", -1))


@translates("non_zero")
def _non_zero(t: Translation, op: Any) -> str:
    return t.add("Transpose", t.add("NonZero", op.x))
