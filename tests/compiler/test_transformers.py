import numpy as np
import pytest

from agreement import check, random_inputs, roles, row
from ane_compiler import Status, compile_model
from ane_cosim.models import profile
from ane_golden.program import SCRATCH_BAR
from attention import attention
from networks.small import kernel
from networks.writer import Writer

RANDOM = np.random.default_rng(0)
LOWEST = float(np.finfo(np.float32).min)


@pytest.mark.parametrize("shape", [(1, 32, 64), (1, 1, 64), (2, 7, 24), (1, 49, 128), (3, 33, 20)])
def test_attention(shape):
    g = Writer()
    check(g.model(attention(g, g.input("x", shape), shape, heads=2)))


def test_one_task_writes_the_kernel_that_the_next_names():
    g = Writer()
    compiled = check(g.model(attention(g, g.input("x", (1, 32, 64)), (1, 32, 64), heads=2)))
    tasks = compiled.program.tasks()
    for name in ("scores", "mix"):
        write, product = (tasks[i] for i in row(compiled, name).tasks[-2:])
        assert write.result.bar == product.kernel_bar == SCRATCH_BAR
        assert write.result.offset == product.per_core("coeff_base")[0]
        assert product.groups == 2


def test_the_rewrite_removes_the_transposes_around_each_matmul():
    g = Writer()
    x = g.input("x", (1, 64, 96))
    for _ in range(4):
        x = g.Relu(g.MatMul(x, kernel(RANDOM, 96, 96)))
    model = g.model(x)
    assert roles(check(model, tolerance=5e-3)) == ["layout copy", *["conv 1x1, relu"] * 4]
    assert roles(check(model, tolerance=5e-3, rewrite=False)).count("layout copy") == 8


def primitive_norm(g, x, centred):
    x = g.Sub(x, g.ReduceMean(x, [-1])) if centred else x
    return g.Div(x, g.Sqrt(g.Add(g.ReduceMean(g.Pow(x, 2.0), [-1]), 1e-12)))


@pytest.mark.parametrize("size", [1e-3, 1.0, 3000.0])
@pytest.mark.parametrize("centred", [True, False])
def test_norms_in_primitives_neither_overflow_nor_vanish(centred, size):
    g = Writer()
    model = g.model(primitive_norm(g, g.input("x", (1, 5, 48)), centred))
    compiled = check(model, {"x": random_inputs(model)["x"] * size})
    assert all(role.startswith("norm") for role in roles(compiled))


def mean_square(g, x):
    return g.ReduceMean(g.Mul(x, x), [-1])


def pytorch_rms_norm(g, x, gain):
    return g.Mul(gain, g.Mul(x, g.Div(1.0, g.Sqrt(g.Add(mean_square(g, x), 1e-6)))))


def core_ml_rms_norm(g, x, gain):
    spread = g.Add(g.Add(mean_square(g, x), 2e4), 1e4)  # Epsilons large enough to show.
    return g.Mul(g.Mul(x, g.Reciprocal(g.Sqrt(spread))), gain)


def keras_layer_norm(g, x, gain):
    mean = g.ReduceMean(x, [-1])
    factor = g.Mul(g.Reciprocal(g.Sqrt(g.Add(mean_square(g, g.Sub(x, mean)), 1e-3))), gain)
    return g.Add(g.Mul(x, factor), g.Sub(gain[::-1], g.Mul(mean, factor)))


def flax_layer_norm(g, x, gain):
    mean = g.ReduceMean(x, [-1])
    variance = g.Sub(mean_square(g, x), g.Mul(mean, mean))
    return g.Mul(g.Sub(x, mean), g.Mul(g.Pow(g.Add(variance, 1e-6), -0.5), gain))


@pytest.mark.parametrize(
    "norm", [pytorch_rms_norm, core_ml_rms_norm, keras_layer_norm, flax_layer_norm]
)
def test_each_frameworks_norm_is_recognised(norm):
    g = Writer()
    model = g.model(norm(g, g.input("x", (2, 5, 48)), RANDOM.normal(size=48)))
    check(model, {"x": random_inputs(model)["x"] * 500 + 300})


