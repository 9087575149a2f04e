"""What the bits of a signal mean, and how to write them for a person."""

import math
import re
from enum import StrEnum
from functools import cache
from typing import Self

import numpy as np

from ane_golden import Numerics
from ane_golden.defaults import CHIP
from ane_golden.fp16 import operand
from ane_golden.regmap.modes import SUM_FRACTION_BITS, TERM_INTEGER_BITS, Fault, TableWord
from ane_golden.regmap.phase import Phase

OPERAND_BITS = 17
TABLE_FRACTION_BITS = 24
TERM_BITS = SUM_FRACTION_BITS + TERM_INTEGER_BITS + 2
COMBINED_BITS = 23
"""In the product of two mantissas, with its sign."""
_OPERAND_BIAS = 25
_WIDEST_DECIMAL = 1024


class Radix(StrEnum):
    HEX = "hex"
    BIN = "bin"
    UINT = "uint"
    INT = "int"
    FP16 = "fp16"
    Q16 = "q16"
    SUM = "sum"
    OPERAND = "operand"
    BYTE = "byte"
    FRACTION = "fraction"
    TERM = "term"
    SEGMENT = "segment"
    SATURATION = "saturation"
    PHASE = "phase"
    FAULT = "fault"


ELEMENT_BITS = {Radix.FP16: 16, Radix.Q16: 32, Radix.OPERAND: OPERAND_BITS}
"""The width of one element of a packed bus."""

_RADIXES = {
    r"task\.phase": Radix.PHASE,
    r"task\.fault": Radix.FAULT,
    r"reducer\.in\.value\d+": Radix.TERM,
    r".*\.value\d*|gather\.element\d+|pool\.out\.([ab]\d+|gain)": Radix.FP16,
    r"descriptor\.(acc_bias|post_scale)": Radix.FP16,
    r"planar\.in\.([ab]\d+|gain)": Radix.OPERAND,
    r"combiner\.(mantissa|exponent)\d+": Radix.INT,
    r"combiner\.infinite\d+": Radix.SATURATION,
    r"core.*\.(weight|activations?)": Radix.OPERAND,
    r"core.*\.weight2": Radix.BYTE,
    r"core.*\.(product|sum)": Radix.Q16,
    r"core.*\.(product|sum)2": Radix.INT,
    r"core.*\.saturated2?": Radix.SATURATION,
    r"table\.segment\d+": Radix.SEGMENT,
    r"table\.fraction\d+": Radix.FRACTION,
    r".*(addr|address|data|strb|strobes|word|base\d*|offset)|activity\.cores": Radix.HEX,
}
SATURATIONS = ("no", "+inf", "-inf")
_STATE_NAMES = {
    Radix.SATURATION: SATURATIONS,
    Radix.PHASE: tuple(Phase.__members__),
    Radix.FAULT: tuple(Fault.__members__),
}


def radix_of(name: str, numerics: Numerics) -> Radix:
    """For a signal of the engine's own traces. SUM has the point of the trace's numerics."""
    radix = next((r for pattern, r in _RADIXES.items() if re.fullmatch(pattern, name)), Radix.UINT)
    return Radix.SUM if radix is Radix.Q16 and numerics != CHIP else radix


def product_bits(numerics: Numerics) -> int:
    """A sum that clamps or wraps can take a term as large as its whole range."""
    return numerics.accumulator_bits + 2 * (numerics.overflow != "infinity")


class Verbatim(int):
    """A value that is no whole number: bits with X or Z, a real or a string. It counts as 0."""

    text: str
    is_bits: bool

    def __new__(cls, text: str, *, is_bits: bool = True) -> Self:
        value = super().__new__(cls, 0)
        value.text, value.is_bits = text, is_bits
        return value


UNKNOWN = Verbatim("x")


def same(a: int, b: int) -> bool:
    return a == b and getattr(a, "text", None) == getattr(b, "text", None)


def bit_field(value: int, low: int, width: int) -> int:
    if not isinstance(value, Verbatim):
        return value >> low & (1 << width) - 1
    if not value.is_bits:
        return value
    fill = value.text[0] if value.text[0] in "xz" else "0"
    bits = value.text.rjust(low + width, fill)[::-1][low : low + width][::-1]
    return Verbatim(bits) if bits.strip("01") else int(bits, 2)


