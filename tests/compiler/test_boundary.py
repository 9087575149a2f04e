"""What goes to the host beside the nodes that must, and what the report says of it."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from agreement import check, random_inputs, row
from ane_compiler import ModelError, PlacementError, Status, compile_model
from ane_compiler.stages import HostStage
from ane_compiler.writer import Writer
from ane_cosim.models import run_model
from ane_golden import InputWarning
from networks.small import kernel, mobilenet_block

RANDOM = np.random.default_rng(0)


def hosted(compiled):
    return {node.name for node in compiled.placement.nodes if node.status is Status.HOST}


def layer(g, x, name=""):
    return g.MatMul(x, kernel(RANDOM, 16, 16), name=name)


@pytest.mark.parametrize("dtype", [np.int64, np.float32])
def test_a_large_angle_never_passes_through_fp16(dtype):
    g = Writer()
    position = g.Cast(g.input("position", (4, 1), dtype), to=TensorProto.FLOAT)
    angle = g.Mul(g.Add(position, 0.5), np.geomspace(1, 1e-3, 8))
    waves = g.Sin(g.Concat(angle, g.Neg(angle), axis=1))
    inputs = {"position": np.arange(5001, 5005, dtype=dtype)[:, None]}
    compiled = check(g.model(layer(g, waves, "project")), inputs, allow_host=True)
    assert row(compiled, "project").status is Status.TASK


def test_positions_are_subtracted_before_they_become_fp16():
    g = Writer()
    position = g.Cast(g.input("position", (16,), np.int64), to=TensorProto.FLOAT)
    distance = g.Sub(g.Unsqueeze(position, [0]), g.Unsqueeze(position, [1]))
    model = g.model(g.Softmax(g.Mul(distance, 0.25), name="weights"))
    compiled = check(model, {"position": np.arange(70001, 70017)}, allow_host=True, tolerance=0.01)
    assert row(compiled, "weights").status is Status.TASK


def test_an_index_is_worked_out_on_the_host():
    g = Writer()
    index = g.Cast(g.Mul(g.input("x", (3,)), 4000.0), to=TensorProto.INT64)
    model = g.model(layer(g, g.Gather(RANDOM.normal(size=(4000, 16)), index)))
    check(model, {"x": np.float32([0.7001, 0.8004, 0.9009])}, allow_host=True)


def test_integer_sums_are_scaled_on_the_host():
    g = Writer()
    integers, scale, zero = g.DynamicQuantizeLinear(g.input("x", (2, 16)), outputs=3)
    sums = g.MatMulInteger(integers, np.full((16, 16), 200, np.uint8), zero)
    real = g.Mul(g.Mul(g.Cast(sums, to=TensorProto.FLOAT), scale), 1e-3)
    inputs = {"x": RANDOM.uniform(100, 200, (2, 16)).astype(np.float32)}
    compiled = check(g.model(layer(g, real, "after")), inputs, allow_host=True)
    assert row(compiled, "after").status is Status.TASK


def test_a_mask_of_ones_does_not_take_activations_to_the_host():
    g = Writer()
    mask = g.Cast(g.input("mask", (4, 1), np.int64), to=TensorProto.FLOAT, name="cast")
    model = g.model(layer(g, g.Mul(layer(g, g.input("x", (4, 16))), mask)))
    inputs = random_inputs(model) | {"mask": np.array([[1], [1], [0], [1]])}
    assert hosted(check(model, inputs, allow_host=True)) == {"cast"}


def test_only_cheap_work_between_two_host_nodes_joins_them():
    g = Writer()
    cheap = g.Relu(g.Add(g.Atan(g.input("x", (4, 16)), name="a"), 0.5, name="add"), name="relu")
    model = g.model(g.Atan(g.Relu(layer(g, g.Atan(cheap, name="b"))), name="c"))
    compiled = check(model, allow_host=True)
    assert hosted(compiled) == {"a", "add", "relu", "b", "c"}
    assert [isinstance(stage, HostStage) for stage in compiled.stages] == [True, False, True]


def test_a_node_is_pinned_by_name_or_pattern():
    model = mobilenet_block(4, 6)
    assert hosted(check(model, host=["logits"], tolerance=0.01)) == {"logits"}
    assert hosted(compile_model(model, host=["exp*"])) == {"expand", "expand.bn", "expand.act"}
    with pytest.raises(ModelError, match=r"no node 'logit' .* Similar names: logits"):
        compile_model(model, host=["logit"])


def test_pinning_one_node_does_not_allow_others():
    g = Writer()
    with pytest.raises(PlacementError, match=r"1 node cannot .*\n  'wave'"):
        compile_model(g.model(g.Sin(layer(g, g.input("x", (4, 16)), "a"), name="wave")), host=["a"])


def test_too_many_outputs_for_one_program_make_several():
    g, outputs = Writer(), []
    x = g.input("x", (2, 16))
    for _ in range(40):
        outputs.append(x := g.Add(x, 0.25))
    compiled = check(g.model(*outputs), allow_host=True)
    assert (len(compiled.stages), hosted(compiled)) == (2, set())


def after_a_data_dependent_shape(g):
    x = g.input("x", (1, 4, 50))
    x = g.Compress(x, g.Greater(g.ReduceSum(x, [0, 1], keepdims=0), -100.0), axis=2, name="choose")
    for _ in range(20):
        x = g.Relu(g.Conv(x, kernel(RANDOM, 4, 4, 3), pads=[1, 1]))
    return x


def test_the_hosts_share_counts_work_whose_size_depends_on_the_data():
    g = Writer()
    other = g.MatMul(g.input("y", (20, 16)), kernel(RANDOM, 16, 16))
    model = g.model(after_a_data_dependent_shape(g), other)
    measured = compile_model(model, random_inputs(model), allow_host=True).placement
    on_host, on_engine = 50 + 200 + 20 * (2 * 200 * 12 + 200), 200 + 2 * 20 * 256
    assert measured.host_share == pytest.approx(on_host / (on_host + on_engine))
    assert measured.uncounted == 0
    assert compile_model(model, allow_host=True).placement.uncounted == 41


def test_the_hosts_share_counts_a_recurrent_layers_products():
    g = Writer()
    weights = [kernel(RANDOM, 1, 16, 16) for _ in range(2)]
    steps = g.RNN(g.input("x", (5, 1, 16)), *weights, hidden_size=16, name="rnn")
    compiled = compile_model(g.model(layer(g, steps)), host=["rnn"])
    assert compiled.placement.host_share == pytest.approx(2 / 3)


def test_refusals_are_grouped_by_cause_without_their_effects():
    g = Writer()
    waves = [g.Sin(g.input(f"x{i}", (i + 1,)), name=f"wave{i}") for i in range(10)]
    with pytest.raises(PlacementError) as caught:
        compile_model(g.model(after_a_data_dependent_shape(g), *waves))
    heading, sines, *others = str(caught.value).splitlines()
    assert "nor 40 more for want of their results" in heading
    assert sines.startswith("  'wave0' (Sin), 'wave1' (Sin), 'wave2' (Sin) and 7 more: ")
    assert len(others) == 2
    assert caught.value.placement.nodes[-1].follows == "choose"


def test_the_host_is_not_advised_for_what_it_cannot_run():
    g = Writer()
    model = g.model(g.Relu(g.input("x", (4,)), name="mine"))
    model.graph.node[0].domain = "example"
    model.opset_import.append(helper.make_opsetid("example", 1))
    with pytest.raises(PlacementError, match="cannot run on the host either") as caught:
        compile_model(model)
    assert "--allow-host" not in str(caught.value)
    with pytest.raises(ModelError, match="'mine' cannot run on the host either"):
        compile_model(model, allow_host=True)


@pytest.mark.parametrize("host", [[], ["real"]])
def test_an_8_bit_input_is_clamped_wherever_it_is_read(host):
    g = Writer()
    y = g.DequantizeLinear(g.input("x", (1, 3), np.uint8), 1.0, name="real")
    compiled = compile_model(g.model(g.Relu(y)), host=host)
    assert hosted(compiled) == set(host)
    with pytest.warns(InputWarning, match="2 value.* clamped"):
        [got] = run_model(compiled, [[[300, -1, 7]]], backend="golden").outputs.values()
    assert got.tolist() == [[255, 0, 7]]
