"""Activations, quantisation, and arithmetic on the planar engine."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ane_compiler.graph import ops
from ane_compiler.graph.activations import LOG, Activation
from ane_compiler.graph.nodes import FP16_MAX, FP16_TINY, REAL, Node
from ane_compiler.lowering import limits
from ane_compiler.lowering.copies import layouts, longest_axes, relayout
from ane_compiler.lowering.emitter import Emitter, need
from ane_compiler.lowering.nests import Walk
from ane_compiler.lowering.on_cores import binary_on_cores
from ane_compiler.lowering.readout import finish_cores, finish_planar
from ane_compiler.lowering.steps import COPY, PlanarWork, Work
from ane_compiler.lowering.views import Use, View, allocate_like, broadcast_shape, constant_view
from ane_golden.regmap.modes import PlanarOp, SecondOperand

BINARY = {
    "add": PlanarWork(PlanarOp.ADD, SecondOperand.SOURCE),
    "sub": PlanarWork(PlanarOp.ADD, SecondOperand.NEGATED_SOURCE),
    "mul": PlanarWork(PlanarOp.MULTIPLY, SecondOperand.SOURCE),
    "max": PlanarWork(PlanarOp.MAXIMUM, SecondOperand.SOURCE),
    "min": PlanarWork(PlanarOp.MINIMUM, SecondOperand.SOURCE),
}
_LARGEST_OFFSET = 4096.0
"""Type 4 adds before it multiplies; a larger offset could overflow where the result would not."""


def unary(
    e: Emitter, work: Work, x: View, target: View | None, role: str, dtype: np.dtype[Any] = REAL
) -> View:
    return e.walk(work, [x], target or allocate_like(x, dtype), role)


def binary(
    e: Emitter,
    work: PlanarWork,
    sources: tuple[View, View],
    target: View | None,
    role: str,
    dtype: np.dtype[Any] = REAL,
) -> View:
    """The result takes one source's layout, and the other source is copied if it clashes."""
    shape = broadcast_shape(sources)
    limits.require_fp16("its scale", work.scale)
    if not e.target.features.planar:
        return binary_on_cores(e, work, sources, target, role, dtype)

    def attempt(lead: int, get: Callable[[], View], conform: bool) -> View:
        views = list(sources)
        views[lead] = get()
        if conform:
            views[1 - lead] = relayout(e, views[1 - lead], views[lead].dense_axis)
        return e.walk(
            work, views, target or allocate_like(need(views[lead].expand(shape)), dtype), role
        )

    ranks = [(view.buffer.use is not Use.CONSTANT, view.size) for view in sources]
    return e.cheapest(
        partial(attempt, lead, get, conform)
        for lead in range(2)
        if ranks[lead] == max(ranks)
        for get in layouts(e, sources[lead], *longest_axes(sources[lead]))
        for conform in (False, True)
    )


def lower_binary(
    e: Emitter, node: Node, op: ops.Binary, x: list[View], target: View | None
) -> View:
    work = finish_planar(node, BINARY[op.kind])
    return binary(e, work, (x[0], x[1]), target, op.kind, node.output.dtype)


def lower_pointwise(e: Emitter, node: Node, x: View, target: View | None) -> View:
    """A lone activation, quantisation or dequantisation: a copy through the cores' readout."""
    work: Work
    match node.op:
        case ops.Activate(function) if function.name == "abs":
            work, role = finish_planar(node, PlanarWork(absolute=True)), "abs"
        case ops.Activate(function) if function == LOG:
            # A copy scales it, since the planar engine would make -infinity finite.
            x = unary(e, replace(COPY, activation=Activation("log2")), x, None, "log2")
            work, role = finish_cores(e, node, replace(COPY, scale=math.log(2))), "log"
        case ops.Activate(function):
            work, role = finish_cores(e, node, replace(COPY, activation=function)), function.name
        case ops.Quantize(quantization):
            work, role = finish_cores(e, replace(node, quantization=quantization), COPY), "quantise"
        case op:
            assert isinstance(op, ops.Dequantize)
            step, zero_point = op.quantization.step, op.quantization.zero_point
            limits.require_fp16("its scale", step)
            work, role = replace(COPY, scale=step, source_zero_point=zero_point), "dequantise"
    return unary(e, work, x, target, role, node.output.dtype)


