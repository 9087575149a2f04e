"""8-bit tensors: QuantizeLinear, DequantizeLinear, and the operators that include both."""

from typing import Any

import numpy as np

from ane_compiler.errors import Refusal
from ane_compiler.graph import ops
from ane_compiler.graph.builder import constant
from ane_compiler.graph.nodes import REAL, GraphTensor
from ane_compiler.importers.onnx_ops.context import RUNTIME_CONVERTERS, Context, converts
from ane_compiler.importers.onnx_ops.layers import LayerWeights, along, convolve, linear, product


def _quantization(c: Context, position: int, dtype: np.dtype[Any] | None) -> ops.Quantization:
    """From the scale at `position` and the zero point after it."""
    if dtype not in (np.int8, np.uint8):
        raise Refusal(f"the engine has no {dtype} tensors", "quantise to int8 or uint8")
    steps = np.unique(c.fixed(position, "scale").astype(float))
    zero_points = np.unique(c.optional(position + 1, "zero point", 0))
    if len(steps) != 1 or len(zero_points) != 1:
        raise Refusal(
            "a task has one scale and one zero point for a whole activation tensor",
            "quantise activations per tensor; weights may stay per channel",
        )
    if not 0 < steps[0] < np.inf:
        raise Refusal(f"its scale is {steps[0]}", "calibrate the model again")
    return ops.Quantization(float(steps[0]), int(zero_points[0]), dtype == np.int8)


def quantized(c: Context, x: GraphTensor, position: int) -> GraphTensor:
    dtype = c.model.dtype(c.node.writes[0])
    return c.add(ops.Quantize(_quantization(c, position, dtype)), [x], dtype=dtype)


def dequantized(c: Context, position: int) -> GraphTensor:
    """The input at `position`, with the scale and the zero point that follow it."""
    quantization = _quantization(c, position + 1, c.model.dtype(c.name(position)))
    x = c.stored(position)
    if x.data is not None:
        return constant((x.data.astype(float) - quantization.zero_point) * quantization.step)
    return c.add(ops.Dequantize(quantization), [x], dtype=REAL)


def quantized_weights(c: Context, transposed: bool) -> LayerWeights:
    """Inputs 3 to 5 of a quantised layer, with the outputs along axis 0."""
    integers = c.fixed(3, "kernel").astype(np.float32)
    integers = integers.T if transposed else integers
    steps, zero_points = (
        along(values.astype(np.float32), 0, integers.ndim)
        for values in (c.fixed(4, "weight scale"), c.optional(5, "weight zero point", 0))
    )
    return LayerWeights((integers - zero_points) * steps, np.broadcast_to(steps, integers.shape))


@converts("QuantizeLinear")
@converts("QuantizeLinear", table=RUNTIME_CONVERTERS)
def _quantize(c: Context) -> GraphTensor:
    return quantized(c, c.real(0), 1)


@converts("DequantizeLinear")
@converts("DequantizeLinear", table=RUNTIME_CONVERTERS)
def _dequantize(c: Context) -> GraphTensor:
    return dequantized(c, 0)


@converts("QLinearConv")
def _quantized_conv(c: Context) -> GraphTensor:
    x, weights = dequantized(c, 0), quantized_weights(c, transposed=False)
    return quantized(c, convolve(c, x, weights, integer_bias(c, 8)), 6)


def integer_bias(c: Context, position: int) -> ops.Floats:
    """It counts steps of the input times steps of the weights."""
    units = c.fixed(1, "scale").astype(float).ravel() * c.fixed(4, "weight scale").ravel()
    return np.asarray(c.optional(position, "bias", 0) * units)


@converts("QLinearMatMul")
def _quantized_matmul(c: Context) -> GraphTensor:
    x = dequantized(c, 0)
    if c.is_constant(3) and c.fixed(3, "kernel").ndim == 2:
        return quantized(c, linear(c, x, quantized_weights(c, transposed=True)), 6)
    return quantized(c, c.reshape(product(c, x, dequantized(c, 3)), c.result_shape()), 6)
