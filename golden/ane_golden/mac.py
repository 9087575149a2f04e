"""The MAC lane: products, the accumulator and its readout.

Sums are whole numbers of steps in float64, which holds them exactly. A step is 2^-fraction_bits on
the FP16 path, and 1 on the integer path. A sum that sticks at infinity is an infinity.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ane_golden.defaults import CHIP
from ane_golden.fp16 import (
    MAGNITUDE,
    MIN_EXPONENT,
    Array,
    Bits,
    Values,
    exponent,
    operand,
    round_fp16,
    round_whole,
)
from ane_golden.regmap.modes import FP16_INFINITY
from ane_golden.regmap.numerics import Numerics


def limit(numerics: Numerics = CHIP) -> float:
    """A sum lies from minus this many steps to one less than it."""
    return 2.0 ** (numerics.accumulator_bits - 1)


def drop_below(numerics: Numerics = CHIP) -> int:
    """A product whose operands' exponents add up to less than this is dropped."""
    return -numerics.fraction_bits if numerics.drop_tiny else _BELOW_EVERY_PRODUCT


_BELOW_EVERY_PRODUCT = -64
FRACTION_BITS, LIMIT, DROP_BELOW = CHIP.fraction_bits, limit(), drop_below()
"""The chip's."""

# A product has 22 significant bits. Made larger by one part in 2^41 it is never a tie, so `rint`
# rounds it as ties-away would, in one pass.
_NUDGE = 1 + 2.0**-41
# FP16's fields, moved to their places in an FP32, read this many times too small.
_FP16_AS_FP32 = 2.0 ** (127 - 15)
_SIGN_AND_FP16_FIELDS = MAGNITUDE << 13 | -(1 << 31)
_BLOCK = 1 << 15
"""Products in flight at once, sized for a CPU's L2 cache."""


def products(activations: ArrayLike, weights: ArrayLike, numerics: Numerics = CHIP) -> Values:
    """Operand values multiplied and aligned to the accumulator, in steps."""
    exact = np.asarray(activations, np.float64) * np.asarray(weights) * 2.0**numerics.fraction_bits
    dropped = exponent(activations) + exponent(weights) < drop_below(numerics)
    return np.where(dropped, 0.0, round_whole(exact, numerics.rounding))


def running_overflows(
    terms: ArrayLike, *, integer: bool = False, numerics: Numerics = CHIP
) -> NDArray[np.bool_]:
    """Whether the accumulator has overflowed, after each term along the last axis."""
    terms, end = np.asarray(terms, dtype=np.float64), limit(numerics)
    sums = np.cumsum(terms, axis=-1)
    overflow = (sums >= end) | (sums < -end)
    if numerics.overflow == "infinity" and not integer:
        overflow |= np.abs(terms) >= end
    return np.logical_or.accumulate(overflow, axis=-1)


def running_sums(terms: ArrayLike, *, integer: bool = False, numerics: Numerics = CHIP) -> Values:
    """The accumulator after each term along the last axis."""
    terms, end = np.asarray(terms, dtype=np.float64), limit(numerics)
    if numerics.overflow == "clamp":
        return _clamped_sums(terms, end)
    if numerics.overflow == "wrap":
        sums = np.cumsum(np.fmod(terms, 2 * end).astype(np.int64), axis=-1)
        return np.asarray((sums + int(end)) % int(2 * end) - end)
    overflow = running_overflows(terms, integer=integer, numerics=numerics)
    culprit = np.take_along_axis(terms, overflow.argmax(axis=-1, keepdims=True), axis=-1)
    return np.where(overflow, np.copysign(np.inf, culprit), np.cumsum(terms, axis=-1))


def _clamped_sums(terms: Values, end: float) -> Values:
    """Any run of terms takes a sum `x` to `clip(x + rise, low, high)`. Runs double in length."""
    rise = terms.clip(-2 * end, 2 * end)
    low, high = np.full_like(rise, -end), np.full_like(rise, end - 1)
    for power in range((terms.shape[-1] - 1).bit_length()):
        early, late = np.s_[..., : -(1 << power)], np.s_[..., 1 << power :]
        low[late], high[late] = [
            (bound[early] + rise[late]).clip(low[late], high[late]) for bound in (low, high)
        ]
        rise[late] = (rise[early] + rise[late]).clip(-2 * end, 2 * end)
    return rise.clip(low, high)


def readout(sums: ArrayLike, scale: ArrayLike, shift: ArrayLike, numerics: Numerics = CHIP) -> Bits:
    """`fp16(sums * scale * 2^-shift)`, for FP16 bits `scale`. A zero scale beats infinity."""
    factor = operand(scale) * 0.5 ** np.asarray(shift, dtype=np.float64)
    return round_fp16(np.where(factor == 0, 0.0, sums) * factor, numerics.rounding)


