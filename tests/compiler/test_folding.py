import numpy as np
import pytest

from agreement import check, random_inputs, roles, row
from ane_compiler import Status, compile_model
from ane_compiler.writer import Writer
from ane_golden import Machine, place
from ane_golden.program import SCRATCH_BAR
from ane_golden.regmap.modes import Nonlinear
from networks.small import kernel

RANDOM = np.random.default_rng(0)


def test_scale_offset_and_relu_become_one_task():
    g = Writer()
    z = g.Conv(g.input("x", (1, 1, 2, 2)), np.full((1, 1, 1, 1), 4.0), [-2.0], name="conv")
    model = g.model(g.Relu(g.Add(g.Div(z, 2.0, name="half"), 1.0), name="relu"))
    compiled = check(model)
    image = place(compiled.program, random_inputs(model))
    [finished] = Machine().steps(image.memory, image.submission)
    assert finished.coefficients.weights.ravel().tolist() == [2]
    assert finished.task.bias_mode == finished.task.acc_bias == finished.task.post_right_shift == 0
    assert finished.task.nonlinear_mode == Nonlinear.RELU
    assert row(compiled, "conv").status is Status.TASK
    for name in ("half", "relu"):
        assert (row(compiled, name).status, row(compiled, name).tasks) == (Status.FUSED, (0,))


def test_a_result_with_two_readers_is_not_folded_away():
    g = Writer()
    z = g.Conv(g.input("x", (1, 3, 4, 4)), kernel(RANDOM, 3, 3, 1, 1))
    assert len(roles(check(g.model(g.Add(g.Relu(g.Mul(z, 3.0)), z))))) == 3


def test_batch_norm_pad_and_activation_join_a_1d_convolution():
    g = Writer()
    x = g.Pad(g.input("x", (1, 4, 20)), [0, 0, 2, 0, 0, 1])
    y = g.BatchNormalization(g.Conv(x, kernel(RANDOM, 6, 4, 3)), *RANDOM.uniform(1, 2, (4, 6)))
    assert roles(check(g.model(g.Sigmoid(y)), tolerance=5e-3)) == ["conv 1x3, sigmoid"]


@pytest.mark.parametrize(("pad", "tasks"), [(0, 1), (1, 2)])
def test_input_normalisation_folds_forward_unless_padding_would_see_it(pad, tasks):
    g = Writer()
    x = g.Div(g.Sub(g.input("x", (1, 3, 6, 6)), RANDOM.normal(size=(3, 1, 1))), 0.25)
    assert (
        len(roles(check(g.model(g.Conv(x, kernel(RANDOM, 4, 3, 3, 3), pads=[pad] * 4))))) == tasks
    )


@pytest.mark.parametrize(("centre", "tasks"), [(128.0, 1), (1000.0, 2)])
@pytest.mark.parametrize("spread", [1.0, 58.0])
@pytest.mark.parametrize("product", [False, True])
def test_an_offset_that_cancels_most_of_the_input_is_not_folded(centre, tasks, spread, product):
    g = Writer()
    y = g.Div(g.Sub(g.input("x", (1, 8, 4, 4)), centre), spread)
    model = g.model(g.Conv(y, kernel(RANDOM, 4, 8, 1, 1)) if product else g.Mul(y, 0.3))
    x = centre + RANDOM.integers(-9, 9, (1, 8, 4, 4)) * (14 if centre == 128 else 1)
    assert len(roles(check(model, {"x": x.astype(np.float32)}))) == tasks


@pytest.mark.parametrize("offset", [0.0, 1e-4])
@pytest.mark.parametrize("first", [3e-8, 0.9])
def test_tiny_factors_are_kept_or_reported(first, offset):
    g = Writer()
    y = g.Mul(g.input("x", (1, 3, 4, 4)), np.reshape([first, 1e-8, 2e-8], (3, 1, 1)))
    x = RANDOM.uniform(1e4, 6e4, (1, 3, 4, 4)).astype(np.float16).astype(np.float32)
    nodes = check(g.model(g.Add(y, offset)), {"x": x}).placement.nodes
    noted = any("2 factor(s) too small" in note for node in nodes for note in node.notes)
    assert noted == (first == 0.9)


