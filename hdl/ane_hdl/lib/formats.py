"""The number formats that travel between units."""

from typing import Any

from amaranth.hdl import Cat, Const, Mux, Value, signed
from amaranth.lib import data

from ane_hdl.lib.pipeline import changed, pack

Half = data.StructLayout({"fraction": 10, "exponent": 5, "negative": 1})
"""An FP16 bit pattern."""
HALF_BIAS = 15
HALF_PRECISION = Half["fraction"].width + 1

Operand = data.StructLayout({"mantissa": HALF_PRECISION, "exponent": 5, "negative": 1})
"""±mantissa * 2^(exponent - OPERAND_BIAS). The mantissa need not be normalised."""
OPERAND_BIAS = HALF_BIAS + Half["fraction"].width
SUBNORMAL_EXPONENT = 1 - OPERAND_BIAS

Factor = data.StructLayout({"mantissa": HALF_PRECISION, "exponent": signed(9), "negative": 1})
"""±mantissa * 2^exponent: a planar constant, which may have FP32's range."""

Single = data.StructLayout({"fraction": 23, "exponent": 8, "negative": 1})
"""An FP32 bit pattern."""
SINGLE_BIAS = 127

Encoding = data.StructLayout({"wide": 1, "signed": 1, "zero_point": 8, "relu": 1})
"""How a tensor's elements stand for numbers."""

Byte = data.StructLayout({"magnitude": 8, "negative": 1})
"""An 8-bit weight of either signedness."""

SUM_BITS = 32
SUM_POINT = 16
Sum = data.StructLayout({"value": signed(SUM_BITS), "saturated": 1, "negative": 1})
"""An accumulator. Once `saturated` it is infinity with the sign `negative`, whatever `value` is."""

Term = data.StructLayout({"magnitude": SUM_BITS - 1, "round_up": 1, "negative": 1, "overflow": 1})
"""A product in accumulator steps: ±(magnitude + round_up), or too large to hold."""

STEP_EXPONENT = 2 * OPERAND_BIAS - SUM_POINT
"""Where two operands' exponents add up to this, their mantissas multiply to accumulator steps."""
INTEGER_EXPONENT = STEP_EXPONENT // 2
"""The exponent of both operands in 8-bit work."""


def to_operand(bits: Any) -> Any:
    """Read FP16 as the engine does: exponent 31 is ordinary, and a NaN gains its top bit."""
    half = Half(Value.cast(bits))
    normal = half.exponent != 0
    nan = half.exponent.all() & half.fraction.any()
    mantissa = Cat(half.fraction[:9], half.fraction[9] | nan, normal)
    return pack(
        Operand, mantissa=mantissa, exponent=half.exponent | ~normal, negative=half.negative
    )


def to_factor(operand: Any) -> Any:
    exponent = operand.exponent - OPERAND_BIAS
    return pack(Factor, mantissa=operand.mantissa, exponent=exponent, negative=operand.negative)


def single_to_factor(bits: Value) -> Any:
    """The leading bits of an FP32 number. Exponent 255 is ordinary."""
    single = Single(bits)
    normal, kept = single.exponent.any(), Half["fraction"].width
    return pack(
        Factor,
        mantissa=Cat(single.fraction[-kept:], normal),
        exponent=(single.exponent | ~normal) - SINGLE_BIAS - kept,
        negative=single.negative,
    )


def to_element(half: Value, byte: Value, encoding: Any) -> Value:
    """A tensor's element, after any ReLU.

    An integer travels as sign and magnitude, which sorts and decodes like an FP16 subnormal.
    """
    flip = encoding.signed.shift_left(7)
    whole = (byte ^ flip) - (encoding.zero_point ^ flip)
    value = Mux(encoding.wide, half, Cat(abs(whole)[:8], Const(0, 7), whole < 0))
    return rectified(value, encoding.relu)


def rectified(element: Value, relu: Value) -> Value:
    return Mux(relu & Half(element).negative, 0, element)


def element_operand(element: Value, wide: Value) -> Any:
    """What `to_element` gave, as an operand. An integer's mantissa counts ones."""
    operand = to_operand(element)
    integer = ~wide & (Half(element).exponent == 0)
    return changed(operand, exponent=Mux(integer, OPERAND_BIAS, operand.exponent))


def with_sign(magnitude: Value, negative: Value) -> Value:
    return Mux(negative, -magnitude, magnitude)


def to_fixed(operand: Any) -> Value:
    """An operand's exact value, in steps of 2^SUBNORMAL_EXPONENT."""
    return with_sign((operand.mantissa << operand.exponent)[1:], operand.negative)
