"""Compiles a model, runs it on the golden model, and compares it with onnxruntime."""

import numpy as np

from ane_compiler import compile_model
from ane_cosim.models import run_model
from networks.reference import float32


def random_inputs(model, seed=0):
    """Normal values that FP16 holds exactly."""
    random = np.random.default_rng(seed)
    return {
        value.name: random.normal(size=[d.dim_value for d in value.type.tensor_type.shape.dim])
        .astype(np.float16)
        .astype(np.float32)
        for value in model.graph.input
    }


def check(model, inputs=None, *, tolerance=3e-3, **options):
    """No element may be off by more than `tolerance` of its tensor's largest."""
    inputs = random_inputs(model) if inputs is None else inputs
    compiled = compile_model(model, inputs, **options)
    got = run_model(compiled, inputs, backend="golden").outputs
    for name, wanted in float32(model, inputs).items():
        assert got[name].shape == wanted.shape
        slack = tolerance * float(np.abs(wanted.astype(float)).max())
        np.testing.assert_allclose(got[name].astype(float), wanted, rtol=0, atol=slack)
    return compiled


def roles(compiled):
    return [task.role for task in compiled.placement.tasks]


def row(compiled, name):
    return next(node for node in compiled.placement.nodes if node.name == name)