SPELLINGS = {
    "gelu": lambda g, x: g.Mul(g.Mul(x, 0.5), g.Add(g.Erf(g.Mul(x, 0.5**0.5)), 1.0)),
    "gelu_tanh": lambda g, x: g.Mul(
        g.Mul(x, 0.5),
        g.Add(1.0, g.Tanh(g.Mul(g.Add(x, g.Mul(g.Pow(x, 3.0), 0.044715)), 0.7978846))),
    ),
    "swish(1)": lambda g, x: g.Mul(g.Sigmoid(x), x),
    "hard_swish": lambda g, x: g.Div(g.Mul(x, g.Clip(g.Add(x, 3.0), 0.0, 6.0)), 6.0),
    "mish": lambda g, x: g.Mul(x, g.Tanh(g.Softplus(x))),
    "clip(0, 6)": lambda g, x: g.Min(g.Relu(x), 6.0),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_activations_are_recognised_in_primitives(name):
    g = Writer()
    z = g.Conv(g.input("x", (1, 4, 8, 8)), 2 * kernel(RANDOM, 4, 4, 1, 1))
    model = g.model(SPELLINGS[name](g, z))
    assert roles(check(model, single_table=True)) == [f"conv 1x1, {name}"]


@pytest.mark.parametrize("size", [0.003, 0.1, 1.0, 30.0])
@pytest.mark.parametrize("operator", ["Gelu", "HardSwish", "Mish", "Elu", "Selu", "Celu", "SiLU"])
def test_gated_activations_are_accurate_at_any_size(operator, size):
    g = Writer()
    x = g.input("x", (8, 64))
    model = g.model(g.Mul(x, g.Sigmoid(x)) if operator == "SiLU" else getattr(g, operator)(x))
    compiled = check(model, {"x": random_inputs(model)["x"] * size}, tolerance=3e-3)
    assert compiled.program.tasks()[-1].chained_sources == ["source2"]


def test_softplus_keeps_its_precision_where_it_is_small():
    g = Writer()
    model = g.model(g.Softplus(g.input("x", (8, 64))))
    check(model, {"x": random_inputs(model)["x"] / 2 - 6}, tolerance=6e-3)


@pytest.mark.parametrize(
    ("single", "note"), [(False, "a product with a table"), (True, "a single table")]
)
def test_the_report_says_which_form_an_activation_has(single, note):
    g = Writer()
    compiled = check(g.model(g.Gelu(g.input("x", (8, 64)), name="f")), single_table=single)
    assert note in row(compiled, "f").notes[0]


def test_something_like_gelu_is_not_taken_for_it():
    g = Writer()
    x = g.input("x", (4, 32))
    model = g.model(g.Mul(g.Mul(x, 0.5), g.Add(g.Erf(g.Mul(x, 0.8)), 1.0)))
    assert not any("gelu" in role for role in roles(check(model)))


@pytest.mark.parametrize(
    "positive",
    [lambda g, x: g.Add(g.Softplus(x), 1e-4), lambda g, x: g.Min(g.Max(x, 1e-4), 6.0)],
)
def test_an_epsilon_that_keeps_an_activation_from_zero_stays(positive):
    g = Writer()
    model = g.model(g.Reciprocal(positive(g, g.input("x", (4,)))))
    check(model, {"x": np.float32([-20, -12, -9, 1])})


def test_a_channels_last_model_keeps_only_its_outer_transposes():
    g, x = Writer(), "x"
    g.input(x, (1, 24, 24, 16))
    for layer in range(3):
        y = g.Transpose(x, perm=[0, 3, 1, 2], name=f"in{layer}")
        y = g.Conv(y, kernel(RANDOM, 16, 16, 3, 3), pads=[1] * 4)
        y = g.Transpose(y, perm=[0, 2, 3, 1], name=f"out{layer}")
        x = g.Relu(g.Add(y, RANDOM.normal(size=16)))
    compiled = check(g.model(x))
    assert roles(compiled) == ["layout copy", *["conv 3x3, relu"] * 3]
    assert row(compiled, "in0").notes == ("copies 18,432 bytes to change their layout",)
    assert all(row(compiled, name).status is not Status.TASK for name in ("out0", "in1", "out2"))


def test_concat_and_split_along_channels_cost_no_task():
    g = Writer()
    left, right = g.Split(g.input("x", (1, 8, 5, 5)), [3, 5], axis=1, outputs=2)
    parts = g.Conv(left, kernel(RANDOM, 2, 3, 1, 1)), g.Conv(right, kernel(RANDOM, 7, 5, 1, 1))
    model = g.model(g.MaxPool(g.Concat(*parts, axis=1), kernel_shape=[2, 2]))
    assert roles(check(model)) == ["conv 1x1", "conv 1x1", "max pool 2x2"]


@pytest.mark.parametrize(
    ("size", "attributes", "note"),
    [
        (3, {"dilations": [2, 3], "pads": [2, 0, 1, 3]}, "stuffed with zeros to 5x7"),
        (11, {"strides": [4, 4], "pads": [2] * 4}, "stride 4x4 became stride 1"),
        (16, {"strides": [16, 16]}, "stride 16x16 became stride 1"),
        (7, {"strides": [5, 7], "auto_pad": "SAME_LOWER"}, "stride 5x7 became stride 1"),
    ],
)
def test_what_descriptors_lack_is_decomposed(size, attributes, note):
    g = Writer()
    x = g.input("x", (1, 3, 48, 48))
    compiled = check(g.model(g.Conv(x, kernel(RANDOM, 8, 3, size, size), name="c", **attributes)))
    assert note in row(compiled, "c").notes[0]


def chain(depth):
    g = Writer()
    x = g.input("x", (1, 8, 32, 32))
    for _ in range(depth):
        x = g.Conv(x, kernel(RANDOM, 8, 8, 1, 1))
    return g.model(x)


def test_intermediates_stay_in_l2_and_otherwise_share_scratch():
    tensor = 8 * 32 * 32 * 2
    for l2_bytes, in_l2, in_scratch in ((4 * tensor, 2, 0), (tensor, 1, 1), (tensor - 1, 0, 2)):
        program = check(chain(9), l2_bytes=l2_bytes).program
        assert program.l2_bytes == in_l2 * tensor
        assert program.buffers.get(SCRATCH_BAR, 0) == in_scratch * tensor


def test_compiling_twice_gives_the_same_program():
    model = chain(3)
    assert compile_model(model).program == compile_model(model).program


def test_padding_too_wide_for_one_task_stays_a_task_of_its_own():
    g = Writer()
    x = g.Pad(g.input("x", (1, 3, 8)), [0, 0, 31, 0, 0, 0])
    model = g.model(g.Conv(x, kernel(RANDOM, 4, 3, 3), pads=[1, 1]))
    assert roles(check(model)) == ["pad", "conv 1x3"]


def test_nearest_upsampling_as_older_exporters_write_it():
    g = Writer(10)
    check(g.model(g.Resize(g.input("x", (1, 3, 5, 7)), [1.0, 1, 2, 3])))
    g = Writer(11)
    rule = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"}
    check(g.model(g.Resize(g.input("x", (1, 3, 5, 7)), np.zeros(0), [1.0, 1, 2, 3], **rule)))


def test_a_node_with_several_matrices_reports_its_worst():
    g = Writer()
    exact = RANDOM.choice([-0.1, 0.1], (1, 256, 64))
    y = g.LSTM(g.input("x", (2, 1, 64)), kernel(RANDOM, 256, 64)[None], exact, hidden_size=64)
    [error] = compile_model(g.model(y), weights="int8").placement.weight_errors
    assert error > 1e-3
