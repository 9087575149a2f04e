"""Built programs against plain numpy, on small integers that every rule leaves exact."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from ane_golden import (
    Builder,
    Format,
    InputError,
    StoredKernel,
    convolution,
    describe_task,
    disassemble,
    disassemble_json,
    run_program,
)
from ane_golden.reference import register_reference
from ane_golden.regmap.modes import PlanarOp, Reduction

DOCS = Path(__file__).parents[2] / "docs"


def small(*shape):
    return np.random.default_rng(shape).integers(-3, 4, shape)


def windows(x, size, stride, pad, fill=0):
    padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)], constant_values=fill)
    return sliding_window_view(padded, size, (2, 3))[:, :, ::stride, ::stride]


@pytest.mark.parametrize("format", [Format.FP16, Format.INT8])
@pytest.mark.parametrize(
    ("shape", "outputs", "kernel", "stride", "groups"),
    [
        ((1, 5, 9, 7), 19, (3, 3), 1, 1),
        ((2, 6, 9, 11), 4, (5, 2), 2, 2),
        ((2, 7, 10, 10), 7, (3, 3), 3, 7),
        ((1, 3, 1, 2), 600, (1, 1), 1, 1),
        ((1, 2, 40, 70), 3, (2, 4), 1, 1),
    ],
)
def test_convolution(shape, outputs, kernel, stride, groups, format):
    x, w, bias = small(*shape), small(outputs, shape[1] // groups, *kernel), small(outputs)
    program = convolution(
        shape, w, bias, "relu", stride=stride, padding=1, groups=groups, input_format=format
    )
    parts = zip(
        np.split(windows(x, kernel, stride, 1), groups, 1), np.split(w, groups), strict=True
    )
    sums = np.concatenate([np.einsum("niyxab,ciab->ncyx", *part) for part in parts], axis=1)
    expected = np.maximum(sums + bias[:, None, None], 0)
    np.testing.assert_array_equal(run_program(program, [x])["out0"], expected)


def test_defaults_follow_apples_compiler():
    (task,) = convolution((64, 8, 8), small(64, 64, 3, 3), small(64), "relu", stride=2).tasks()
    assert (task.active_ne, task.ocg_size, task.sparse, len(task.encode())) == (4, 2, 1, 628)
    assert (task.result_bar, task.source1_bar, task.kernel_bar) == (4, 5, 1)
    assert describe_task(task) == "conv 3x3, 64 to 64, stride 2, bias, ReLU, DRAM to DRAM"


def test_pooling():
    x, builder = small(1, 3, 7, 7) - 4, Builder()
    source, options = builder.input("x", x.shape), {"stride": (2, 2), "padding": (1, 1)}
    builder.maximum(source, builder.output("max", (1, 3, 4, 4)), (3, 3), **options)
    builder.sum(source, builder.output("sum", (1, 3, 4, 4)), (3, 3), **options)
    builder.sum(source, builder.output("channels", (7, 7)), inputs=None)
    outputs = run_program(builder.program(), [x])
    np.testing.assert_array_equal(outputs["max"], windows(x, (3, 3), 2, 1, -99).max((4, 5)))
    np.testing.assert_array_equal(outputs["sum"], windows(x, (3, 3), 2, 1).sum((4, 5)))
    np.testing.assert_array_equal(outputs["channels"], x.sum((0, 1)))


def test_a_chain_through_l2_scratch_and_constants():
    x, k, rows, builder = small(2, 5, 3, 4), small(1, 5, 1, 1), small(1, 5, 2, 1), Builder()
    source = builder.input("x", x.shape)
    first, second = builder.l2(x.shape, transposed=True), builder.scratch(x.shape)
    builder.elementwise(source, builder.constant(k), first, op=PlanarOp.MULTIPLY, bias=1)
    builder.offset_gain(first, builder.constant(rows, transposed=True), second, negate_b=True)
    builder.reduce(second, None, builder.output("y", (2, 5, 1, 1)), reduction=Reduction.MAXIMUM)
    builder.copy(second.slice(2, 0, 3, 2).swapped(), builder.output("t", (2, 4, 2, 5)))
    program = builder.program()
    outputs, expected = run_program(program, [x]), (x * k + 1 - rows[:, :, :1]) * rows[:, :, 1:]
    np.testing.assert_array_equal(outputs["y"], expected.max((2, 3), keepdims=True))
    np.testing.assert_array_equal(outputs["t"], expected[:, :, ::2].swapaxes(1, 3))
    assert program.l2_bytes == first.end
    assert "planar_op=1" in disassemble(program, fields=True)
    listed = json.loads(json.dumps(disassemble_json(program)))["tasks"][1]
    assert listed["fields"]["task_type"] == 4
    in_l2 = listed["tensors"]["l2_source1"]
    assert (in_l2["bar"], in_l2["nchw"], in_l2["transposed"]) == (None, [2, 5, 3, 4], True)


def test_a_product_of_two_inputs_through_a_kernel_in_scratch():
    a, b, builder = small(4, 1, 6), small(6, 1, 9), Builder()
    blocks = builder.scratch(a.shape)
    builder.copy(builder.input("a", a.shape), blocks)
    kernel = StoredKernel(blocks.bar, range(0, 256, 64), [64] * 4, (6, 1, 1))
    builder.convolve(builder.input("b", b.shape), builder.output("y", (4, 1, 9)), kernel)
    np.testing.assert_array_equal(
        run_program(builder.program(), [a, b])["y"][:, 0], a[:, 0] @ b[:, 0]
    )


def test_a_stored_kernel_refuses_options_that_contradict_it():
    builder = Builder()
    x, y = builder.input("x", (4, 1, 1)), builder.output("y", [1])
    block = builder.constant([1, 2, 3, 4], format=Format.INT8)
    kernel = StoredKernel(block.bar, [block.offset], [64], (4, 1, 1), Format.INT8)
    with pytest.raises(InputError, match="its own `format`"):
        builder.convolve(x, y, kernel, weight_format=Format.FP16)
    with pytest.raises(InputError, match="gives its window"):
        builder.convolve(x, y, kernel, window=2)
    builder.convolve(x, y, kernel, weight_format=Format.INT8, window=1)
    assert run_program(builder.program(), [np.ones((4, 1, 1))])["y"] == 10


def test_zero_points_and_channel_scales():
    builder = Builder()
    source = builder.input("x", (1, 1, 3), format=Format.UINT8, zero_point=100)
    result = builder.output("y", (2, 1, 3), format=Format.INT8, zero_point=-10)
    builder.convolve(
        source, result, np.reshape([1, -2], (2, 1, 1, 1)), bias=[0, 4], scales=[0.5, 1]
    )
    y = run_program(builder.program(), [[95, 105, 255]])["y"]
    assert y[:, 0].tolist() == [[-13, -7, 68], [4, -16, -128]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weights": np.full((1, 2, 1, 1), 1e6)}, "does not fit in float16"),
        ({"weights": np.full((1, 2, 1, 1), 0.5), "input_format": Format.INT8}, "fit in int8"),
        ({"weights": np.ones((1, 3, 1, 1))}, "do not suit 2 inputs"),
        ({"weights": np.ones((1, 2, 9, 1))}, "larger than the padded input"),
        ({"stride": 4}, "stride_y = 4"),
        ({"stride": 1.5}, "stride is one integer"),
        ({"padding": (1, 2, 0, 0)}, "padding is one integer, or two"),
        ({"padding": "same"}, "padding is one integer"),
        ({"shift": 1.5}, "post_right_shift takes a whole number"),
        ({"activation": np.tanh}, "tables.tabulate"),
        ({"bias": [1, 2, 3]}, "3 biases"),
        ({"activation": "swish"}, "unknown activation"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        convolution((2, 4, 4), **{"weights": np.ones((1, 2, 1, 1))} | arguments)


def test_an_option_that_a_task_lacks_is_refused():
    builder = Builder()
    x, y = builder.input("x", (2, 2)), builder.output("y", (2, 2))
    with pytest.raises(InputError, match=r"unknown option 'activation'.* relu"):
        builder.elementwise(x, x, y, activation="relu")
    with pytest.raises(InputError, match=r"unknown option 'relu'.* activation"):
        builder.copy(x, y, relu=True)
    with pytest.raises(InputError, match=r"unknown option 'dtype'.* format"):
        builder.l2((2, 2), dtype=Format.INT8)


def test_a_missing_source_cannot_be_kept():
    builder = Builder()
    x, y = builder.input("x", (2, 2)), builder.output("y", (2, 2))
    with pytest.raises(InputError, match="keep_b"):
        builder.elementwise(x, None, y, keep_b=builder.l2((2, 2)))


def test_one_integer_serves_for_rows_and_columns():
    builder = Builder()
    x, y = builder.input("x", (7, 7)), builder.output("y", (4, 4))
    short = builder.maximum(x, y, 3, stride=np.int64(2), padding=1)
    assert short == builder.maximum(x, y, (3, 3), stride=(2, 2), padding=(1, 1))


def test_the_register_reference_is_current():
    remedy = "run: python -m ane_golden.reference > docs/registers.md"
    assert (DOCS / "registers.md").read_text() == register_reference(), remedy


def test_the_documented_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", (DOCS / "python-api.md").read_text(), re.DOTALL)
    own = [code for code in examples if not re.search(r"ane_(cosim|hdl|compiler|waveforms)", code)]
    assert own
    exec("\n".join(own), {})
