"""Sums and maxima over axes, and the two operations built from them: softmax and layer norm."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ane_compiler.graph import ops
from ane_compiler.graph.activations import EXP, RECIPROCAL, Activation
from ane_compiler.graph.nodes import FP16_TINY, REAL, Node
from ane_compiler.lowering import limits
from ane_compiler.lowering.copies import layouts, longest_axes, relayout
from ane_compiler.lowering.elementwise import BINARY, binary, channel_gains, unary
from ane_compiler.lowering.emitter import Emitter, WrongLayout, need
from ane_compiler.lowering.nests import Walk
from ane_compiler.lowering.steps import COPY, PlanarWork, TypeZeroWork
from ane_compiler.lowering.views import View, allocate, allocate_like
from ane_compiler.lowering.windows import lower_pool
from ane_golden.regmap.modes import FinalFunction, OpMode, PlanarOp, Reduction, SecondOperand

_SUM = PlanarWork(reduction=Reduction.SUM)
_FEW_OUTPUTS = 2048
"""Up to this many sums go to the planar engine, whose range is wider than the accumulator's."""
_LARGE_TERM = 64
"""So do sums of so many terms that they would saturate it at this average."""
_MANY_ROWS = 32
"""A softmax of this many rows stays on the cores. The planar engine rounds differently, so a change
in the units' speeds must not move it there."""


def _reduced(x: View, axes: Sequence[int], dense: int | None) -> View:
    return allocate(ops.reduced(x.shape, axes), dense, REAL)


def _as_planes(e: Emitter, x: View, axes: Sequence[int]) -> list[Callable[[], View]]:
    """`x` as it is, or copied so that the reduced axes are rows and columns."""
    dense = max(axes, key=lambda axis: (x.shape[axis], axis))
    return [lambda: x, partial(relayout, e, x, dense, axes)]


def _reduce(
    e: Emitter,
    x: View,
    axes: Sequence[int],
    works: tuple[PlanarWork | None, TypeZeroWork | None],
    target: View | None,
    role: str,
) -> View:
    """Over a plane on the planar engine, or over channels on the cores: whichever is cheaper."""

    def attempt(get: Callable[[], View], work: PlanarWork | TypeZeroWork, walk: Walk) -> View:
        source = get()
        return e.walk(work, [source], target or _reduced(x, axes, source.dense_axis), role, walk)

    planar, cores = works
    attempts = [
        partial(attempt, get, planar, Walk.REDUCE_PLANE) for get in _as_planes(e, x, axes) if planar
    ]
    if cores:
        across = partial(relayout, e, x, longest_axes(x, axes)[0], axes)
        attempts += [
            partial(attempt, get, cores, Walk.REDUCE_CHANNELS) for get in (lambda: x, across)
        ]
    return e.cheapest(attempts)


def _maximum(scale: float = 1.0) -> tuple[PlanarWork, TypeZeroWork]:
    planar = PlanarWork(reduction=Reduction.MAXIMUM, final_scale=scale)
    return planar, TypeZeroWork(OpMode.MAXIMUM, scale=scale)


def lower_reduce(e: Emitter, node: Node, op: ops.Reduce, x: View, target: View | None) -> View:
    if op.kind == "max":
        return _reduce(e, x, op.axes, _maximum(node.scale), target, "maximum")
    scale = node.scale * (node.output.size / x.size if op.kind == "mean" else 1)
    features = e.target.features
    plane = tuple(size if axis in op.axes else 1 for axis, size in enumerate(x.shape))
    if not features.reducer and plane[:-2] == (1, 1) and max(plane) <= features.max_kernel:
        window = ops.Pooling("sum", (plane[2], plane[3]))
        return lower_pool(e, replace(node, scale=scale), window, x, target)
    short = (
        node.output.size > _FEW_OUTPUTS
        and x.size * _LARGE_TERM <= e.target.sum_range * node.output.size
    )
    cores = TypeZeroWork(OpMode.CONVOLUTION, scale=scale) if short or not features.reducer else None
    return _reduce(e, x, op.axes, (replace(_SUM, final_scale=scale), cores), target, op.kind)


def _mean_square(x: View, op: ops.MeanSquare) -> PlanarWork:
    limits.require_fp16("its epsilon", op.epsilon)
    return PlanarWork(
        PlanarOp.SQUARED_SUM,
        reduction=Reduction.SUM,
        final_scale=op.scale / math.prod(x.shape[axis] for axis in op.axes),
        epsilon=op.epsilon,
        final_function=FinalFunction.RSQRT if op.inverse_root else FinalFunction.NONE,
    )


