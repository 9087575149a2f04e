"""The activation unit, on every value that the readout can give it."""

from dataclasses import replace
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
from ane_golden.activation import sample_words
from ane_golden.fp16 import Array
from ane_golden.generator import random_table
from ane_golden.regmap.modes import (
    FP16_INFINITY,
    LOGICAL_CORES,
    TABLE_KS,
    TableShape,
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
        self.numerics = settings.config.numerics
        self._player = VectorPlayer(pool, designs.activation(self.numerics))
        self._tally, self._core = tally, int(rng.integers(LOGICAL_CORES))
        size = _SAMPLE_SIZES.get(settings.simulator)
        self._x = EVERY_INPUT if size is None else rng.choice(EVERY_INPUT, size, replace=False)

    def needs_the_chips_table(self) -> None:
        if self.numerics.changes.keys() & {"table_segments", "interpolate"}:
            pytest.skip("readings from chips hold only for the chip's numerics")

    def check(self, activation: str | Table | None, x: Array | None = None) -> Array:
        """Returns the unit's answers, for `x` or for the usual inputs."""
        x = self._x.view(np.float16) if x is None else x
        lookups, expected = activation_work(activation, x, self._core, self.numerics)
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
    bench.check(replace(tables.NAMED[name](numerics=bench.numerics), input_scale=1.0))


@pytest.mark.parametrize("index", range(_RANDOM_TABLES))
def test_activation_of_any_words(index: int, bench: _TableBench, rng: np.random.Generator) -> None:
    bench.check(random_table(rng, numerics=bench.numerics))


@pytest.mark.parametrize(
    ("shape", "k"),
    [(shape, min(ks)) for shape, ks in TABLE_KS.items()],
    ids=[shape.name.lower() for shape in TABLE_KS],
)
def test_activation_of_each_shape(
    shape: TableShape, k: int, bench: _TableBench, rng: np.random.Generator
) -> None:
    """Nothing is clamped, and a linear shape has its coarsest spacing, which is a negative k."""
    samples = rng.normal(size=bench.numerics.table_segments + 1)
    left, right = ((rng.normal(), rng.normal()) for _ in range(2))
    bench.check(
        tables.pack_table(
            samples, shape=shape, k=k, left=left, right=right, numerics=bench.numerics
        )
    )


@pytest.mark.parametrize("shape", ["reciprocal", "exp2"])
def test_activation_of_every_magnitude(
    shape: str, bench: _TableBench, rng: np.random.Generator
) -> None:
    """These shapes scale their result, so they show even the sums of subnormal samples."""
    table = tables.NAMED[shape](numerics=bench.numerics)
    words, lengths = table.words.copy(), tables.sample_steps(bench.numerics).astype(int) // 3
    words[sample_words(bench.numerics)] = rng.integers(1 << lengths, 2 << lengths)
    bench.check(replace(table, data=words.tobytes()))


@pytest.mark.parametrize("least", [0, 15])
def test_activation_across_every_gap(
    least: int, bench: _TableBench, rng: np.random.Generator
) -> None:
    """Neighbouring samples lie any number of binades apart."""
    table = tables.tanh(numerics=bench.numerics)
    words, index = table.words.copy(), np.arange(bench.numerics.table_segments + 1)
    exponents = np.where(index % 2, np.maximum(30 - least - index // 2 % 16, 0), 30)
    others = rng.integers(1 << 16, size=len(index)) & ~FP16_INFINITY
    words[sample_words(bench.numerics)] = exponents << 10 | others
    bench.check(replace(table, data=words.tobytes()))


@corpus.needed
@pytest.mark.parametrize("path", corpus.files("tables/*.bin"))
def test_activation_of_apple(path: Path, bench: _TableBench) -> None:
    bench.needs_the_chips_table()
    bench.check(Table(path.read_bytes()))


@corpus.needed
@pytest.mark.parametrize("name", ["sigmoid", "tanh"])
def test_activation_as_an_m1_read_it(name: str, bench: _TableBench) -> None:
    """Apple's table, and the readings that mlx-omarchy published."""
    bench.needs_the_chips_table()
    path = corpus.FOLDER / "more" / f"m1_{name}.anec"
    with np.load(path.with_suffix(".npz")) as data:
        x, reading = data["in0"], data["out0"].view("<u2").ravel()
    image = place(load_program(path), [x])
    [run] = Machine().steps(image.memory, image.submission)
    y = bench.check(run.coefficients.tables[0], x)
    Expected(reading, "element {}".format, wires.show_half, "M1").require(y)
