"""Programs from Apple's compiler and readings from real chips, from the folder ANESIM_CORPUS."""

import csv
from pathlib import Path

import numpy as np
import pytest

from ane_cosim.benches import corpus, wires
from ane_cosim.benches.engine import EngineBench, random_inputs
from ane_cosim.benches.plugin import require
from ane_golden import Builder, Program, load_program
from ane_golden.fp16 import Array
from ane_golden.regmap.modes import PlanarOp

pytestmark = corpus.needed

# Inputs, in the program's order, and the value of every output element. conv, relu, sigmoid, sum
# and gemm were read on an M1 (tinygrad, allbilly); the others follow from their weights.
_CONTAINER_RESULTS: dict[str, tuple[list[object], object]] = {
    "conv": ([np.reshape([1, 2, 3], (3, 1, 1))], 12),
    "conv_bias": ([np.reshape([1, 2, 3], (3, 1, 1))], 19),
    "relu": ([np.resize([-3, 5], 77)], np.resize([0, 5], 77)),
    "sigmoid": ([3], 0.95263671875),
    "sum": ([1, 2], 3),
    "mul": ([3, 2], 6),
    "mul_macos26": ([3, 2], 6),
    "gemm": ([1], 0),
}


def _require_bits(hardware: Array, reference: Array) -> None:
    ours, theirs = (array.astype("<f2").view("<u2").ravel() for array in (hardware, reference))
    wires.require_equal(ours, theirs, ["element"], wires.show_half, source="reference")


@pytest.mark.parametrize("path", corpus.files("programs/*.anec"))
def test_program(path: Path, engine: EngineBench) -> None:
    program = load_program(path)
    with np.load(path.with_suffix(".npz")) as data:
        [result] = engine.run(program, [data[port.name] for port in program.inputs]).values()
        if "out0" in data:
            _require_bits(result, data["out0"])
        else:
            error = abs(result.astype(np.float64) - data["ideal"].reshape(result.shape))
            within = error <= np.broadcast_to(data["tolerance"], result.shape)
            require(within.all(), f"{np.count_nonzero(~within)} element(s) are out of tolerance")


@pytest.mark.parametrize("path", corpus.files("containers/*"))
def test_container(path: Path, engine: EngineBench, rng: np.random.Generator) -> None:
    program = load_program(path)
    inputs = [array.astype(np.float16) for array in random_inputs(program, rng)]
    [result] = engine.run(program, inputs).values()
    if path.stem == "concat":
        parts = sorted(inputs, key=np.size, reverse=True)
        _require_bits(result, np.concatenate([part.ravel() for part in parts]) + 0)
    elif path.stem in _CONTAINER_RESULTS:
        values, expected = _CONTAINER_RESULTS[path.stem]
        inputs = [
            np.resize(np.array(v), p.shape) for v, p in zip(values, program.inputs, strict=True)
        ]
        [result] = engine.run(program, inputs).values()
        _require_bits(result, np.resize(np.array(expected), result.shape))


def _halves(text: str) -> Array:
    """Hex bit patterns, where `5800*256` is 256 copies."""
    items = (item.partition("*") for item in text.split())
    bits = [int(word, 16) for word, _, count in items for _ in range(int(count or 1))]
    return np.array(bits, np.uint16).view(np.float16)


def _reading(row: dict[str, str]) -> tuple[Program, list[Array]]:
    builder, x, w = Builder(), _halves(row["x"]), _halves(row["w"])
    if row["op"] == "dot":
        shape = (len(x), 1, 1)
        source, result = builder.input("x", shape), builder.output("y", (1,))
        builder.convolve(source, result, np.resize(w, (1, *shape)), bias=_halves(row["bias"]))
        return builder.program(), [x.reshape(shape)]
    a, b, result = builder.input("x", (1,)), builder.input("w", (1,)), builder.output("y", (1,))
    op = PlanarOp.MULTIPLY if row["op"] == "mul" else PlanarOp.ADD
    builder.elementwise(a, b, result, op=op, negate_b=row["op"] == "sub")
    return builder.program(), [x, w]


@pytest.mark.parametrize("op", ["dot", "add", "sub", "mul"])
def test_silicon(op: str, engine: EngineBench) -> None:
    with (corpus.FOLDER / "silicon.csv").open(newline="") as file:
        rows = {n: row for n, row in enumerate(csv.DictReader(file), 2) if row["op"] == op}
    require(rows, f"silicon.csv has no {op} rows")
    for line, row in rows.items():
        [ours], [chips] = engine.run(*_reading(row))["y"].view("<u2"), _halves(row["y"]).view("<u2")
        require(
            ours == chips,
            f"silicon.csv line {line}: hardware {wires.show_half(ours)}, "
            f"{row['chip']} {wires.show_half(chips)}",
        )
