"""The activation unit, on every value that the readout can give it."""

from pathlib import Path

import numpy as np
import pytest

from ane_cosim.benches import corpus, designs
from ane_cosim.benches.plugin import SimulatorPool, Tally, require
from ane_cosim.benches.settings import Settings
from ane_cosim.benches.vectors import VectorPlayer
from ane_cosim.tb import Expected, wires
from ane_cosim.tb.activation import activation_work
from ane_golden import Machine, Table, fp16, load_program, place, tables
from ane_golden.fp16 import Array
from ane_golden.generator import random_table
from ane_golden.regmap.modes import (
    FP16_INFINITY,
    LOGICAL_CORES,
    TABLE_KS,
    TABLE_SEGMENTS,
    TableShape,
    TableWord,
)

_RANDOM_TABLES = 24
_BITS = np.arange(1 << 16, dtype=np.uint16)
EVERY_INPUT = _BITS[(_BITS & fp16.MAGNITUDE <= FP16_INFINITY) & (_BITS != fp16.SIGN)]
"""The readout never gives a NaN or -0."""
_SAMPLE_SIZES = {"icarus": 1000, "amaranth": 300}
"""These simulators would take minutes for each table, so they get a random sample."""


class _TableBench:
    def __init__(
        self, pool: SimulatorPool, settings: Settings, rng: np.random.Generator, tally: Tally
    ):
        self._player = VectorPlayer(pool, designs.ACTIVATION)
        self._tally, self._core = tally, int(rng.integers(LOGICAL_CORES))
        size = _SAMPLE_SIZES.get(settings.simulator)
        self._x = EVERY_INPUT if size is None else rng.choice(EVERY_INPUT, size, replace=False)

    def check(self, activation: str | Table | None, x: Array | None = None) -> Array:
        """Returns the unit's answers, for `x` or for the usual inputs."""
        x = self._x.view(np.float16) if x is None else x
        lookups, expected = activation_work(activation, x, self._core)
        cycles = lookups.cycles(np.zeros(x.size, int), 1, designs.TABLE_BUS_BYTES)
        outputs = self._player.play(cycles, 0)
        y: Array = outputs["y"][outputs["y_valid"] == 1]
        expected.require(y)
        require(not outputs["bad_table"].any(), "the unit refused a valid table")
        self._tally.add(vectors=x.size, cycles=len(outputs["y"]))
        return y


@pytest.fixture
def bench(
    pool: SimulatorPool, settings: Settings, rng: np.random.Generator, tally: Tally
) -> _TableBench:
    return _TableBench(pool, settings, rng, tally)


@pytest.mark.parametrize("name", [None, "relu"])
def test_activation_without_table(name: str | None, bench: _TableBench) -> None:
    bench.check(name)


@pytest.mark.parametrize("name", tables.NAMED)
def test_activation(name: str, bench: _TableBench) -> None:
    # Without its input scale, so that the table itself meets every input.
    bench.check(Table(tables.NAMED[name]().data))


@pytest.mark.parametrize("index", range(_RANDOM_TABLES))
def test_activation_of_any_words(index: int, bench: _TableBench, rng: np.random.Generator) -> None:
    bench.check(random_table(rng))


@pytest.mark.parametrize(
    ("shape", "k"),
    [(shape, min(ks)) for shape, ks in TABLE_KS.items()],
    ids=[shape.name.lower() for shape in TABLE_KS],
)
def test_activation_of_each_shape(
    shape: TableShape, k: int, bench: _TableBench, rng: np.random.Generator
) -> None:
    """Nothing is clamped, and a linear shape has its coarsest spacing, which is a negative k."""
    samples, (left, right) = rng.normal(size=TABLE_SEGMENTS + 1), rng.normal(size=(2, 2)).tolist()
    bench.check(tables.pack_table(samples, shape=shape, k=k, left=left, right=right))


@pytest.mark.parametrize("shape", ["reciprocal", "exp2"])
def test_activation_of_every_magnitude(
    shape: str, bench: _TableBench, rng: np.random.Generator
) -> None:
    """These shapes scale their result, so they show even the sums of subnormal samples."""
    words = tables.NAMED[shape]().words.copy()
    lengths = np.arange(TABLE_SEGMENTS + 1) // 3
    words[TableWord.SAMPLES : TableWord.LEFT_SLOPE] = rng.integers(1 << lengths, 2 << lengths)
    bench.check(Table(words.tobytes()))


@corpus.needed
@pytest.mark.parametrize("path", corpus.files("tables/*.bin"))
def test_activation_of_apple(path: Path, bench: _TableBench) -> None:
    bench.check(Table(path.read_bytes()))


@corpus.needed
@pytest.mark.parametrize("name", ["sigmoid", "tanh"])
def test_activation_as_an_m1_read_it(name: str, bench: _TableBench) -> None:
    """Apple's table, and the readings that mlx-omarchy published."""
    path = corpus.FOLDER / "more" / f"m1_{name}.anec"
    with np.load(path.with_suffix(".npz")) as data:
        x, reading = data["in0"], data["out0"].view("<u2").ravel()
    image = place(load_program(path), [x])
    [run] = Machine().steps(image.memory, image.submission)
    y = bench.check(run.coefficients.tables[0], x)
    Expected(reading, "element {}".format, wires.show_half, "M1").require(y)
