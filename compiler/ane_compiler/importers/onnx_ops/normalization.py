"""Batch, layer, RMS, instance and group norm, and softmax."""

import math

import numpy as np

from ane_compiler.errors import Refusal
from ane_compiler.graph import ops
from ane_compiler.graph.activations import RECIPROCAL, RSQRT, SQRT, SQUARE
from ane_compiler.graph.nodes import GraphTensor
from ane_compiler.importers.onnx_ops.context import Context, converts
from ane_compiler.importers.onnx_ops.layers import along
from ane_compiler.importers.onnx_ops.reductions import length

_FIRST_WEIGHTS_BY_CHANNEL = 21
_FIRST_ONE_AXIS_SOFTMAX = 13


def normalize(c: Context, x: GraphTensor, first_axis: int, centred: bool = True) -> GraphTensor:
    axes = tuple(range(first_axis % x.rank, x.rank))
    return c.add(ops.Normalize(axes, c.attribute("epsilon", 1e-5), centred), [x])


def _channel_vectors(c: Context, x: GraphTensor, *names: str) -> list[ops.Floats]:
    vectors = [c.fixed(1 + i, name).astype(float) for i, name in enumerate(names)]
    if x.rank < 2 or any(vector.size != x.shape[1] for vector in vectors):
        raise Refusal("its weights are not one for each channel", "export the model again")
    return [along(vector, 1, x.rank) for vector in vectors]


@converts("BatchNormalization")
def _batch_norm(c: Context) -> GraphTensor:
    if c.attribute("training_mode") or len(c.node.writes) > 1:
        raise Refusal("it is in training mode", "export the model in evaluation mode")
    x = c.real(0)
    gain, bias, mean, variance = _channel_vectors(c, x, "scale", "bias", "mean", "variance")
    with np.errstate(all="ignore"):
        scale = gain / np.sqrt(variance + c.attribute("epsilon", 1e-5))
        return c.affine(x, scale, bias - mean * scale)


@converts("LayerNormalization", "RMSNormalization")
def _layer_norm(c: Context) -> list[GraphTensor]:
    x, axis = c.real(0), c.attribute("axis", -1)
    y = c.binary("mul", normalize(c, x, axis, c.kind == "LayerNormalization"), c.real(1))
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
    return c.affine(normalize(c, x, 2), *_channel_vectors(c, x, "scale", "bias"))


@converts("GroupNormalization")
def _group_norm(c: Context) -> GraphTensor:
    x, groups = c.real(0), c.attribute("num_groups")
    if groups < 1 or x.shape[1] % groups:
        raise Refusal(f"{groups} groups do not divide its channels", "export the model again")
    grouped = c.reshape(x, (x.shape[0], groups, x.shape[1] // groups, *x.shape[2:]))
    y = normalize(c, grouped, 2)
    if c.model.opset < _FIRST_WEIGHTS_BY_CHANNEL:
        return c.reshape(c.affine(y, *_channel_vectors(c, y, "scale", "bias")), x.shape)
    return c.affine(c.reshape(y, x.shape), *_channel_vectors(c, x, "scale", "bias"))


@converts("LpNormalization")
def _unit_length(c: Context) -> GraphTensor:
    x = c.real(0)
    norm = length(c, x, (c.attribute("axis", -1) % x.rank,), c.attribute("p", 2))
    return c.binary("mul", x, c.activate(norm, RECIPROCAL))


@converts("MeanVarianceNormalization")
def _standardise(c: Context) -> GraphTensor:
    x = c.real(0)
    axes = tuple(
        sorted({axis % x.rank for axis in c.attribute("axes", (0, 2, 3)) or range(x.rank)})
    )
    centred = c.binary("sub", x, c.reduce(x, ops.Reduce("mean", axes)))
    variance = c.reduce(c.activate(centred, SQUARE), ops.Reduce("mean", axes))
    spread = c.affine(c.activate(variance, SQRT), 1.0, c.attribute("epsilon", 1e-9))
    return c.binary("mul", centred, c.activate(spread, RECIPROCAL))


@converts("Softmax", "LogSoftmax")
def _softmax(c: Context) -> GraphTensor:
    return softmax(c, c.real(0), c.model.opset)


def softmax(c: Context, x: GraphTensor, opset: int) -> GraphTensor:
    old = opset < _FIRST_ONE_AXIS_SOFTMAX
    axis = c.attribute("axis", 1 if old else -1) % x.rank
    # It used to cover every axis from `axis` on.
    rows = c.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:]))) if old else x
    y = c.log_softmax(rows, axis) if c.kind == "LogSoftmax" else c.add(ops.Softmax(axis), [rows])
    return c.reshape(y, x.shape)
