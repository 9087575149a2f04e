"""The number formats that travel between units."""

from typing import Any

from amaranth.hdl import Cat, Mux, Value, signed
from amaranth.lib import data

Half = data.StructLayout({"fraction": 10, "exponent": 5, "negative": 1})
"""An FP16 bit pattern."""

Operand = data.StructLayout({"mantissa": 11, "exponent": 5, "negative": 1})
"""±mantissa * 2^(exponent - OPERAND_BIAS). The mantissa need not be normalised."""
OPERAND_BIAS = 25
SUBNORMAL_EXPONENT = -24

Byte = data.StructLayout({"magnitude": 8, "negative": 1})
"""An 8-bit weight of either signedness."""

INTEGER_EXPONENT = 17
"""Two operands with this exponent multiply to a whole number of accumulator steps."""

Term = data.StructLayout({"magnitude": 31, "round_up": 1, "negative": 1, "overflow": 1})
"""A product in accumulator steps: ±(magnitude + round_up), or too large to hold."""

Sum = data.StructLayout({"value": signed(32), "saturated": 1, "negative": 1})
"""An accumulator. Once `saturated` it is infinity with the sign `negative`, whatever `value` is."""
SUM_POINT = 16


def to_operand(bits: Any) -> Any:
    """Read FP16 as the engine does: exponent 31 is ordinary, and a NaN gains its top bit."""
    half = Half(Value.cast(bits))
    normal = half.exponent != 0
    nan = half.exponent.all() & half.fraction.any()
    mantissa = Cat(half.fraction[:9], half.fraction[9] | nan, normal)
    return Operand(Cat(mantissa, half.exponent | ~normal, half.negative))


def with_sign(magnitude: Value, negative: Value) -> Value:
    return Mux(negative, -magnitude, magnitude)


def to_fixed(operand: Any) -> Value:
    """An operand's exact value, in steps of 2^SUBNORMAL_EXPONENT."""
    return with_sign((operand.mantissa << operand.exponent)[1:], operand.negative)
