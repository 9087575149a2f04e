"""Results that go wrong in FP16 are reported."""

import numpy as np
import pytest

from agreement import random_inputs
from ane_compiler import compile_model
from ane_cosim.models import OverflowWarning, profile, reports, run_model
from networks.small import mobilenet_block
from networks.writer import Writer


@pytest.mark.filterwarnings("error")
def test_a_run_names_the_first_node_that_saturates():
    g = Writer()
    x = g.MatMul(g.Sin(g.Relu(g.input("x", (2, 3)))), np.full((3, 3), 2e4), name="large")
    compiled = compile_model(g.model(g.Softmax(x)), allow_host=True)
    run_model(compiled, [np.full((2, 3), 0.1)], backend="golden")
    with pytest.warns(OverflowWarning, match="node 'large'"):
        run_model(compiled, [np.ones((2, 3))], backend="golden")


def test_a_run_names_an_output_that_overflows():
    g = Writer()
    x = g.input("x", (2, 3))
    compiled = compile_model(g.model(g.Mul(x, x, name="square")))
    with pytest.warns(OverflowWarning, match="FP16.* node 'square'"):
        run_model(compiled, [np.full((2, 3), 300.0)], backend="golden")


def test_the_profile_compares_every_layer_down_to_the_last():
    model = mobilenet_block(4, 6)
    result = profile(compile_model(model), random_inputs(model), backend="golden")
    assert result.layers[-1].name == "logits"
    assert [layer.name for layer in result.layers if layer.error is None] == []


def test_a_profile_with_nothing_on_the_engine_says_so():
    g = Writer()
    compiled = compile_model(g.model(g.Sin(g.input("x", (2,)))), allow_host=True)
    backend, _ = reports.findings(profile(compiled, [np.ones(2)], backend="golden"))
    assert "no node runs on the engine" in backend
