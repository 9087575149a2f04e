"""Users' numbers, converted to what registers and blocks hold. No loss goes unmentioned."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ane_golden.errors import InputError
from ane_golden.fp16 import Array
from ane_golden.inputs import InputWarning
from ane_golden.regmap.modes import FP32_CONSTANT_SPARE_BITS

_FP16, _FP32 = np.dtype("<f2"), np.dtype("<f4")
_SCALE_TOLERANCE = 0.01
"""A scale that rounding changes by more than this has underflowed."""


def stored_as(values: ArrayLike, dtype: np.dtype[Any], what: str) -> Array:
    """Convert numbers, refusing any that the type cannot hold. Arrays of it keep their bits."""
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{what} must be numbers, not {array.dtype}")
    if array.dtype == dtype:
        return array
    if count := np.count_nonzero(np.isnan(array)):
        raise InputError(f"{what}: {count} NaN(s); the engine would read each as a large number")
    with np.errstate(over="ignore", invalid="ignore"):
        converted = array.astype(dtype)
    lost = np.isinf(converted) & np.isfinite(array) if dtype.kind == "f" else converted != array
    if lost.any():
        raise InputError(f"{what}: {array[lost].flat[0]} does not fit in {dtype}; rescale it")
    return converted


def warn_of_nans(values: Array | None, what: str) -> None:
    """For FP16 arrays, whose bit patterns may be meant."""
    if values is not None and (count := np.count_nonzero(np.isnan(values))):
        message = f"{what}: {count} NaN(s); the engine reads each as a large number"
        warnings.warn(message, InputWarning, 4)


def stored_scale(values: ArrayLike, what: str, dtype: np.dtype[Any] = _FP16) -> Array:
    """As `stored_as`, with a warning for a factor that is too small to keep its value."""
    wanted, stored = np.asarray(values), stored_as(values, dtype, what)
    with np.errstate(invalid="ignore"):
        lost = np.abs(stored.astype(np.float64) - wanted) > _SCALE_TOLERANCE * np.abs(wanted)
    if lost.any():
        before, after = wanted[lost].flat[0], stored[lost].flat[0]
        remedy = "move a power of two into `shift`, or into the data"
        message = f"{what} {before:g} underflows {dtype}, and becomes {after:g}; {remedy}"
        warnings.warn(message, InputWarning, 5)
    return stored


def half_bits(value: ArrayLike, what: str, *, scale: bool = False) -> int:
    stored = stored_scale(value, what) if scale else stored_as(value, _FP16, what)
    return int(stored.view("<u2"))


def single_bits(value: ArrayLike, what: str) -> int:
    return int(stored_scale(value, what, _FP32).view("<u4"))


def short_single_bits(value: ArrayLike, what: str) -> int:
    """FP32 with the 11 significant bits of FP16, to nearest even, as the M4's constants are."""
    unit = 1 << FP32_CONSTANT_SPARE_BITS
    return round(single_bits(value, what) / unit) * unit
