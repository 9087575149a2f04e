"""Each operator against onnxruntime, over opsets, attributes and shapes."""

import os

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from ane_compiler import PlacementError, compile_model
from ane_cosim.models import run_model
from networks.reference import float32
from random_nodes import FAMILIES, Draw

SEEDS = int(os.environ.get("ANESIM_RANDOM_NODES", "25"))


def disagreement(draw):
    """None if one side does not take the node, or onnxruntime strays from ONNX's evaluator."""
    try:
        expected = float32(draw.model, draw.inputs)
    except Exception:  # onnxruntime's errors have no common base class.
        return None
    if not all(wanted.size and np.abs(wanted).max() < 6e4 for wanted in expected.values()):
        return None
    try:
        compiled = compile_model(draw.model, draw.inputs)
    except PlacementError:
        return None
    outputs = run_model(compiled, draw.inputs, backend="golden").outputs
    problem = difference(outputs, expected)
    if problem:
        reference = ReferenceEvaluator(draw.model).run(None, draw.inputs)
        if not difference(outputs, dict(zip(expected, reference, strict=True))):
            return None
    return problem


def difference(outputs, expected):
    for name, wanted in expected.items():
        if outputs[name].shape != wanted.shape:
            return f"{outputs[name].shape}, not {wanted.shape}"
        error = np.abs(outputs[name] - wanted).max() / max(np.abs(wanted).max(), 1)
        if not error < 0.01:
            return f"{error:.1%} off"
    return ""


@pytest.mark.parametrize("family", FAMILIES)
def test_random_nodes_agree_with_onnxruntime(family):
    outcomes = {seed: disagreement(Draw(family, seed)) for seed in range(SEEDS)}
    assert {seed: outcome for seed, outcome in outcomes.items() if outcome} == {}
    assert list(outcomes.values()).count("") > SEEDS / 2