def signed(bits: int, width: int) -> int:
    return (bits + (1 << width - 1)) % (1 << width) - (1 << width - 1)


def operand_value(bits: int) -> float:
    """A sign, a 5-bit exponent and an 11-bit mantissa. An integer lacks the leading 1."""
    mantissa, exponent = bits & 0x7FF, bits >> 11 & 0x1F
    is_integer = exponent > 1 and mantissa < 0x400
    magnitude = float(mantissa) if is_integer else math.ldexp(mantissa, exponent - _OPERAND_BIAS)
    return -magnitude if bits >> 16 & 1 else magnitude


def element_value(bits: int, *, wide: bool) -> float:
    """What the gather gives: FP16, or for an 8-bit source a sign and a magnitude."""
    if wide or bits & 0x7C00:
        return float(operand(bits))
    return -(bits & 0x3FF) if bits >> 15 else bits


def term_text(units: int) -> str:
    """A reduction's term, or its sum."""
    return f"{math.ldexp(units, -SUM_FRACTION_BITS):.9g}"


def byte_value(bits: int) -> int:
    return -(bits & 0xFF) if bits >> 8 else bits


@cache
def half_text(value: float) -> str:
    """An operand's value: exact if that is short, else the fewest digits that identify it."""
    if not abs(value) < 65520 or len(f"{abs(value):.12g}") <= 7:
        return f"{value + 0.0:.12g}"
    return str(np.float16(value)).removesuffix(".0")


def fp16_text(bits: int) -> str:
    value = float(operand(bits & 0xFFFF))
    return half_text(value) if abs(value) < 65536 else str(np.uint16(bits).view(np.float16))


def steps_text(steps: float, point: int = CHIP.fraction_bits) -> str:
    """A product or a sum in steps of 2^-`point`, with enough decimals to tell any two apart."""
    if math.isinf(steps):
        return f"{steps:+}"
    return f"{steps / 2**point + 0.0:.{point // 3 + 1}f}".rstrip("0").rstrip(".")


def segment_text(word: int) -> str:
    """`table.segment` holds the position in the table of the first word that was read."""
    if word >= TableWord.LONG_SAMPLES:
        return str(word - TableWord.LONG_SAMPLES)
    if TableWord.SAMPLES <= word < TableWord.LEFT_SLOPE:
        return str(word - TableWord.SAMPLES)
    return {
        TableWord.LOW_OUTPUT.value: "low clamp",
        TableWord.HIGH_OUTPUT.value: "high clamp",
        TableWord.LEFT_INTERCEPT.value: "left line",
        TableWord.RIGHT_INTERCEPT.value: "right line",
    }.get(word, "-")


def show(value: int, width: int, radix: Radix, numerics: Numerics = CHIP) -> str:
    """A bus wider than one element of `radix` is written as its elements, the lowest first."""
    size = ELEMENT_BITS.get(radix, width)
    if isinstance(value, Verbatim) and not value.is_bits:
        return value.text
    if width > size:
        return " ".join(
            show(bit_field(value, at, size), size, radix) for at in range(0, width, size)
        )
    if isinstance(value, Verbatim):
        return value.text[0] if len(set(value.text)) == 1 else f"0b{value.text}"
    match radix if width <= _WIDEST_DECIMAL or radix is Radix.BIN else Radix.HEX:
        case Radix.HEX if width > 1:
            return f"{value:#x}"
        case Radix.BIN:
            return f"{value:0{width}b}"
        case Radix.INT:
            return str(signed(value, width))
        case Radix.FP16:
            return fp16_text(value)
        case Radix.Q16:
            return steps_text(signed(value, 32))
        case Radix.SUM:
            return steps_text(signed(value, width), numerics.fraction_bits)
        case Radix.OPERAND:
            return half_text(operand_value(value))
        case Radix.BYTE:
            return str(byte_value(value))
        case Radix.FRACTION:
            return f"{value / 2**TABLE_FRACTION_BITS:.6g}"
        case Radix.TERM:
            return term_text(signed(value, width))
        case Radix.SEGMENT:
            return segment_text(value)
    names = _STATE_NAMES.get(radix, ())
    return names[value] if value < len(names) else str(value)
