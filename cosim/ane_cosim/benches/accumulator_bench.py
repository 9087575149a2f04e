"""The saturating accumulator, and the readout that scales and rounds its sums."""

from itertools import product

import numpy as np
import pytest

from ane_cosim.benches import designs
from ane_cosim.benches.plugin import SimulatorPool, Tally
from ane_cosim.benches.settings import Settings
from ane_cosim.benches.vectors import VectorPlayer
from ane_cosim.tb import Expected, Terms, decode, random_convolution, wires
from ane_cosim.tb.accumulator import accumulator_work, plain_sums
from ane_cosim.tb.lane import running_sums
from ane_golden import mac
from ane_golden.regmap.modes import FP16_ONE, MAX_CHUNK_CHANNELS
from ane_hdl.finish import readout


def _check(
    pool: SimulatorPool, rng: np.random.Generator, tally: Tally, terms: Terms, expected: Expected
) -> None:
    cycles = terms.cycles(rng.random(len(terms)) < 0.1, rng)
    sums = VectorPlayer(pool, designs.ACCUMULATOR).play(cycles, 1)["sum"]
    expected.require(wires.totals(sums[np.flatnonzero(cycles["valid"]) + 1]))
    tally.add(vectors=len(terms), cycles=len(sums))


@pytest.mark.parametrize("data", ["ordinary", "saturating", "infinities", "int8"])
def test_accumulator(
    data: str, pool: SimulatorPool, settings: Settings, rng: np.random.Generator, tally: Tally
) -> None:
    case = decode(*random_convolution(rng, data, pixels=4 * settings.effort))
    for terms, positions in accumulator_work(case, MAX_CHUNK_CHANNELS):
        _check(pool, rng, tally, terms, running_sums(case, positions))


def test_accumulator_limits(pool: SimulatorPool, rng: np.random.Generator, tally: Tally) -> None:
    """Every three terms from those that land on, or one unit from, an end of the range."""
    edges = [sign * size for sign in (1, -1) for size in (0, 1, 2**30, 2**31 - 1, 2**31)]
    _check(pool, rng, tally, *plain_sums(np.array(list(product(edges, repeat=3)), float)))


@pytest.mark.parametrize("data", ["ordinary", "dropped", "ties", "saturating", "int8"])
def test_readout(
    data: str, pool: SimulatorPool, settings: Settings, rng: np.random.Generator, tally: Tally
) -> None:
    case = decode(*random_convolution(rng, data, pixels=2 * settings.effort))
    totals = case.total.ravel()
    plain = rng.random(totals.size) < 0.5
    scale = np.where(plain, FP16_ONE, rng.integers(0, 1 << 16, totals.size))
    scale[rng.random(totals.size) < 0.01] = 0
    shift = np.where(rng.random(totals.size) < 0.5, 0, rng.integers(0, 32, totals.size))
    shift += 0 if case.task.integer_mode else mac.FRACTION_BITS
    inputs = {"sum": wires.sums(totals), "scale": scale, "exponent": -shift}
    inputs["valid"] = np.ones(totals.size, int)
    outputs = VectorPlayer(pool, designs.READOUT).play(inputs, readout.LATENCY)
    expected = Expected(
        mac.readout(totals, scale, shift),
        lambda at: f"{totals[at]} x {wires.show_half(scale[at])} >> {shift[at]}",
        wires.show_half,
    )
    expected.require(outputs["y"][outputs["y_valid"] == 1])
    tally.add(vectors=totals.size, cycles=len(outputs["y"]))
