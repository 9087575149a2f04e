"""Puts the leading one of each wide intermediate in every position that a result can show.

Random FP16 data reaches few of the 122 positions of a reduction's total.
"""

from enum import Enum
from itertools import product

import numpy as np
import pytest
from numpy.typing import ArrayLike

from ane_cosim.benches.engine import EngineBench
from ane_golden import FinalFunction, PlanarOp
from ane_golden.fp16 import Array
from ane_golden.regmap.modes import (
    FINAL_INTEGER_BITS,
    SUM_FRACTION_BITS,
    SUM_PRECISION,
    TERM_INTEGER_BITS,
)

_FP16_BINADES = np.arange(-24, 16)
_MOST_DOUBLINGS = 13
"""Of the largest term, in one row."""
_SHOWN_AT_ONCE = 24
"""Binades that fit among FP16's normal numbers, with room to spare."""


def _name(member: Enum) -> str:
    return member.name.lower()


def _in_binades(binades: ArrayLike, rng: np.random.Generator) -> Array:
    return np.ldexp(rng.uniform(1, 1.4, np.shape(binades)), np.asarray(binades, int))


@pytest.mark.parametrize("op", [PlanarOp.ADD, PlanarOp.MULTIPLY, PlanarOp.SQUARED_SUM], ids=_name)
def test_every_pair_of_binades(op: PlanarOp, engine: EngineBench, rng: np.random.Generator) -> None:
    builder, count = engine.builder(), len(_FP16_BINADES)
    a, b = builder.input("a", (1, count, count)), builder.input("b", (1, count, count))
    for power in (-20, 0, 15):
        y = builder.output(f"y{power}", a.shape)
        builder.elementwise(a, b, y, op=op, scale=1.3 * 2.0**power)
    # A reduction rounds to more bits. Each plane is one pixel.
    left, right = (builder.input(name, (count, count, 1, 1)) for name in "cd")
    for power in (-20, 0, 20, 40) if builder.features.reducer else ():
        y = builder.output(f"total{power}", left.shape)
        builder.reduce(left, right, y, op=op, scale=1.3, final_scale=2.0**power)
    rows, columns = (_in_binades(each, rng) for each in np.meshgrid(_FP16_BINADES, _FP16_BINADES))
    planes = [rows, columns * rng.choice([-1, 1], columns.shape)]
    engine.run(builder.program(), [*planes, *(each.reshape(left.shape) for each in planes)])


@pytest.mark.parametrize("low", range(-SUM_FRACTION_BITS, TERM_INTEGER_BITS, _SHOWN_AT_ONCE))
def test_a_term_in_every_binade(low: int, engine: EngineBench, rng: np.random.Generator) -> None:
    """One pixel a plane. The final scale brings the term back into FP16's range."""
    builder, boost = engine.builder(), 15 * (low > 0)
    binades = np.arange(low, low + _SHOWN_AT_ONCE).repeat(2).reshape(-1, 1, 1) - boost
    binades = np.minimum(binades, 30)
    a, b = builder.input("a", binades.shape), builder.input("b", binades.shape)
    y = builder.output("y", binades.shape)
    builder.reduce(a, b, y, op=PlanarOp.MULTIPLY, scale=2.0**boost, final_scale=2.0 ** (-12 - low))
    half = binades // 2
    engine.run(builder.program(), [_in_binades(half, rng), _in_binades(binades - half, rng)])


@pytest.mark.parametrize("function", FinalFunction, ids=_name)
def test_a_final_value_in_every_binade(
    function: FinalFunction, engine: EngineBench, rng: np.random.Generator
) -> None:
    builder, binades = engine.builder(), np.arange(_SHOWN_AT_ONCE).reshape(-1, 1, 1) - 12
    x = builder.input("x", binades.shape)
    for low in range(-SUM_FRACTION_BITS, FINAL_INTEGER_BITS, _SHOWN_AT_ONCE):
        y = builder.output(f"y{low}", binades.shape)
        builder.reduce(x, None, y, final_scale=2.0 ** (low + 12), final_function=function)
    engine.run(builder.program(), [_in_binades(binades, rng)])


