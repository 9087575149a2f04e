"""The MAC lane: products, the saturating accumulator and its readout.

Sums are whole numbers in float64, which holds them exactly; a saturated sum is an infinity.
They count units of 2^-16 on the FP16 path, and of 1 on the integer path.
"""

import numpy as np
from numpy.typing import ArrayLike

from ane_golden.fp16 import Array, Bits, Values, exponent, operand, round_fp16

FRACTION_BITS = 16
LIMIT = 2.0**31
DROP_BELOW = -16
"""A product whose operands' exponents add up to less than this is dropped."""

# A product has 22 significant bits. Made larger by one part in 2^40 it is never a tie, so `rint`
# rounds it as ties-away would, in one pass.
_UNITS_NUDGED = 2.0**FRACTION_BITS * (1 + 2.0**-40)
_BLOCK = 1 << 15
"""Products in flight at once, sized for a CPU's L2 cache."""


def products(activations: ArrayLike, weights: ArrayLike) -> Values:
    """Operand values multiplied and aligned to the accumulator, in units of 2^-16."""
    exact = np.multiply(activations, weights, dtype=np.float64) * 2.0**FRACTION_BITS
    rounded = np.trunc(exact + np.copysign(0.5, exact))
    return np.where(exponent(activations) + exponent(weights) < DROP_BELOW, 0.0, rounded)


def running_sums(terms: ArrayLike, *, integer: bool = False) -> Values:
    """The accumulator after each term along the last axis."""
    terms = np.asarray(terms, dtype=np.float64)
    sums = np.cumsum(terms, axis=-1)
    overflow = (sums >= LIMIT) | (sums < -LIMIT)
    if not integer:
        overflow |= np.abs(terms) >= LIMIT
    culprit = np.take_along_axis(terms, overflow.argmax(axis=-1, keepdims=True), axis=-1)
    return np.where(np.logical_or.accumulate(overflow, axis=-1), np.copysign(np.inf, culprit), sums)


def readout(sums: ArrayLike, scale: ArrayLike, shift: ArrayLike) -> Bits:
    """`fp16(sums * scale * 2^-shift)`, for FP16 bits `scale`. A zero scale beats infinity."""
    factor = operand(scale) * 0.5 ** np.asarray(shift, dtype=np.float64)
    return round_fp16(np.where(factor == 0, 0.0, sums) * factor)


def dot(activations: ArrayLike, weights: ArrayLike, bias: ArrayLike = 0) -> Bits:
    """One lane's FP16 result for bit patterns along the last axis, at a scale of 1."""
    terms = np.atleast_1d(products(operand(activations), operand(weights)))
    first = np.broadcast_to(products(operand(bias), 1.0), terms.shape[:-1])
    sums = running_sums(np.concatenate([first[..., None], terms], axis=-1))
    return round_fp16(sums[..., -1] * 0.5**FRACTION_BITS)


def accumulate(first_terms: Values, weights: Values, patches: Values, *, integer: bool) -> Values:
    """The final accumulators `[batch, channel, pixel]` of many lanes.

    `first_terms` is `[batch, channel, term]`, already aligned. `weights` is
    `[batch, channel, step]` and `patches` is `[batch, step, pixel]`, steps in stream order.
    """
    sums: Values = weights @ patches if integer else _unordered_sums(weights, patches)
    sums += first_terms.sum(axis=-1, keepdims=True)

    # Order matters only to saturation, which the sum of magnitudes rules out for most outputs.
    steps = weights.shape[-1]
    bound = np.abs(weights) @ np.abs(patches) * (1.0 if integer else 2.0**FRACTION_BITS)
    bound += np.abs(first_terms).sum(axis=-1, keepdims=True) + steps
    at_risk = np.argwhere(bound >= LIMIT)
    count = max(1, _BLOCK // steps)
    for start in range(0, len(at_risk), count):
        batch, channel, pixel = at_risk[start : start + count].T
        pair = patches[batch, :, pixel], weights[batch, channel]
        terms = np.multiply(*pair) if integer else products(*pair)
        terms = np.concatenate([first_terms[batch, channel], terms], axis=-1)
        sums[batch, channel, pixel] = running_sums(terms, integer=integer)[:, -1]
    return sums


def _unordered_sums(weights: Values, patches: Values) -> Values:
    """The sums of `products`, as if nothing saturated."""
    by_step = weights.transpose(0, 2, 1)
    if weights.shape[1] > patches.shape[2]:  # numpy is fastest with the longer axis innermost
        return _outer_sums(patches, np.ascontiguousarray(by_step)).transpose(0, 2, 1)
    return _outer_sums(by_step, patches)


def _outer_sums(left: Values, right: Values) -> Values:
    """`[batch, step, m]` and `[batch, step, n]` to `[batch, m, n]`, a block at a time."""
    batches, steps, rows = left.shape
    columns = right.shape[2]
    least_exponent = (DROP_BELOW - exponent(left))[..., None]
    right_exponent = exponent(right)[:, :, None]
    scaled = (left * _UNITS_NUDGED)[..., None]
    right = right[:, :, None]

    step_count = min(steps, max(1, _BLOCK // columns))
    row_count = min(rows, max(1, _BLOCK // (columns * step_count)))
    batch_count = max(1, _BLOCK // (columns * step_count * row_count))
    sums = np.zeros((batches, rows, columns))
    for b in _slices(batches, batch_count):
        for k in _slices(steps, step_count):
            for m in _slices(rows, row_count):
                block: Array = scaled[b, k, m] * right[b, k]
                np.rint(block, out=block)
                block *= right_exponent[b, k] >= least_exponent[b, k, m]
                sums[b, m] += block.sum(axis=1)
    return sums


def _slices(length: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, length, size)]


def count_dropped(weights: Values, patches: Values) -> int:
    """How many products of two non-zero operands are dropped; shapes as in `accumulate`."""
    weight_exponents, patch_exponents = exponent(weights), exponent(patches)
    live_weights, live_patches = weights != 0, patches != 0
    dropped = 0
    for power in np.unique(weight_exponents[live_weights]):
        with_power = (live_weights & (weight_exponents == power)).sum(axis=1)
        too_small = (live_patches & (patch_exponents < DROP_BELOW - power)).sum(axis=2)
        dropped += int((with_power * too_small).sum())
    return dropped