def _lifted(node: Node, op: ops.Affine) -> tuple[ops.Floats, float]:
    """The factors, raised by a power of two if FP16 would spoil any, and the scale to undo that."""
    if not _spoilt(op.scale):
        return op.scale, 1.0
    gain = abs(finish_planar(node, PlanarWork()).scale)
    # No factor passes 1, or a product could overflow before it is scaled back.
    room = min(min(gain, 1) / FP16_TINY, 1 / float(np.abs(op.scale).max()))
    lift = 2.0 ** math.floor(math.log2(max(room, 1)))
    return op.scale * lift, 1 / lift


def _spoilt(factors: ops.Floats) -> int:
    errors = np.abs(factors.astype(REAL) - factors)
    return int(np.count_nonzero(errors > np.abs(factors) * np.finfo(REAL).eps))


def spoilt_factors(node: Node, op: ops.Affine) -> int:
    """How many of a tensor of factors are too small for FP16, even when lifted."""
    return _spoilt(_lifted(node, op)[0]) if op.scale.size > 1 else 0


def lower_affine(e: Emitter, node: Node, op: ops.Affine, x: View, target: View | None) -> View:
    limits.require_fp16("a constant", op.scale)
    limits.require_fp16("a constant", op.offset)
    dtype = node.output.dtype
    factors, undo = _lifted(node, op)

    def constants(values: ops.Floats) -> View:
        return constant_view(values, x.dense_axis, REAL)

    def scale(last: bool) -> View:
        """Alone if it is the last task; else before the offset."""
        result, kind = (target, dtype) if last else (None, REAL)
        readout = node if last else replace(node, activation=None, quantization=None)
        if op.scale.size > 1:
            work = finish_planar(readout, replace(BINARY["mul"], scale=undo))
            return binary(e, work, (x, constants(factors)), result, "scale", kind)
        # The cores' shift reaches factors that are too small for FP16.
        copying = finish_cores(e, readout, replace(COPY, scale=float(op.scale.item())))
        return unary(e, copying, x, result, "scale", kind)

    def scale_then_offset() -> View:
        scaled = x if (op.scale == 1).all() else scale(last=False)
        work = finish_planar(node, BINARY["add"])
        return binary(e, work, (scaled, constants(op.offset)), target, "offset", dtype)

    def offset_then_gain() -> View:
        rows = np.stack(np.broadcast_arrays(ratio, factors))
        table = constant_view(rows, int(np.argmax(rows.shape[1:])) + 1, REAL)
        work = finish_planar(node, replace(BINARY["add"], scale=undo))
        result = target or allocate_like(x, dtype)
        return channel_gains(e, work, x, table, result, "scale and offset")

    if op.scale.size == op.offset.size == 1 and e.target.features.planar:
        work = PlanarWork(scale=float(op.scale.item()), bias=float(op.offset.item()))
        work = finish_planar(node, work)
        if abs(work.scale) >= FP16_TINY and max(abs(work.scale), abs(work.bias)) < FP16_MAX:
            return unary(e, work, x, target, "scale and offset", dtype)
    if not op.offset.any():
        return scale(last=True)
    with np.errstate(all="ignore"):
        ratio = op.offset / op.scale
    attempts: list[Callable[[], View]] = [scale_then_offset]
    one_axis = ratio.size > 1 and ratio.size in ratio.shape
    if one_axis and (op.scale != 1).any() and np.abs(ratio).max() < _LARGEST_OFFSET:
        attempts.append(offset_then_gain)
    return e.cheapest(attempts)


def channel_gains(
    e: Emitter, work: PlanarWork, x: View, table: View, result: View, role: str
) -> View:
    """A type-4 task. Along axis 0, `table` has the second operands and then the gains."""
    first, gains = (need(table.slice(0, row, 1)) for row in range(2))
    work = replace(work, channel_gains=gains.offset - first.offset)
    return e.walk(work, [x, first.reshape(table.shape[1:])], result, role, Walk.CHANNEL_GAINS)