def lower_mean_square(e: Emitter, op: ops.MeanSquare, x: View, target: View | None) -> View:
    role = "norm: 1 / RMS" if op.inverse_root else "norm: mean square"
    return _reduce(e, x, op.axes, (_mean_square(x, op), None), target, role)


def lower_softmax(e: Emitter, op: ops.Softmax, x: View, target: View | None) -> View:
    """The five tasks that Apple's compiler uses."""
    axes = [op.axis]
    # No term exceeds 1, so the accumulator can add as many as its range.
    on_cores = x.shape[op.axis] < e.target.sum_range
    maximum, least_sum = _maximum(), 0.0
    if op.guarded:
        # A hidden row lies far below this floor on its maximum, so all its powers are 0.
        floor = ops.HIDDEN_ROW
        maximum = (
            replace(maximum[0], bias=-floor, relu=True, epsilon=floor),
            replace(maximum[1], activation=Activation("clip", (floor, math.inf))),
        )
        least_sum = FP16_TINY
    inverse_sum = (
        replace(_SUM, epsilon=least_sum, final_function=FinalFunction.RECIPROCAL),
        TypeZeroWork(OpMode.CONVOLUTION, acc_bias=least_sum, activation=RECIPROCAL)
        if on_cores
        else None,
    )

    def attempt(get: Callable[[], View], anywhere: bool) -> View:
        scores = get()
        greatest, inverse = (
            each if anywhere else (None, each[1]) for each in (maximum, inverse_sum)
        )
        peak = _reduce(e, scores, axes, greatest, None, "softmax: maximum")
        shifted = binary(e, BINARY["sub"], (scores, peak), None, "softmax: subtract")
        powers = unary(e, replace(COPY, activation=EXP), shifted, None, "softmax: exp")
        factor = _reduce(e, powers, axes, inverse, None, "softmax: reciprocal of the sum")
        return binary(e, BINARY["mul"], (powers, factor), target, "softmax: multiply")

    choices = layouts(e, x, op.axis, longest_axes(x, axes)[0])
    if on_cores and x.size >= _MANY_ROWS * x.shape[op.axis]:
        with suppress(WrongLayout):
            return e.cheapest(partial(attempt, get, False) for get in choices)
    return e.cheapest(partial(attempt, get, True) for get in choices)


def lower_normalize(
    e: Emitter, op: ops.Normalize, x: View, target: View | None, channels_first: bool
) -> View:
    """On the planar engine, whose wide sums let a variance neither overflow nor vanish."""
    inverse_deviation = _mean_square(x, ops.MeanSquare(op.axes, 1.0, op.epsilon, True))
    share = inverse_deviation.final_scale
    if op.centred:
        inverse_deviation = replace(inverse_deviation, second=SecondOperand.NEGATED_SOURCE)
    kept = longest_axes(x, op.axes)[0]
    # A norm over the last axis feeds linear layers, which want that axis as their channels.
    if target is None and channels_first and op.axes == (len(x.shape) - 1,):
        target = allocate(x.shape, kept, REAL)

    def rms_norm(get: Callable[[], View]) -> View:
        factor = _reduced(x, op.axes, x.dense_axis)
        e.walk(inverse_deviation, [get()], factor, "norm: 1 / RMS", Walk.REDUCE_PLANE)
        return binary(e, BINARY["mul"], (x, factor), target, "norm: apply")

    def layer_norm(get: Callable[[], View]) -> View:
        source, shape = get(), ops.reduced(x.shape, op.axes)
        table = allocate((2, *shape), None if kept is None else kept + 1, REAL)
        means, factors = (need(table.slice(0, row, 1)).reshape(shape) for row in range(2))
        e.walk(replace(_SUM, final_scale=share), [source], means, "norm: mean", Walk.REDUCE_PLANE)
        e.walk(
            inverse_deviation, [source, means], factors, "norm: 1 / deviation", Walk.REDUCE_PLANE
        )
        result = target or allocate_like(source, REAL)
        return channel_gains(e, BINARY["sub"], source, table, result, "norm: apply")

    attempt = layer_norm if op.centred else rms_norm
    return e.cheapest(partial(attempt, get) for get in _as_planes(e, x, op.axes))
