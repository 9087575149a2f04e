"""Core ML's arithmetic, activations, reductions and casts."""

from typing import Any

import numpy as np
from onnx import helper

from ane_compiler.importers.coreml.translation import Translation, dtype_of, translates

_FP16_ROUNDING = 2.0**-11

# Some of these cannot go on the engine. Translated, they get ONNX's advice and can run on the host.
_UNARY = {
    **{name: name.title() for name in ("abs", "erf", "exp", "identity", "relu", "sigmoid")},
    **{name: name.title() for name in ("softplus", "sqrt", "tanh")},
    **{name: name.title() for name in ("ceil", "cos", "floor", "sign", "sin", "softsign", "tan")},
    **{name: name.title() for name in ("acos", "asin", "atan", "atanh", "cosh", "round", "sinh")},
    "logical_not": "Not",
}
_BINARY = {
    **{name: name.title() for name in ["add", "sub", "mul", "pow", "equal", "greater", "less"]},
    "greater_equal": "GreaterOrEqual",
    "less_equal": "LessOrEqual",
    "logical_and": "And",
    "logical_or": "Or",
    "logical_xor": "Xor",
    "maximum": "Max",
    "minimum": "Min",
    "real_div": "Div",
}
_WITH_PARAMETERS = {
    "elu": ("Elu", ["alpha"]),
    "leaky_relu": ("LeakyRelu", ["alpha"]),
    "sigmoid_hard": ("HardSigmoid", ["alpha", "beta"]),
    "softmax": ("Softmax", ["axis"]),
}
_REDUCTIONS = {
    **{f"reduce_{name}": f"Reduce{name.title()}" for name in ("max", "mean", "min", "prod", "sum")},
    "reduce_l1_norm": "ReduceL1",
    "reduce_l2_norm": "ReduceL2",
    "reduce_log_sum": "ReduceLogSum",
    "reduce_log_sum_exp": "ReduceLogSumExp",
    "reduce_sum_square": "ReduceSumSquare",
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


@translates("floor_div", "mod")
def _floored_division(t: Translation, op: Any) -> str:
    if dtype_of(op.outputs[0]).kind == "f":
        quotient = t.add("Floor", t.add("Div", op.x, op.y))
    else:
        quotient = t.add("Div", t.add("Sub", op.x, t.add("Mod", op.x, op.y)), op.y)
    return t.add("Sub", op.x, t.add("Mul", quotient, op.y)) if op.op_type == "mod" else quotient


@translates("exp2")
def _exp2(t: Translation, op: Any) -> str:
    return t.add("Exp", t.add("Mul", op.x, np.log(2)))


@translates("threshold")
def _threshold(t: Translation, op: Any) -> str:
    return t.add("Max", op.x, op.alpha)


@translates("thresholded_relu")
def _thresholded_relu(t: Translation, op: Any) -> str:
    """Unlike ONNX's, it keeps a value equal to the threshold."""
    if _starts_a_hard_swish(op):
        return t.tensor(op.x)
    below = np.nextafter(np.float32(t.value("alpha")), np.float32(-np.inf))
    return t.add("ThresholdedRelu", op.x, alpha=float(below))


def _starts_a_hard_swish(op: Any) -> bool:
    """coremltools writes PyTorch's with a threshold first, below which its gate is shut anyway."""
    [x] = op.outputs
    readers = {reader.op_type: reader for reader in x.child_ops}
    if sorted(reader.op_type for reader in x.child_ops) != ["mul", "sigmoid_hard"]:
        return False
    gate, product = readers["sigmoid_hard"], readers["mul"]
    slope, at_zero, threshold = (float(v.val) for v in (gate.alpha, gate.beta, op.alpha))
    private = list(gate.outputs[0].child_ops) == [product] and not {x, *gate.outputs}.intersection(
        op.enclosing_block.outputs
    )
    return private and slope > 0 and slope * threshold + at_zero < _FP16_ROUNDING


@translates("softplus_parametric")
def _softplus_parametric(t: Translation, op: Any) -> str:
    alpha, beta = (t.add("Reshape", v, [-1] + [1] * (op.x.rank - 2)) for v in (op.alpha, op.beta))
    return t.add("Mul", t.add("Softplus", t.add("Mul", op.x, beta)), alpha)


@translates("cumsum")
def _cumsum(t: Translation, op: Any) -> str:
    flags = {name: int(t.value(name, False)) for name in ("exclusive", "reverse")}
    return t.add("CumSum", op.x, t.value("axis", 0), **flags)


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
    if dtype_of(op.outputs[0]) != np.bool_:
        return t.add("Where", op.cond, op.a, op.b)
    return t.add("Or", t.add("And", op.cond, op.a), t.add("And", t.add("Not", op.cond), op.b))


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
