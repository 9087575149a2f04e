"""Core ML's arithmetic, activations, reductions, casts and compressed weights."""

from typing import Any

import numpy as np
from onnx import helper

from ane_compiler.importers.coreml.translation import Translation, dtype_of, translates

# Some of these cannot go on the engine. Translated, they get ONNX's advice and can run on the host.
_UNARY = {
    **{name: name.title() for name in ("abs", "erf", "exp", "identity", "relu", "sigmoid")},
    **{name: name.title() for name in ("softplus", "sqrt", "tanh")},
    **{name: name.title() for name in ("ceil", "cos", "floor", "sign", "sin", "softsign", "tan")},
    "logical_not": "Not",
}
_BINARY = {
    **{name: name.title() for name in ["add", "sub", "mul", "pow", "equal", "greater", "less"]},
    "greater_equal": "GreaterOrEqual",
    "less_equal": "LessOrEqual",
    "logical_and": "And",
    "logical_or": "Or",
    "maximum": "Max",
    "minimum": "Min",
    "real_div": "Div",
}
_WITH_PARAMETERS = {
    "elu": ("Elu", ["alpha"]),
    "leaky_relu": ("LeakyRelu", ["alpha"]),
    "sigmoid_hard": ("HardSigmoid", ["alpha", "beta"]),
    "softmax": ("Softmax", ["axis"]),
    "thresholded_relu": ("ThresholdedRelu", ["alpha"]),
}
_REDUCTIONS = {
    f"reduce_{name}": f"Reduce{name.title()}" for name in ["max", "mean", "min", "prod", "sum"]
}


@translates(*_UNARY)
def _unary(t: Translation, op: Any) -> str:
    return t.add(_UNARY[op.op_type], op.x)


@translates(*_BINARY)
def _binary(t: Translation, op: Any) -> str:
    return t.add(_BINARY[op.op_type], op.x, op.y)


@translates("not_equal")
def _not_equal(t: Translation, op: Any) -> str:
    return t.add("Not", t.add("Equal", op.x, op.y))


@translates(*_WITH_PARAMETERS)
def _with_parameters(t: Translation, op: Any) -> str:
    operator, names = _WITH_PARAMETERS[op.op_type]
    return t.add(operator, op.x, **{name: t.value(name) for name in names})


@translates(*_REDUCTIONS)
def _reduce(t: Translation, op: Any) -> str:
    keep = int(t.value("keep_dims", False))
    return t.add(_REDUCTIONS[op.op_type], op.x, t.value("axes"), keepdims=keep)


@translates("reduce_argmax", "reduce_argmin")
def _position(t: Translation, op: Any) -> str:
    operator = "ArgMax" if op.op_type == "reduce_argmax" else "ArgMin"
    return t.add(operator, op.x, axis=t.value("axis", -1), keepdims=int(t.value("keep_dims", 0)))


@translates("rsqrt", "inverse", "log")
def _guarded(t: Translation, op: Any) -> str:
    epsilon = t.value("epsilon", 0.0)
    # The default epsilons are below FP16's smallest number, where they change nothing.
    x = t.add("Add", op.x, epsilon) if np.float16(epsilon) else op.x
    if op.op_type == "log":
        return t.add("Log", x)
    return t.add("Reciprocal", t.add("Sqrt", x) if op.op_type == "rsqrt" else x)


@translates("square")
def _square(t: Translation, op: Any) -> str:
    return t.add("Mul", op.x, op.x)


@translates("silu")
def _silu(t: Translation, op: Any) -> str:
    return t.add("Mul", op.x, t.add("Sigmoid", op.x))


@translates("gelu")
def _gelu(t: Translation, op: Any) -> str:
    mode = t.value("mode", "EXACT")
    if mode == "SIGMOID_APPROXIMATION":
        return t.add("Mul", op.x, t.add("Sigmoid", t.add("Mul", op.x, 1.702)))
    return t.add("Gelu", op.x, approximate="none" if mode == "EXACT" else "tanh")


@translates("clip", "relu6")
def _clip(t: Translation, op: Any) -> str:
    return t.add("Clip", op.x, *((op.alpha, op.beta) if op.op_type == "clip" else (0.0, 6.0)))


@translates("clamped_relu")
def _clamped_relu(t: Translation, op: Any) -> str:
    return t.add("Min", t.add("LeakyRelu", op.x, alpha=t.value("alpha")), op.beta)


@translates("prelu")
def _prelu(t: Translation, op: Any) -> str:
    return t.add("PRelu", op.x, t.add("Reshape", op.alpha, [-1] + [1] * (op.x.rank - 2)))


@translates("linear_activation")
def _linear_activation(t: Translation, op: Any) -> str:
    return t.add("Add", t.add("Mul", op.x, op.alpha), t.value("beta", 0.0))


@translates("scaled_tanh")
def _scaled_tanh(t: Translation, op: Any) -> str:
    return t.add("Mul", t.add("Tanh", t.add("Mul", op.x, op.beta)), op.alpha)


@translates("select")
def _select(t: Translation, op: Any) -> str:
    return t.add("Where", op.cond, op.a, op.b)


@translates("cast")
def _cast(t: Translation, op: Any) -> str:
    return t.add("Cast", op.x, to=helper.np_dtype_to_tensor_dtype(dtype_of(op.outputs[0])))


@translates("quantize", "dequantize")
def _quantization(t: Translation, op: Any) -> str:
    integers = op.outputs[0] if op.op_type == "quantize" else op.input
    zero_point = np.broadcast_to(
        np.asarray(t.value("zero_point", 0), dtype_of(integers)), op.scale.shape
    )
    operator = f"{op.op_type.title()}Linear"
    return t.add(operator, op.input, op.scale, zero_point, axis=t.value("axis", 1))


@translates("constexpr")
def _compressed_weights(t: Translation, op: Any) -> list[str]:
    """Expanded. 8-bit weights with a scale for each channel keep it, for the INT8 path."""
    if linear := _as_linear_quantization(t, op):
        return [linear]
    values = op.materialized_val_inference()
    return [t.tensor(value) for value in (values if len(op.outputs) > 1 else [values])]


def _as_linear_quantization(t: Translation, op: Any) -> str | None:
    if op.op_type == "constexpr_affine_dequantize":
        data, scale, zero_point = op.quantized_data.val, op.scale.val, op.zero_point.val
        axis = t.value("axis")
    elif op.op_type == "constexpr_blockwise_shift_scale":
        data, scale, zero_point = op.data.val, op.scale.val, op.offset.val if op.offset else 0
        axis = int(np.argmax(np.shape(scale)))
    else:
        return None
    if data is None or scale is None or zero_point is None or data.dtype not in (np.int8, np.uint8):
        return None
    scale, zero_point = (term.ravel() for term in np.broadcast_arrays(scale, zero_point))
    if zero_point.dtype.kind == "f" or scale.size not in (1, data.shape[axis]):
        return None
    if op.op_type == "constexpr_blockwise_shift_scale" and scale.size != max(op.scale.shape):
        return None
    shape = () if scale.size == 1 else scale.shape
    terms = scale.reshape(shape), zero_point.astype(data.dtype).reshape(shape)
    return t.add("DequantizeLinear", data, *terms, axis=axis)