@pytest.mark.parametrize("root", [1, 2], ids=["reciprocal", "rsqrt"])
def test_an_inverse_that_its_last_bit_decides(
    root: int, engine: EngineBench, rng: np.random.Generator
) -> None:
    """Values on both sides of those whose inverse is a tie, in every binade that FP16 can show."""
    ties = (1 + np.arange(1, 2048, 2) / 2048) ** -root
    mantissas, exponents = np.frexp(ties)
    below = np.floor(mantissas * 2**SUM_PRECISION)
    beside = np.ldexp([below, below + 1], exponents - SUM_PRECISION)
    telling = beside[1, below % 2 == 0]  # losing the last bit takes one across its tie
    builder, binades = engine.builder(), np.arange(_SHOWN_AT_ONCE).reshape(-1, 1, 1) - 12
    x = builder.input("x", binades.shape)
    scales = [1, *(rng.choice(each) for each in beside), *rng.choice(telling, 3)]
    powers = [root * power for power in (-10, -4, 4, 10)]
    y = builder.output("y", (len(scales) * len(powers), *binades.shape))
    function = FinalFunction.RSQRT if root == 2 else FinalFunction.RECIPROCAL
    for index, (scale, power) in enumerate(product(scales, powers)):
        result = y.slice(0, index, index + 1)
        builder.reduce(x, None, result, final_scale=scale * 2.0**power, final_function=function)
    engine.run(builder.program(), [2.0**binades])


def test_the_last_bit_of_a_total_in_every_binade(engine: EngineBench) -> None:
    """Epsilon cancels the leading bit, which leaves the last of those that are kept."""
    builder, largest = engine.builder(), TERM_INTEGER_BITS - 1
    for leading in range(SUM_PRECISION - 1 - SUM_FRACTION_BITS, largest + _MOST_DOUBLINGS + 1):
        copies, boost = 1 << max(leading - largest, 0), 15 * (leading > 0)
        binades = np.array([min(leading, largest)] * copies + [leading + 1 - SUM_PRECISION]) - boost
        a, b = (builder.constant(2.0**each) for each in (binades // 2, binades - binades // 2))
        builder.reduce(
            a,
            b,
            builder.scratch((1,)),
            op=PlanarOp.MULTIPLY,
            scale=2.0**boost,
            final_scale=2.0 ** (15 - leading),
            epsilon=-32768,
        )
    engine.run(builder.program(), [])


@pytest.mark.parametrize("doublings", [range(9), range(9, 18)], ids=["few", "many"])
def test_totals_past_the_largest_term(doublings: range, engine: EngineBench) -> None:
    builder = engine.builder()
    x = builder.input("x", (1, 256, 640))
    for power in doublings:
        rows, columns = 1 << power // 2, 5 * (1 << (power + 1) // 2) // 4
        plane = x.slice(2, 0, rows).slice(3, 0, columns)
        builder.reduce(
            plane,
            None,
            builder.output(f"y{power}", (1, 1, 1)),
            op=PlanarOp.SQUARED_SUM,
            scale=2.0**15,
            final_scale=2.0 ** -(TERM_INTEGER_BITS + power),
        )
    engine.run(builder.program(), [np.full(x.shape, 60000)])


def test_the_last_bit_of_a_huge_total(engine: EngineBench) -> None:
    """2^18 terms of 2^39, and two of 2^33. Epsilon cancels all but those two."""
    values = np.full((1, 512, 513), 2.0**12)
    values[..., -1] = 0
    values[0, :2, -1] = 2.0**9
    builder = engine.builder()
    builder.reduce(
        builder.input("x", values.shape),
        None,
        builder.output("y", (1, 1, 1)),
        op=PlanarOp.SQUARED_SUM,
        scale=2.0**15,
        final_scale=2.0 ** (15 - 57),
        epsilon=-32768,
    )
    engine.run(builder.program(), [values])
