"""Writes the files in `0.1.0/`. Run it with that release installed, never with a later version."""

import json
import tempfile
from pathlib import Path

import numpy as np

import interface
from ane_cosim import Tracing, run
from ane_cosim.fpga import export
from ane_golden import Builder, Format, PlanarOp, Reduction, run_program, save_program
from ane_hdl import PRESETS
from ane_waveforms import Trace, follow, summarise

FOLDER = Path(__file__).parent / "0.1.0"
TINY = PRESETS["tiny"]
random = np.random.default_rng(0)


def thinned(shape):
    return random.normal(size=shape) * (random.random(shape) < 0.6)


def sparse(b):
    """Padding a chunk's channels to 2 or to 4 gives different bytes at 1, 2, 5 and 6."""
    x = b.input("x", (1, 3, 4, 5))
    for channels in (1, 2, 3, 4, 5, 6):
        y = b.output(f"y{channels}", (1, channels, 3, 4))
        bias = random.normal(size=channels)
        b.convolve(x, y, thinned((channels, 3, 2, 2)), bias=bias, sparse=True, active_ne=0)
    b.convolve(x, b.output("spread", (1, 21, 4, 5)), thinned((21, 3, 1, 1)), sparse=True)
    mask = thinned((2, 3, 2, 2)) != 0
    b.convolve(x, b.output("mask", (1, 2, 3, 4)), mask, mask_only=True, active_ne=0)


def strided(b):
    x = b.input("x", (1, 2, 7, 7))
    y, z = b.output("y", (1, 5, 4, 4)), b.output("z", (1, 2, 2, 3))
    b.convolve(x, y, thinned((5, 2, 3, 3)), stride=2, padding=1, activation="relu", active_ne=1)
    b.convolve(x, z, thinned((2, 1, 3, 2)), stride=(3, 2), unicast=True)
    b.maximum(x, b.output("largest", (1, 2, 3, 3)), 2, stride=2)
    b.sum(x, b.output("mean", (1, 2, 3, 3)), 3, stride=2, scale=1 / 9)


def planar(b):
    shape = (1, 3, 2, 5)
    x, y, middle = b.input("x", shape), b.input("y", shape), b.l2(shape)
    b.elementwise(x, y, middle, negate_b=True, scale=0.5, bias=0.25)
    for op in PlanarOp:
        b.elementwise(middle, y, b.output(op.name.lower(), shape), op=op, relu_a=True)
    b.elementwise(x, None, b.output("absolute", shape), absolute=True)
    b.offset_gain(x, b.constant(random.normal(size=(1, 3, 2, 1))), b.output("scaled", shape))
    for how in Reduction:
        result = b.output(f"reduced_{how.name.lower()}", (1, 3, 1, 1))
        b.reduce(middle, None, result, reduction=how, final_scale=0.1)


def eight_bit(b):
    x = b.input("x", (1, 3, 3, 4), format=Format.INT8)
    middle = b.scratch((1, 5, 2, 3), format=Format.UINT8, zero_point=120)
    weights, bias = random.integers(-99, 99, (5, 3, 2, 2)), random.integers(-500, 500, 5)
    b.convolve(x, middle, weights, bias=bias, scales=random.uniform(0.001, 0.004, 5))
    weights = np.round(20 * thinned((6, 5, 1, 1))).astype(int)
    b.convolve(middle, b.output("y", (1, 6, 2, 3)), weights, sparse=True, active_ne=0, scale=1 / 64)
    b.elementwise(middle, None, b.output("z", middle.shape, format=Format.INT8), scale=0.5)


def traced(b):
    x, middle = b.input("x", (1, 2, 2, 3)), b.l2((1, 2, 1, 2))
    b.convolve(x, middle, thinned((2, 2, 2, 2)), bias=[0.5, -1], sparse=True, active_ne=0)
    b.elementwise(middle, middle, b.output("y", middle.shape), scale=0.75)


def record_program(write):
    builder = Builder()
    write(builder)
    program, inputs = builder.program(), {}
    for port in program.inputs:
        values = random.normal(size=port.shape) * (1 if port.tensor.format == Format.FP16 else 40)
        inputs[port.name] = values.clip(-128, 127).astype(port.tensor.dtype)
    arrays = {f"in_{name}": values for name, values in inputs.items()}
    arrays |= {f"out_{name}": values for name, values in run_program(program, inputs).items()}
    save_program(program, FOLDER / f"{write.__name__}.anec")
    np.savez_compressed(FOLDER / f"{write.__name__}.npz", **arrays)
    return program, inputs


def store(name, entries):
    lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
    (FOLDER / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for describe in ("python_names", "commands", "ports", "registers", "presets"):
        store(describe, getattr(interface, describe)())
    for write in (sparse, strided, planar, eight_bit):
        record_program(write)
    path = FOLDER / "traced.vcd.gz"
    run(*record_program(traced), TINY, simulator="icarus", waves=Tracing(path, "all"))
    trace = Trace(path)
    sums = [term.readings["sum"].hardware for term in follow(trace, 0, [1, 0, 1]).terms]
    store("traced", {"summary": summarise(trace).as_json(), "sums": sums})
    for viewer_file in ("traced.vcd.gtkw", "traced.vcd.filter"):
        (FOLDER / viewer_file).unlink()
    with tempfile.TemporaryDirectory() as scratch:
        for file in export(scratch, TINY, "accumulator"):
            (FOLDER / "export").mkdir(exist_ok=True)
            (FOLDER / "export" / file.name).write_bytes(file.read_bytes())
