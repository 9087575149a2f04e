"""onnxruntime's own operators, as its quantisers and its transformer optimiser write them."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from ane_compiler.errors import Refusal
from ane_compiler.graph import ops
from ane_compiler.graph.activations import FITTED_SIGMOID, Activation
from ane_compiler.graph.nodes import GraphTensor
from ane_compiler.importers.onnx_ops import context
from ane_compiler.importers.onnx_ops.context import RUNTIME_CONVERTERS, Context
from ane_compiler.importers.onnx_ops.layers import LayerWeights, linear
from ane_compiler.importers.onnx_ops.normalization import normalize, softmax
from ane_compiler.importers.onnx_ops.pooling import average_pool
from ane_compiler.importers.onnx_ops.quantization import (
    dequantized,
    integer_bias,
    quantized,
    quantized_weights,
)

converts = partial(context.converts, table=RUNTIME_CONVERTERS)


@converts("QLinearAdd", "QLinearMul")
def _arithmetic(c: Context) -> GraphTensor:
    kind: ops.BinaryKind = "add" if c.kind == "QLinearAdd" else "mul"
    return quantized(c, c.binary(kind, dequantized(c, 0), dequantized(c, 3)), 6)


@converts("QLinearSigmoid", "QLinearLeakyRelu")
def _activation(c: Context) -> GraphTensor:
    function = FITTED_SIGMOID
    if c.kind == "QLinearLeakyRelu":
        function = Activation("leaky_relu", (c.attribute("alpha", 0.01),))
    return quantized(c, c.activate(dequantized(c, 0), function), 3)


@converts("QLinearSoftmax")
def _softmax(c: Context) -> GraphTensor:
    return quantized(c, softmax(c, dequantized(c, 0), c.attribute("opset")), 3)


@converts("QLinearConcat")
def _concat(c: Context) -> GraphTensor:
    parts = [quantized(c, dequantized(c, i), 0) for i in range(2, len(c.node.proto.input), 3)]
    return c.concat(parts, c.attribute("axis") % parts[0].rank)


@converts("QLinearAveragePool", "QLinearGlobalAveragePool")
def _average_pool(c: Context) -> GraphTensor:
    if c.attribute("channels_last"):
        raise Refusal("its channels are last", "save the model before onnxruntime lays it out")
    x = dequantized(c, 0)
    if c.kind == "QLinearAveragePool":
        return quantized(c, average_pool(c, x, c.result_shape()), 3)
    return quantized(c, c.reduce(x, ops.Reduce("mean", tuple(range(2, x.rank)))), 3)


@converts("QGemm")
def _gemm(c: Context) -> GraphTensor:
    x = c.swap(dequantized(c, 0)) if c.attribute("transA") else dequantized(c, 0)
    y = linear(c, x, quantized_weights(c, transposed=not c.attribute("transB")))
    alpha = c.attribute("alpha", 1.0)
    y = c.affine(y, alpha, alpha * integer_bias(c, 6))
    return quantized(c, y, 7) if c.name(7) else y


@converts("MatMulNBits")
def _packed_matmul(c: Context) -> GraphTensor:
    """The weights are unpacked when compiling: the engine has no scale for a block of them."""
    outputs, inputs, block = (c.attribute(name) for name in ("N", "K", "block_size"))
    bits, blocks = c.attribute("bits", 4), -(-inputs // block)
    if c.name(4) or bits not in (2, 4, 8):
        raise Refusal("its weights are reordered, or not of 2, 4 or 8 bits", "quantise to 4 bits")
    zeros = c.optional(3, "zero points", float(1 << bits - 1))
    if zeros.dtype == np.uint8:
        zeros = _unpacked(zeros.reshape(outputs, -1), bits)[:, :blocks]
    values = _unpacked(c.fixed(1, "kernel").reshape(outputs, blocks, -1), bits).astype(np.float32)
    values -= zeros.reshape(outputs, blocks, 1) if c.name(3) else zeros
    values *= c.floats(2, "scales").reshape(outputs, blocks, 1)
    y = linear(c, c.real(0), LayerWeights(values.reshape(outputs, -1)[:, :inputs]))
    return c.binary("add", y, c.real(5)) if c.name(5) else y


def _unpacked(packed: NDArray[np.uint8], bits: int) -> NDArray[np.uint8]:
    fields = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    return np.asarray(fields.reshape(*packed.shape[:-1], -1))


@converts("Gelu", "BiasGelu", "FastGelu", "QuickGelu")
def _gelu(c: Context) -> GraphTensor:
    x = c.binary("add", c.real(0), c.real(1)) if c.name(1) else c.real(0)
    if c.kind == "QuickGelu":
        return c.activate(x, Activation("swish", (c.attribute("alpha", 1.702),)))
    return c.activate(x, Activation("gelu_tanh" if c.kind == "FastGelu" else "gelu"))


@converts("SimplifiedLayerNormalization")
def _rms_norm(c: Context) -> GraphTensor:
    return c.binary("mul", normalize(c, c.real(0), c.attribute("axis", -1), False), c.real(1))


@converts("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def _add_and_norm(c: Context) -> list[GraphTensor]:
    centred = c.kind == "SkipLayerNormalization"
    bias, total = 4 if centred else 3, c.real(0)
    if any(name in c.model.needed for name in c.node.proto.output[1:3]):
        raise Refusal("its statistics are used", "export for inference, without them")
    if c.name(bias):
        total = c.binary("add", total, c.real(bias))
    total = c.binary("add", total, c.real(1))
    y = c.add(ops.Normalize((total.rank - 1,), c.attribute("epsilon", 1e-12), centred), [total])
    y = c.binary("mul", y, c.real(2))
    return [c.binary("add", y, c.real(3)) if centred and c.name(3) else y, total, total, total]
