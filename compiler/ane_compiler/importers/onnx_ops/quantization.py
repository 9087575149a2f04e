"""8-bit tensors: QuantizeLinear, DequantizeLinear, and the operators that include both."""

from typing import Any

import numpy as np

from ane_compiler.errors import Refusal
from ane_compiler.graph import ops
from ane_compiler.graph.nodes import REAL, GraphTensor
from ane_compiler.importers.onnx_ops.context import Context, converts
from ane_compiler.importers.onnx_ops.layers import Weights, along, convolve, linear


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


def _quantized(c: Context, x: GraphTensor, position: int) -> GraphTensor:
    dtype = c.model.dtype(c.node.writes[0])
    return c.add(ops.Quantize(_quantization(c, position, dtype)), [x], dtype=dtype)


@converts("QuantizeLinear")
def _quantize(c: Context) -> GraphTensor:
    return _quantized(c, c.real(0), 1)


@converts("DequantizeLinear")
def _dequantize(c: Context) -> GraphTensor:
    quantization = _quantization(c, 1, c.model.dtype(c.name(0)))
    return c.add(ops.Dequantize(quantization), [c.stored(0)], dtype=REAL)


@converts("QLinearConv", "QLinearMatMul")
def _quantized_layer(c: Context) -> GraphTensor:
    source = _quantization(c, 1, c.model.dtype(c.name(0)))
    x = c.add(ops.Dequantize(source), [c.stored(0)], dtype=REAL)
    integers = c.fixed(3, "kernel").astype(np.float32)
    if c.kind == "QLinearMatMul":
        if integers.ndim != 2:
            raise Refusal("its weights are not one matrix", "use MatMul in QDQ format")
        integers = integers.T
    steps, zero_points = (
        along(c.fixed(position, "weight scale").astype(np.float32), 0, integers.ndim)
        for position in (4, 5)
    )
    weights = Weights((integers - zero_points) * steps, np.broadcast_to(steps, integers.shape))
    if c.kind == "QLinearMatMul":
        return _quantized(c, linear(c, x, weights), 6)
    bias = c.optional(8, "bias", 0) * source.step * steps.ravel()
    return _quantized(c, convolve(c, x, weights, bias), 6)
