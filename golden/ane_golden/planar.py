"""Task types 1 to 6: pooling, element-wise operations and reductions on the planar engine."""

from collections.abc import Callable
from math import ldexp, sqrt

import numpy as np

from ane_golden.fp16 import (
    MAGNITUDE,
    Array,
    Bits,
    Overflows,
    Values,
    fp32_operand,
    operand,
    relu,
    round_fp16,
)
from ane_golden.regmap.modes import (
    FINAL_INTEGER_BITS,
    FP16_ONE,
    SUM_FRACTION_BITS,
    SUM_PRECISION,
    TERM_INTEGER_BITS,
    TERM_PRECISION,
    FinalFunction,
    PlanarOp,
    Reduction,
    SecondOperand,
    TaskType,
)
from ane_golden.task import Task
from ane_golden.windows import Windows

_OPERATIONS: dict[int, np.ufunc] = {
    PlanarOp.ADD: np.add,
    PlanarOp.MULTIPLY: np.multiply,
    PlanarOp.MAXIMUM: np.maximum,
    PlanarOp.MINIMUM: np.minimum,
    PlanarOp.SQUARED_SUM: np.add,
}
_TILE_ELEMENTS = 1 << 15
_TERM_LIMIT = 2.0 ** (TERM_INTEGER_BITS + SUM_FRACTION_BITS)
_LIMB = 2.0**30
"""A term has 88 bits. Cut in three, it can be summed in int64."""


