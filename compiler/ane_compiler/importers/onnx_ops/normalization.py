"""Batch, layer, RMS, instance and group norm, and softmax."""

import math

import numpy as np

from ane_compiler.errors import Refusal
from ane_compiler.graph import ops
from ane_compiler.graph.activations import RSQRT, SQUARE
from ane_compiler.graph.nodes import GraphTensor
from ane_compiler.importers.onnx_ops.context import Context, converts
from ane_compiler.importers.onnx_ops.layers import along


def _normalize(c: Context, x: GraphTensor, first_axis: int, centred: bool = True) -> GraphTensor:
    axes = tuple(range(first_axis % x.rank, x.rank))
    return c.add(ops.Normalize(axes, c.attribute("epsilon", 1e-5), centred), [x])


def _channel_vectors(c: Context, x: GraphTensor, *names: str) -> list[ops.Floats]:
    vectors = [c.fixed(1 + i, name).astype(float) for i, name in enumerate(names)]
    if x.rank < 2 or any(vector.size != x.shape[1] for vector in vectors):
        raise Refusal("its weights are not one for each channel", "export at opset 21 or later")
    return [along(vector, 1, x.rank) for vector in vectors]


@converts("BatchNormalization")
def _batch_norm(c: Context) -> GraphTensor:
    if c.attribute("training_mode"):
        raise Refusal("it is in training mode", "export the model in evaluation mode")
    x = c.real(0)
    gain, bias, mean, variance = _channel_vectors(c, x, "scale", "bias", "mean", "variance")
    with np.errstate(all="ignore"):
        scale = gain / np.sqrt(variance + c.attribute("epsilon", 1e-5))
        return c.affine(x, scale, bias - mean * scale)


@converts("LayerNormalization", "RMSNormalization")
def _layer_norm(c: Context) -> list[GraphTensor]:
    x, axis = c.real(0), c.attribute("axis", -1)
    y = c.binary("mul", _normalize(c, x, axis, c.kind == "LayerNormalization"), c.real(1))
    results = [c.binary("add", y, c.real(2)) if c.name(2) else y]
    if len(c.node.proto.output) > 1:
        average = ops.Reduce("mean", tuple(range(axis % x.rank, x.rank)))
        mean = c.reduce(x, average)
        variance = c.reduce(c.activate(c.binary("sub", x, mean), SQUARE), average)
        results += [mean, c.activate(c.affine(variance, 1, c.attribute("epsilon", 1e-5)), RSQRT)]
    return results


@converts("InstanceNormalization")
def _instance_norm(c: Context) -> GraphTensor:
    x = c.real(0)
    return c.affine(_normalize(c, x, 2), *_channel_vectors(c, x, "scale", "bias"))


@converts("GroupNormalization")
def _group_norm(c: Context) -> GraphTensor:
    x, groups = c.real(0), c.attribute("num_groups")
    weights = _channel_vectors(c, x, "scale", "bias")
    if groups < 1 or x.shape[1] % groups:
        raise Refusal(f"{groups} groups do not divide its channels", "export the model again")
    grouped = c.reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    return c.affine(c.reshape(_normalize(c, grouped, 2), x.shape), *weights)


@converts("Softmax")
def _softmax(c: Context) -> GraphTensor:
    x = c.real(0)
    if c.model.opset >= 13:
        return c.add(ops.Softmax(c.attribute("axis", -1) % x.rank), [x])
    # Until opset 13 it covered every axis from `axis` on.
    axis = c.attribute("axis", 1) % x.rank
    rows = c.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
    return c.reshape(c.add(ops.Softmax(axis), [rows]), x.shape)
