"""The activation unit, on every value that the readout can give it."""

from pathlib import Path

import numpy as np
import pytest

from ane_cosim.benches import corpus, wires
from ane_cosim.benches.plugin import SimulatorPool, Tally, require
from ane_cosim.benches.settings import Settings
from ane_cosim.benches.vectors import VectorPlayer
from ane_golden import Builder, Machine, Table, fp16, place, tables
from ane_golden.builder import Activation
from ane_golden.generator import random_table
from ane_golden.regmap.modes import (
    FP16_INFINITY,
    LOGICAL_CORES,
    TABLE_BYTES,
    TABLE_SEGMENTS,
    TableWord,
)
from ane_hdl.finish.activation import TABLE_LATENCY, table_write_layout

_BUS_BYTES = 4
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
        self._player = VectorPlayer(
            pool, "ane_hdl.finish.activation:Activation", bus_bytes=_BUS_BYTES
        )
        self._tally, self._core = tally, int(rng.integers(LOGICAL_CORES))
        size = _SAMPLE_SIZES.get(settings.simulator)
        self._x = EVERY_INPUT if size is None else rng.choice(EVERY_INPUT, size, replace=False)

    def check(self, activation: Activation) -> None:
        """The mode, the table and the answers all come from a copy task's descriptor."""
        builder, x = Builder(), self._x
        shape = (1, 3, -(-x.size // 3))
        builder.copy(builder.input("x", shape), builder.output("y", shape), activation=activation)
        program = builder.program()
        image = place(program, [np.resize(x, shape).view(np.float16)])
        [run] = Machine().steps(image.memory, image.submission)

        beats = np.frombuffer(b"".join(table.data for table in run.coefficients.tables), "<u4")
        load = wires.pack(
            table_write_layout(_BUS_BYTES),
            data=beats,
            valid=1,
            word=self._core * TABLE_BYTES // _BUS_BYTES + np.arange(len(beats)),
        )
        inputs = {"load": load, "mode": np.array(run.task.nonlinear_mode)}
        inputs["table"] = np.array(self._core)
        inputs["x"] = np.pad(x, (len(beats), 0))
        inputs["valid"] = np.pad(np.ones(x.size), (len(beats), 0))
        cycles = len(beats) + x.size + TABLE_LATENCY
        outputs = self._player.play(cycles, inputs)
        wires.require_equal(
            outputs["y"][outputs["y_valid"] == 1],
            run.result.view("<u2").ravel()[: x.size],
            ["vector"],
            wires.show_half,
            lambda at: f", x = {wires.show_half(x[at])}",
        )
        require(not outputs["bad_table"].any(), "the unit refused a valid table")
        self._tally.add(vectors=x.size, cycles=cycles)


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
