"""Golden values as the bits on the units' ports, and back."""

from collections.abc import Callable, Sequence

import numpy as np
from amaranth.lib import data
from numpy.typing import ArrayLike, NDArray

from ane_golden import MismatchError, fp16
from ane_golden.fp16 import Array
from ane_hdl.lib.formats import INTEGER_EXPONENT, OPERAND_BIAS, SUM_POINT, Operand, Sum

Words = NDArray[np.int64]
_FRACTION_BITS = 10


def pack(layout: data.Layout, **fields: ArrayLike) -> Words:
    """The bits of `layout`, of at most 63, for each element of `fields`; other fields are zero."""
    words: Words = np.zeros((), np.int64)
    for name, values in fields.items():
        field = layout[name]
        bits = np.asarray(values).astype(np.int64) & (1 << field.width) - 1
        words = words | bits << field.offset
    return words


def unpack(layout: data.Layout, words: Words, name: str) -> Words:
    field = layout[name]
    values: Words = words >> field.offset & (1 << field.width) - 1
    if getattr(field.shape, "signed", False):
        values = values - (values >> field.width - 1 << field.width)
    return values


def operands(values: Array, *, integer: bool) -> Words:
    if integer:
        return pack(Operand, mantissa=abs(values), exponent=INTEGER_EXPONENT, negative=values < 0)
    power = fp16.exponent(values).astype(np.int64) - _FRACTION_BITS
    mantissa = abs(values) * 0.5**power
    return pack(Operand, mantissa=mantissa, exponent=power + OPERAND_BIAS, negative=values < 0)


def sums(totals: Array) -> Words:
    saturated = np.isinf(totals)
    value = np.where(saturated, 0, totals)
    return pack(Sum, value=value, saturated=saturated, negative=saturated & (totals < 0))


def totals(words: Words) -> Array:
    """Accumulators as the golden model holds them: whole numbers, or infinity if saturated."""
    infinity = np.where(unpack(Sum, words, "negative"), -np.inf, np.inf)
    return np.where(unpack(Sum, words, "saturated"), infinity, unpack(Sum, words, "value"))


def show_half(bits: int) -> str:
    return f"0x{bits:04x} ({np.uint16(bits).view(np.float16).item()!r})"


def show_total(total: float, *, integer: bool) -> str:
    if np.isinf(total):
        return f"saturated ({total})"
    return f"0x{int(total) & 0xFFFF_FFFF:08x} ({int(total) if integer else total / 2**SUM_POINT})"


def require_equal(
    hardware: Array,
    golden: Array,
    axes: Sequence[str],
    show: Callable[..., str],
    context: Callable[[tuple[int, ...]], str] = lambda _: "",
    source: str = "golden",
) -> None:
    """Fail with the first element that differs, named by `axes`. `golden` is from `source`."""
    if hardware.shape != golden.shape:
        raise MismatchError(f"the hardware gave {hardware.shape} results, not {golden.shape}")
    wrong = np.argwhere(hardware != golden)
    if len(wrong):
        at = tuple(wrong[0].tolist())
        place = ", ".join(f"{axis} {index}" for axis, index in zip(axes, at, strict=True))
        raise MismatchError(
            f"{place}{context(at)}: hardware {show(hardware[at].item())}, "
            f"{source} {show(golden[at].item())}; {len(wrong)} of {golden.size} differ"
        )