def accumulate(
    first_terms: Values,
    weights: Values,
    patches: Values,
    *,
    integer: bool,
    numerics: Numerics = CHIP,
) -> tuple[Values, int]:
    """The final accumulators `[batch, channel, pixel]` of many lanes, and how many overflowed.

    `first_terms` is `[batch, channel, term]`, already aligned. `weights` is
    `[batch, channel, step]` and `patches` is `[batch, step, pixel]`, steps in stream order.
    """
    sums: Values = weights @ patches if integer else _unordered_sums(weights, patches, numerics)
    sums += first_terms.sum(axis=-1, keepdims=True)

    # Order matters only to overflow, which the sum of magnitudes rules out for most outputs.
    steps = weights.shape[-1]
    bound = np.abs(weights) @ np.abs(patches) * (1.0 if integer else 2.0**numerics.fraction_bits)
    bound += np.abs(first_terms).sum(axis=-1, keepdims=True) + steps
    at_risk, overflowed = np.argwhere(bound >= limit(numerics)), 0
    for part in _slices(len(at_risk), max(1, _BLOCK // steps)):
        batch, channel, pixel = at_risk[part].T
        pair = patches[batch, :, pixel], weights[batch, channel]
        terms = np.multiply(*pair) if integer else products(*pair, numerics)
        terms = np.concatenate([first_terms[batch, channel], terms], axis=-1)
        over = running_overflows(terms, integer=integer, numerics=numerics)[:, -1]
        totals = terms.sum(axis=-1)
        totals[over] = running_sums(terms[over], integer=integer, numerics=numerics)[:, -1]
        sums[batch, channel, pixel] = totals
        overflowed += int(over.sum())
    return sums, overflowed


def accumulate_one_pixel(
    first_terms: Values, weights: Bits, patch: Values, numerics: Numerics = CHIP
) -> Values | None:
    """As `accumulate`, straight from the FP16 bits `[step, channel]`, each of which is used once.

    Returns None unless it is plain that nothing overflows.
    """
    needed = drop_below(numerics) - exponent(patch).astype(np.int16)
    least = np.where(needed > MIN_EXPONENT, needed.clip(max=16) + 15 << 10, 0).astype(np.uint16)
    scale, whole = _rounding(numerics)
    scaled = patch * (scale * _FP16_AS_FP32)
    sums, bound = first_terms.sum(axis=-1), np.abs(first_terms).sum(axis=-1).max() + len(patch)
    for k in _slices(len(patch), max(1, _BLOCK // weights.shape[1])):
        magnitudes = weights[k] & MAGNITUDE
        if (largest := magnitudes.max(axis=1)).max() >= FP16_INFINITY:
            return None
        bound += operand(largest) @ np.abs(patch[k]) * scale
        kept = (weights[k] * (magnitudes >= least[k, None])).view(np.int16).astype(np.int32)
        kept <<= 13
        kept &= _SIGN_AND_FP16_FIELDS
        block = kept.view(np.float32) * scaled[k, None]
        sums += whole(block, out=block).sum(axis=0)
    return sums if bound < limit(numerics) else None


def _rounding(numerics: Numerics) -> tuple[float, np.ufunc]:
    """What to multiply a product by, and how to make it whole."""
    nudge = _NUDGE if numerics.rounding == "ties_away" else 1.0
    whole = np.trunc if numerics.rounding == "truncate" else np.rint
    return 2.0**numerics.fraction_bits * nudge, whole


def _unordered_sums(weights: Values, patches: Values, numerics: Numerics) -> Values:
    """The sums of `products`, as if nothing overflowed."""
    by_step = weights.transpose(0, 2, 1)
    if weights.shape[1] > patches.shape[2]:  # numpy is fastest with the longer axis innermost
        return _outer_sums(patches, np.ascontiguousarray(by_step), numerics).transpose(0, 2, 1)
    return _outer_sums(by_step, patches, numerics)


def _outer_sums(left: Values, right: Values, numerics: Numerics) -> Values:
    """`[batch, step, m]` and `[batch, step, n]` to `[batch, m, n]`, a block at a time."""
    batches, steps, rows = left.shape
    columns = right.shape[2]
    least_exponent = (drop_below(numerics) - exponent(left))[..., None]
    right_exponent = exponent(right)[:, :, None]
    scale, whole = _rounding(numerics)
    scaled = (left * scale)[..., None]
    right = right[:, :, None]

    step_count = min(steps, max(1, _BLOCK // columns))
    row_count = min(rows, max(1, _BLOCK // (columns * step_count)))
    batch_count = max(1, _BLOCK // (columns * step_count * row_count))
    sums = np.zeros((batches, rows, columns))
    for b in _slices(batches, batch_count):
        for k in _slices(steps, step_count):
            for m in _slices(rows, row_count):
                block: Array = scaled[b, k, m] * right[b, k]
                whole(block, out=block)
                block *= right_exponent[b, k] >= least_exponent[b, k, m]
                sums[b, m] += block.sum(axis=1)
    return sums


def _slices(length: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, length, size)]


def count_dropped(weights: Values, patches: Values, numerics: Numerics = CHIP) -> int:
    """How many products of two non-zero operands are dropped; shapes as in `accumulate`."""
    weight_exponents, patch_exponents = exponent(weights), exponent(patches)
    live_weights, live_patches = weights != 0, patches != 0
    dropped = 0
    for power in np.unique(weight_exponents[live_weights]):
        with_power = (live_weights & (weight_exponents == power)).sum(axis=1)
        too_small = (live_patches & (patch_exponents < drop_below(numerics) - power)).sum(axis=2)
        dropped += int((with_power * too_small).sum())
    return dropped