def test_a_centred_tensor_over_its_uncentred_rms_is_no_layer_norm():
    g = Writer()
    x = g.input("x", (5, 48))
    model = g.model(g.Div(g.Sub(x, g.ReduceMean(x, [-1])), g.Sqrt(mean_square(g, x))))
    check(model, {"x": random_inputs(model)["x"] + 2})


def test_softmax_in_primitives_does_not_overflow():
    g = Writer()
    powers = g.Exp(g.input("x", (6, 40)))
    model = g.model(g.Div(powers, g.ReduceSum(powers, [1])))
    check(model, {"x": random_inputs(model)["x"] * 8})


@pytest.mark.parametrize("spelling", ["product", "subtracted", "added input", "where", "constant"])
def test_masks_survive_fp16(spelling):
    g, shape = Writer(), (1, 8, 16)
    keep = np.arange(8).reshape(1, 1, 1, 8) < 5
    causal = np.tri(8, dtype=bool)
    masks = {
        "product": (keep.astype(np.float32), lambda s: g.Add(s, g.Mul(g.Sub(1.0, "m"), LOWEST))),
        "subtracted": (keep.astype(np.float32), lambda s: g.Sub(s, g.Mul(g.Sub(1.0, "m"), 1e9))),
        "added input": (np.where(keep, 0, LOWEST).astype(np.float32), lambda s: g.Add(s, "m")),
        "where": (keep, lambda s: g.Where("m", s, -np.inf)),
        "constant": (keep, lambda s: g.Where(causal, s, LOWEST)),
    }
    values, mask = masks[spelling]
    g.input("m", values.shape, values.dtype)
    model = g.model(attention(g, g.input("x", shape), shape, 2, mask))
    inputs = random_inputs(model) | {"m": values}
    assert profile(check(model, inputs), inputs, backend="golden").first_wrong is None


def test_a_wholly_masked_row_stays_finite():
    g = Writer()
    scores = g.Add(g.input("x", (2, 8)), np.array([[0.0], [LOWEST]]))
    check(g.model(g.Softmax(scores, axis=-1)))


def test_a_mask_on_logits_does_not_become_a_bias():
    g = Writer()
    logits = g.MatMul(g.input("x", (2, 16)), kernel(RANDOM, 8, 16).T)
    model = g.model(g.Softmax(g.Add(logits, [0.0] * 6 + [LOWEST] * 2)))
    compiled = check(model, calibrate=True)
    assert profile(compiled, random_inputs(model), backend="golden").first_wrong is None


def linear(size):
    g = Writer()
    return g.model(g.MatMul(g.input("x", (4, 256)), size * kernel(RANDOM, 8, 256).T, name="fc"))


def test_small_weights_are_rescaled_and_reported():
    assert "rescaled by 2^" in row(check(linear(1e-3)), "fc").notes[0]


def test_rescaling_leaves_room_for_large_inputs_of_one_sign():
    g = Writer()
    model = g.model(g.MatMul(g.input("x", (1, 1024)), np.full((1024, 2), 2.0**-14), name="fc"))
    compiled = check(model, {"x": np.full((1, 1024), 4000, np.float32)})
    assert "rescaled by 2^6" in row(compiled, "fc").notes[0]


@pytest.mark.parametrize(("weights", "activations"), [(1.0, 2e-4), (2.0, 6000.0)])
def test_calibration_cures_what_the_profile_finds(weights, activations):
    model = linear(weights)
    inputs = {"x": random_inputs(model)["x"] * activations}
    before = profile(compile_model(model), inputs, backend="golden")
    assert before.first_wrong.name == "fc"
    assert before.first_wrong.saturated if activations > 1 else before.first_wrong.dropped
    assert "on the example" in row(check(model, inputs, calibrate=True), "fc").notes[0]


def test_only_the_look_up_runs_on_the_host():
    g = Writer()
    ids = g.input("ids", (1, 6), np.int64)
    x = g.Gather(RANDOM.normal(size=(50, 16)), ids, name="embed")
    model = g.model(attention(g, x, (1, 6, 16), heads=4))
    compiled = check(model, {"ids": np.array([[3, 1, 4, 1, 5, 9]])}, allow_host=True)
    assert [n.name for n in compiled.placement.nodes if n.status is Status.HOST] == ["embed"]
    assert 0 < compiled.placement.host_share < 0.01
