"""The activation unit, on every value that the readout can give it."""

from pathlib import Path

import numpy as np
import pytest

from ane_cosim.benches import corpus, designs
from ane_cosim.benches.plugin import SimulatorPool, Tally, require
from ane_cosim.benches.settings import Settings
from ane_cosim.benches.vectors import VectorPlayer
from ane_cosim.tb.activation import activation_work
from ane_golden import Table, fp16, tables
from ane_golden.generator import random_table
from ane_golden.regmap.modes import (
    FP16_INFINITY,
    LOGICAL_CORES,
    TABLE_SEGMENTS,
    TableWord,
)

_RANDOM_TABLES = 24
_BITS = np.arange(1 << 16, dtype=np.uint16)
EVERY_INPUT = _BITS[(_BITS & fp16.MAGNITUDE <= FP16_INFINITY) & (_BITS != fp16.SIGN)]
"""The readout never gives a NaN or -0."""
_SAMPLE_SIZES = {"icarus": 1000, "amaranth": 300}
"""These simulators would take minutes for each table, so they get a random sample."""


class _Bench:
    def __init__(
        self, pool: SimulatorPool, settings: Settings, rng: np.random.Generator, tally: Tally
    ):
        self._player = VectorPlayer(pool, designs.ACTIVATION)
        self._tally, self._core = tally, int(rng.integers(LOGICAL_CORES))
        size = _SAMPLE_SIZES.get(settings.simulator)
        self._x = EVERY_INPUT if size is None else rng.choice(EVERY_INPUT, size, replace=False)

    def check(self, activation: str | Table | None) -> None:
        lookups, expected = activation_work(activation, self._x.view(np.float16), self._core)
        cycles = lookups.cycles(np.zeros(self._x.size, int), 1, designs.TABLE_BUS_BYTES)
        outputs = self._player.play(cycles, 0)
        expected.require(outputs["y"][outputs["y_valid"] == 1])
        require(not outputs["bad_table"].any(), "the unit refused a valid table")
        self._tally.add(vectors=self._x.size, cycles=len(outputs["y"]))


@pytest.fixture
def bench(
    pool: SimulatorPool, settings: Settings, rng: np.random.Generator, tally: Tally
) -> _Bench:
    return _Bench(pool, settings, rng, tally)


@pytest.mark.parametrize("name", [None, "relu"])
def test_activation_without_table(name: str | None, bench: _Bench) -> None:
    bench.check(name)


@pytest.mark.parametrize("name", tables.NAMED)
def test_activation(name: str, bench: _Bench) -> None:
    # Without its input scale, so that the table itself meets every input.
    bench.check(Table(tables.NAMED[name]().data))


@pytest.mark.parametrize("index", range(_RANDOM_TABLES))
def test_activation_of_any_words(index: int, bench: _Bench, rng: np.random.Generator) -> None:
    bench.check(random_table(rng))


@pytest.mark.parametrize("shape", ["reciprocal", "exp2"])
def test_activation_of_every_magnitude(shape: str, bench: _Bench, rng: np.random.Generator) -> None:
    """These shapes scale their result, so they show even the sums of subnormal samples."""
    words = tables.NAMED[shape]().words.copy()
    lengths = np.arange(TABLE_SEGMENTS + 1) // 3
    words[TableWord.SAMPLES : TableWord.LEFT_SLOPE] = rng.integers(1 << lengths, 2 << lengths)
    bench.check(Table(words.tobytes()))


@corpus.needed
@pytest.mark.parametrize("path", corpus.files("tables/*.bin"))
def test_activation_of_apple(path: Path, bench: _Bench) -> None:
    bench.check(Table(path.read_bytes()))
