"""Pipeline stages that round a magnitude and an exponent. Ties go away from zero."""

from typing import Any

from amaranth.hdl import Cat, Mux, Value, signed

from ane_golden.regmap.modes import FP16_INFINITY
from ane_hdl.lib.formats import HALF_PRECISION, SUBNORMAL_EXPONENT
from ane_hdl.lib.pipeline import Pipeline, clamp, larger

Exponent = signed(10)


def bit_length(value: Value, low: int = 0, *, nonzero: bool = False) -> Any:
    """As `int.bit_length`, plus `low`, by binary search. `nonzero` spares the test for zero."""
    if len(value) == 1:
        return low + 1 if nonzero else Mux(value, low + 1, low)
    half = len(value) // 2
    upper, lower = value[half:], value[:half]
    return Mux(
        upper.any(),
        bit_length(upper, low + half, nonzero=True),
        bit_length(lower, low, nonzero=nonzero),
    )


def round_to_half(p: Pipeline) -> Any:
    """FP16 of `p.negative`, `p.magnitude` and `p.exponent`, in three stages. Zero is +0."""
    lowest_end = SUBNORMAL_EXPONENT + HALF_PRECISION - p.exponent
    p.stage(length=bit_length(p.magnitude), lowest_end=lowest_end)

    # The result's last bit is HALF_PRECISION below the leading one, or the subnormal step.
    end = p.wire("end", larger(p.length, p.lowest_end), 10)
    p.stage(
        kept=((p.magnitude << HALF_PRECISION + 1) >> end)[: HALF_PRECISION + 1],
        field=Mux(p.length == 0, 0, end - p.lowest_end)[:9],
    )

    # The hidden bit, and any carry out of the rounding, land in the exponent field.
    code = p.wire("code", (p.field << 10) + p.kept[1:] + p.kept[0])
    finite = Mux(code >= FP16_INFINITY, FP16_INFINITY, code)[:15]
    p.stage(half=Cat(finite, p.negative & p.kept.any()))
    return p.half


def truncate_to_fixed(p: Pipeline, *, fraction_bits: int, integer_bits: int) -> Any:
    """`p.magnitude` * 2^`p.exponent` in fixed point, clamped to fit, in three stages."""
    width = fraction_bits + integer_bits
    span = width + len(p.magnitude)
    p.stage(drop=clamp(integer_bits - p.exponent, 0, span)[: span.bit_length()])
    p.stage(shifted=(p.magnitude.shift_left(width) >> p.drop))
    p.stage(fixed=p.shifted[:width] | p.shifted[width:].any().replicate(width))
    return p.fixed
