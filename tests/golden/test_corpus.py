"""Readings from real chips, and programs from Apple's compiler."""

import csv
import math
import struct

import numpy as np
import pytest

from ane_cosim.corpus.references import Reference
from ane_golden import (
    Builder,
    Machine,
    ProgramError,
    Table,
    Task,
    convolution,
    disassemble,
    load_program,
    parse_program,
    place,
    run_program,
    tables,
)
from ane_golden.coefficients import pack_coefficients
from ane_golden.fp16 import operand, round_fp16, to_bits
from ane_golden.regmap.modes import PlanarOp


def halves(text):
    runs = (item.partition("*") for item in text.split())
    bits = [int(value, 16) for value, _, count in runs for _ in range(int(count or 1))]
    return np.array(bits, np.uint16).view(np.float16)


def test_every_silicon_reading(corpus):
    with (corpus / "silicon.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 211
    for row in rows:
        x, w = halves(row["x"]), halves(row["w"])
        if row["op"] == "dot":
            shape, bias = (1, len(x), 1, 1), halves(row["bias"])
            program = convolution(shape, np.broadcast_to(w, len(x)).reshape(shape), bias)
            inputs = [x.reshape(shape)]
        else:
            builder = Builder()
            a, b, y = builder.input("a", [1]), builder.input("b", [1]), builder.output("out0", [1])
            op = PlanarOp.MULTIPLY if row["op"] == "mul" else PlanarOp.ADD
            builder.elementwise(a, b, y, op=op, negate_b=row["op"] == "sub")
            program, inputs = builder.program(), [x, w]
        assert run_program(program, inputs)["out0"].view("u2").item() == int(row["y"], 16), row


def programs(corpus):
    paths = sorted((corpus / "programs").glob("*.anec"))
    assert len(paths) >= 38
    for path in paths:
        program, data = load_program(path), np.load(path.with_suffix(".npz"))
        yield path.stem, program, {port.name: data[port.name] for port in program.inputs}, data


def test_apple_programs_give_their_results_wherever_they_are_placed(corpus):
    for seed, (name, program, inputs, data) in enumerate(programs(corpus)):
        image = place(program, inputs, base=seed << 26, seed=seed)
        Machine(program.l2_bytes).run(image.memory, image.submission)
        result = image.outputs()["out0"]
        if "out0" in data:
            assert result.tobytes() == data["out0"].tobytes(), name
        else:
            assert (np.abs(result - data["ideal"]) <= data["tolerance"]).all(), name


def test_the_further_programs_give_their_results(corpus):
    """Those with four million elements a tensor are left to `make corpus`, but for one."""
    paths = [
        path for path in sorted((corpus / "more").iterdir()) if path.suffix in (".anec", ".hwx")
    ]
    paths = [path for path in paths if not path.stem.startswith("eiln") or path.stem == "eiln_sub"]
    assert len(paths) >= 22
    for path in paths:
        reference = Reference.load(path)
        reference.check(run_program(reference.program, reference.inputs))


def test_packing_and_encoding_reproduce_apples_layout(corpus):
    for name, program, inputs, _ in programs(corpus):
        image = place(program, inputs)
        runs = Machine().steps(image.memory, image.submission)
        for run, (_, size, task) in zip(runs, program.chain(), strict=True):
            assert len(task.encode()) == size, name
            assert Task.decode(task.encode()).tensors() == task.tensors(), name
            if task.stores_weights and not task.mask_only:
                blocks = pack_coefficients(task, run.coefficients)
                for block, base in zip(blocks, task.per_core("coeff_base"), strict=False):
                    assert program.constants[base : base + len(block)] == block, name


@pytest.mark.parametrize(
    ("name", "inputs", "expected"),
    [
        ("conv.hwx", [[1, 2, 3]], 12),
        ("conv.ane", [3], 18),
        ("conv_bias.hwx", [[1, 2, 3]], 19),
        ("relu.hwx", [[-3, 5]], [0, 5]),
        ("sigmoid.hwx", [3], 0.95263671875),
        ("sum.hwx", [1, 2], 3),
        ("mul.hwx", [3, 4], 12),
        ("mul_macos26.hwx", [3, 4], 12),
        ("concat.hwx", [1, 2], [2] * 16384 + [1] * 16),
        ("gemm.hwx", [1], 0),
    ],
)
def test_containers(corpus, name, inputs, expected):
    program = load_program(corpus / "containers" / name)
    arrays = [np.resize(x, port.shape) for x, port in zip(inputs, program.inputs, strict=True)]
    (result,) = run_program(program, arrays).values()
    np.testing.assert_array_equal(result, np.resize(expected, result.shape))


def test_a_real_container_for_another_chip_is_refused(corpus):
    data = bytearray((corpus / "containers/conv.hwx").read_bytes())
    struct.pack_into("<I", data, 8, 5)
    with pytest.raises(ProgramError, match="another chip"):
        parse_program(bytes(data))


def test_disassembly_of_an_apple_program(corpus):
    text = disassemble(load_program(corpus / "programs/conv1x1_stride2.anec"))
    assert "task 0: conv 1x1, 64 to 64, stride 2, bias, DRAM to DRAM" in text


def gelu(x):
    return x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2


@pytest.mark.parametrize(
    ("name", "function", "low", "high", "error"),
    [
        ("sigmoid", lambda x: 1 / (1 + np.exp(-x)), -12, 12, "3.355e-03"),
        ("tanh", np.tanh, -6, 6, "1.613e-03"),
        ("gelu", gelu, -8, 8, "6.159e-03"),
        ("silu", lambda x: x / (1 + np.exp(-x)), -12, 12, "1.491e-02"),
        ("exp", np.exp, -12, 10, "1.008e+02"),
        ("sqrt", np.sqrt, 2**-10, 1000, "1.810e-02"),
        ("rsqrt", lambda x: x**-0.5, 2**-6, 1000, "8.139e-03"),
    ],
)
def test_worst_error_of_apples_tables(corpus, name, function, low, high, error):
    table = Table((corpus / "tables" / f"{name}.bin").read_bytes())
    spread = np.geomspace if low > 0 else np.linspace
    x = operand(np.unique(to_bits(spread(low, high, 1 << 19))))
    scale = operand(to_bits(tables.NAMED[name]().input_scale))
    worst = np.abs(operand(table(round_fp16(x * scale))) - function(x)).max()
    assert f"{worst:.3e}" == error


@pytest.mark.parametrize("name", ["tanh", "sigmoid", "exp", "sqrt", "rsqrt", "recip"])
def test_generated_samples_equal_apples(corpus, name):
    apple = Table((corpus / "tables" / f"{name}.bin").read_bytes())
    own = tables.NAMED[name.replace("recip", "reciprocal")]()
    np.testing.assert_array_equal(own.samples, apple.samples)
