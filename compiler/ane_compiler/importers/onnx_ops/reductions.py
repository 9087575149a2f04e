"""Reductions over whole axes, and running sums."""

from collections.abc import Callable

import numpy as np

from ane_compiler.errors import Refusal
from ane_compiler.graph import ops
from ane_compiler.graph.activations import ABS, LOG, SQRT, SQUARE
from ane_compiler.graph.nodes import GraphTensor
from ane_compiler.importers.onnx_ops.context import Context, converts
from ane_compiler.importers.onnx_ops.mixing import require_room, weigh

Axes = tuple[int, ...]


def _sum(c: Context, x: GraphTensor, axes: Axes) -> GraphTensor:
    return c.reduce(x, ops.Reduce("sum", axes))


def _maximum(c: Context, x: GraphTensor, axes: Axes) -> GraphTensor:
    return c.reduce(x, ops.Reduce("max", axes))


def _mean(c: Context, x: GraphTensor, axes: Axes) -> GraphTensor:
    return c.reduce(x, ops.Reduce("mean", axes))


def length(c: Context, x: GraphTensor, axes: Axes, order: int) -> GraphTensor:
    if order not in (1, 2):
        raise Refusal(f"its p is {order}, and no table holds that power", "use p = 1 or 2")
    if order == 1 or all(x.shape[axis] == 1 for axis in axes):  # A lone square could overflow.
        return _sum(c, c.activate(x, ABS), axes)
    return c.activate(_sum(c, c.activate(x, SQUARE), axes), SQRT)


_REDUCTIONS: dict[str, Callable[[Context, GraphTensor, Axes], GraphTensor]] = {
    "GlobalAveragePool": _mean,
    "GlobalLpPool": lambda c, x, axes: length(c, x, axes, c.attribute("p", 2)),
    "GlobalMaxPool": _maximum,
    "ReduceL1": lambda c, x, axes: length(c, x, axes, 1),
    "ReduceL2": lambda c, x, axes: length(c, x, axes, 2),
    "ReduceLogSum": lambda c, x, axes: c.activate(_sum(c, x, axes), LOG),
    "ReduceLogSumExp": lambda c, x, axes: c.binary("add", *c.log_sum_exp(x, axes)),
    "ReduceMax": _maximum,
    "ReduceMean": _mean,
    "ReduceMin": lambda c, x, axes: c.affine(_maximum(c, c.affine(x, -1.0), axes), -1.0),
    "ReduceSum": _sum,
    "ReduceSumSquare": lambda c, x, axes: _sum(c, c.activate(x, SQUARE), axes),
}


@converts(*_REDUCTIONS)
def _reduce(c: Context) -> GraphTensor:
    x = c.real(0)
    axes = list(range(2, x.rank)) if c.kind.startswith("Global") else c.integers(1, "axes")
    if not axes:
        axes = [] if c.attribute("noop_with_empty_axes") else list(range(x.rank))
    result = _REDUCTIONS[c.kind](c, x, tuple(sorted({axis % x.rank for axis in axes})))
    return c.reshape(result, c.result_shape())


@converts("CumSum")
def _running_sum(c: Context) -> GraphTensor:
    x = c.real(0)
    axis = range(x.rank)[int(c.fixed(1, "axis").item())]
    size = x.shape[axis]
    require_room(size * size)
    matrix = np.tri(size, k=-c.attribute("exclusive", 0), dtype=np.float32)
    taps = np.broadcast_to(np.arange(size), matrix.shape)
    return weigh(c, x, axis, taps, matrix.T if c.attribute("reverse") else matrix)