def run_planar(
    task: Task, source1: Array, source2: Array | None, overflows: Overflows | None = None
) -> Bits:
    """The FP16 results, for sources given as operand values that broadcast to their shapes."""
    shape, overflows = task.out_shape, overflows or Overflows()
    if task.pools:
        source1 = _pooled(task, source1)
    gain = None
    if task.task_type == TaskType.OFFSET_GAIN and source2 is not None:
        source2, gain = source2[:, :, :1], np.broadcast_to(source2[:, :, 1:], shape)
    a, b = (np.broadcast_to(values, shape) for values in _signed(task, source1, source2))

    results = np.empty(task.result_shape, np.uint16)
    channels = max(1, _TILE_ELEMENTS // (shape[2] * shape[3]))
    groups = max(1, channels // shape[1])
    for group in range(0, shape[0], groups):
        for channel in range(0, shape[1], channels):
            tile = np.s_[group : group + groups, channel : channel + channels]
            scaled = _prescaled(task, a[tile], overflows)
            if task.reduces:
                results[tile] = overflows.note(_reduce(task, scaled, b[tile]))
            else:
                gains = None if gain is None else gain[tile]
                results[tile] = _elementwise(task, scaled, b[tile], gains, overflows)
    return results


def reduction_terms(task: Task, source1: Array, source2: Array | None) -> list[int]:
    """What a reducing task makes of each pair of operands, in units of 2^-SUM_FRACTION_BITS."""
    a, b = _signed(task, source1, source2)
    units = _units(task, _prescaled(task, a, Overflows()), b).reshape(-1, 1)
    return list(_exact_sums(task, units, _bias(task)))


def _signed(task: Task, source1: Array, source2: Array | None) -> tuple[Array, Array]:
    if source2 is None or task.second_operand == SecondOperand.ZERO:
        source2 = np.zeros(())
    elif task.second_operand == SecondOperand.NEGATED_SOURCE:
        source2 = -source2
    return -source1 if task.negate_source1 else source1, source2


def _pooled(task: Task, source: Array) -> Array:
    rows, columns = np.indices((task.kernel_height, task.kernel_width)).reshape(2, -1)
    planes = np.broadcast_to(source, task.in_shape).reshape(-1, 1, task.in_height, task.in_width)
    windows = Windows(task, planes, rows, columns)
    largest = np.empty((len(planes), windows.pixels), np.float32)
    for batches, pixels in windows.tiles():
        largest[batches, pixels] = windows.patches(batches, pixels).max(axis=1)
    return largest.reshape(task.out_shape)


def _constant(task: Task, name: str) -> float:
    if task.fp32_constants:
        return fp32_operand(getattr(task, f"{name}32"))
    return float(operand(getattr(task, name)))


def _prescaled(task: Task, a: Array, overflows: Overflows) -> Array:
    if task.pre_scale == FP16_ONE:
        return a
    return overflows.through_fp16(a * operand([task.pre_scale]))


def _combine(task: Task, a: Array, b: Array, rounded: Callable[[Values], Values]) -> Values:
    value = rounded(_OPERATIONS[task.planar_op](a, b, dtype=np.float64))
    return rounded(value * value) if task.planar_op == PlanarOp.SQUARED_SUM else value


def _elementwise(task: Task, a: Array, b: Array, gain: Array | None, overflows: Overflows) -> Bits:
    through_fp16 = overflows.through_fp16
    value = _combine(task, a, b, through_fp16)
    if gain is not None:
        value = through_fp16(value * gain)
    value = through_fp16(value * _constant(task, "planar_scale"))
    bits = overflows.note(round_fp16(value + ldexp(_bias(task), -SUM_FRACTION_BITS)))
    if task.planar_abs:
        bits &= MAGNITUDE
    if task.planar_relu:
        bits = relu(bits)
    return np.where(bits, np.uint16(FP16_ONE), bits) if task.not_zero else bits


def _to_term_precision(values: Values) -> Values:
    mantissa, power = np.frexp(values)
    half_units = np.trunc(mantissa * 2.0 ** (TERM_PRECISION + 1))
    whole = np.trunc((half_units + np.sign(half_units)) / 2)
    return np.asarray(np.ldexp(whole, power - TERM_PRECISION))


def _fixed(value: float, integer_bits: int) -> int:
    """In the sum's units, truncated and clamped."""
    limit = (1 << integer_bits + SUM_FRACTION_BITS) - 1
    return max(-limit, min(limit, int(ldexp(value, SUM_FRACTION_BITS))))


def _bias(task: Task) -> int:
    return _fixed(_constant(task, "planar_bias"), TERM_INTEGER_BITS)


def _units(task: Task, a: Array, b: Array) -> Values:
    value = _combine(task, a, b, _to_term_precision)
    value = _to_term_precision(value * _constant(task, "planar_scale"))
    return np.asarray(np.clip(np.trunc(value * 2.0**SUM_FRACTION_BITS), -_TERM_LIMIT, _TERM_LIMIT))


def _reduce(task: Task, a: Array, b: Array) -> Bits:
    units, bias = _units(task, a, b).reshape(a.shape[0] * a.shape[1], -1), _bias(task)
    if task.reduction == Reduction.MAXIMUM:
        # The bias, abs and ReLU leave the maximum at one of the two extremes.
        extremes = (units.min(axis=1, keepdims=True), units.max(axis=1, keepdims=True))
        totals = np.maximum(*(_exact_sums(task, extreme, bias) for extreme in extremes))
    else:
        totals = _exact_sums(task, units, bias)
    epsilon = _fixed(_constant(task, "epsilon"), FINAL_INTEGER_BITS)
    scale, function = fp32_operand(task.final_scale), task.final_function
    finals = [_finish(total, scale, epsilon, function) for total in totals]
    return round_fp16(finals).reshape(*a.shape[:2], 1, 1)


def _exact_sums(task: Task, units: Values, bias: int) -> Array:
    """Each row's sum of `relu(abs(term + bias))`, as Python integers."""
    if_negative = -1 if task.planar_abs else 0 if task.planar_relu else 1
    signs = np.where(units < -float(bias), if_negative, 1)
    rest = units * signs

    def row_sums(values: Array) -> Array:
        return np.asarray(values.astype(np.int64).sum(axis=1), dtype=object)

    # A clamped term is one unit short of the limit, which a float cannot hold.
    totals = row_sums(signs) * bias - row_sums(np.trunc(rest / _TERM_LIMIT))
    for weight in (_LIMB**2, _LIMB, 1.0):
        limb = np.trunc(rest / weight)
        rest = rest - limb * weight
        totals += row_sums(limb) * int(weight)
    return np.asarray(totals)


def _to_sum_precision(value: int) -> float:
    spare = max(0, value.bit_length() - SUM_PRECISION)
    magnitude = float(abs(value) >> spare << spare)
    return -magnitude if value < 0 else magnitude


def _finish(total: int, scale: float, epsilon: int, function: int) -> float:
    scaled = _fixed(ldexp(_to_sum_precision(total) * scale, -SUM_FRACTION_BITS), FINAL_INTEGER_BITS)
    value = ldexp(_to_sum_precision(scaled + epsilon), -SUM_FRACTION_BITS)
    if function == FinalFunction.NONE:
        return value
    if value == 0:
        return np.inf
    # With 24 bits in `value`, float64 is too close to the exact answer to cross an FP16 tie.
    if function == FinalFunction.RECIPROCAL:
        return 1 / value
    return 1 / sqrt(value) if value > 0 else 0.0
