"""The saturating accumulator, and the readout that scales and rounds its sums."""

from functools import partial
from itertools import product

import numpy as np
import pytest

from ane_cosim.benches import stimulus, wires
from ane_cosim.benches.plugin import SimulatorPool, Tally
from ane_cosim.benches.settings import Settings
from ane_cosim.benches.vectors import VectorPlayer
from ane_golden import mac
from ane_golden.fp16 import Array
from ane_golden.regmap.modes import FP16_ONE, MAX_CHUNK_CHANNELS
from ane_hdl.finish import readout
from ane_hdl.lib.formats import Term


def _accumulate(pool: SimulatorPool, rng: np.random.Generator, terms: Array, start: Array) -> Array:
    """The hardware's sums for `[pixel, step, slot]` terms, with idle cycles among them."""
    _, step, slot = np.indices(terms.shape)
    overflow = abs(terms) >= mac.LIMIT
    round_up = (terms != 0) & (rng.random(terms.shape) < 0.5)
    magnitude = np.where(overflow, 0, abs(terms) - round_up)
    term = wires.pack(
        Term, magnitude=magnitude, round_up=round_up, negative=terms < 0, overflow=overflow
    )
    # An idle cycle repeats the vector before it, which must then be ignored.
    repeats = 1 + (rng.random(terms.size) < 0.1)
    taken = repeats.cumsum() - repeats
    ports = {"first": step == 0, "slot": slot, "start": start + 0 * step, "term": term}
    inputs = {name: values.ravel().repeat(repeats) for name, values in ports.items()}
    inputs["valid"] = np.isin(np.arange(repeats.sum()), taken)
    player = VectorPlayer(pool, "ane_hdl.core.accumulator:Accumulator", slots=MAX_CHUNK_CHANNELS)
    sums = player.play(int(repeats.sum()) + 1, inputs)["sum"]
    return wires.totals(sums[taken + 1]).reshape(terms.shape)


@pytest.mark.parametrize("data", ["ordinary", "saturating", "infinities", "int8"])
def test_accumulator(
    data: str, pool: SimulatorPool, settings: Settings, rng: np.random.Generator, tally: Tally
) -> None:
    case = stimulus.convolution(rng, data, pixels=4 * settings.effort)
    terms, integer = case.steps.aligned.copy(), case.task.integer_mode
    start = terms[:, :1] * integer
    terms[:, :1] -= start
    totals = _accumulate(pool, rng, terms, start)
    show = partial(wires.show_total, integer=integer)
    wires.require_equal(totals, case.steps.total, ("pixel", "step", "channel"), show)
    tally.add(vectors=totals.size, cycles=totals.size)


def test_accumulator_limits(pool: SimulatorPool, rng: np.random.Generator, tally: Tally) -> None:
    """Every three terms from those that land on, or one unit from, an end of the range."""
    edges = [sign * size for sign in (1, -1) for size in (0, 1, 2**30, 2**31 - 1, 2**31)]
    terms = np.array(list(product(edges, repeat=3)), float)
    totals = _accumulate(pool, rng, terms[..., None], np.zeros(1))[..., 0]
    show = partial(wires.show_total, integer=False)
    golden = mac.running_sums(terms)
    wires.require_equal(totals, golden, ("sum", "step"), show, lambda at: f" of {terms[at[0]]}")
    tally.add(vectors=totals.size, cycles=totals.size)


@pytest.mark.parametrize("data", ["ordinary", "dropped", "ties", "saturating", "int8"])
def test_readout(
    data: str, pool: SimulatorPool, settings: Settings, rng: np.random.Generator, tally: Tally
) -> None:
    case = stimulus.convolution(rng, data, pixels=2 * settings.effort)
    totals = case.steps.total.ravel()
    plain = rng.random(totals.size) < 0.5
    scale = np.where(plain, FP16_ONE, rng.integers(0, 1 << 16, totals.size))
    scale[rng.random(totals.size) < 0.01] = 0
    shift = np.where(rng.random(totals.size) < 0.5, 0, rng.integers(0, 32, totals.size))
    shift += 0 if case.task.integer_mode else mac.FRACTION_BITS
    inputs = {"sum": wires.sums(totals), "scale": scale, "exponent": -shift}
    cycles = totals.size + readout.LATENCY
    outputs = VectorPlayer(pool, "ane_hdl.finish.readout:Readout").play(
        cycles, inputs | {"valid": np.ones(totals.size)}
    )
    wires.require_equal(
        outputs["y"][outputs["y_valid"] == 1],
        mac.readout(totals, scale, shift),
        ["vector"],
        wires.show_half,
        lambda at: f", {totals[at]} x {wires.show_half(scale[at])} >> {shift[at]}",
    )
    tally.add(vectors=totals.size, cycles=cycles)
