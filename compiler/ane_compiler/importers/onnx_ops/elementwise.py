"""Arithmetic, activations, casts and selection."""

from functools import partial, reduce

import numpy as np

from ane_compiler.errors import Refusal
from ane_compiler.graph import ops
from ane_compiler.graph.activations import ABS, RECIPROCAL, RELU, RSQRT, SQRT, Activation
from ane_compiler.graph.nodes import REAL, GraphTensor
from ane_compiler.importers.onnx_ops.context import Context, converts, engine_type

_BINARY: dict[str, ops.BinaryKind] = {
    "Add": "add",
    "Sum": "add",
    "Mean": "add",
    "Sub": "sub",
    "Mul": "mul",
    "Max": "max",
    "Min": "min",
}

# Each operator's function, and the attributes that are its parameters, with their defaults.
_ACTIVATIONS: dict[str, tuple[str, dict[str, float]]] = {
    "Abs": ("abs", {}),
    "Celu": ("celu", {"alpha": 1.0}),
    "Elu": ("elu", {"alpha": 1.0, "gamma": 1.0}),
    "Erf": ("erf", {}),
    "Exp": ("exp", {}),
    "HardSigmoid": ("hard_sigmoid", {"alpha": 0.2, "beta": 0.5}),
    "HardSwish": ("hard_swish", {}),
    "LeakyRelu": ("leaky_relu", {"alpha": 0.01}),
    "Log": ("log", {}),
    "Mish": ("mish", {}),
    "Reciprocal": ("reciprocal", {}),
    "Relu": ("relu", {}),
    "Selu": ("elu", {"alpha": 1.6732632, "gamma": 1.050701}),
    "Sigmoid": ("sigmoid", {}),
    "Softplus": ("softplus", {}),
    "Sqrt": ("sqrt", {}),
    "Swish": ("swish", {"alpha": 1.0}),
    "Tanh": ("tanh", {}),
}


@converts(*_BINARY)
def _arithmetic(c: Context) -> GraphTensor:
    # A computed tensor goes first, so that two constants never meet.
    terms = [c.real(i) for i in range(len(c.node.proto.input))]
    if len(terms) > 2:
        terms.sort(key=lambda term: term.data is not None)
    result = reduce(lambda a, b: c.binary(_BINARY[c.kind], a, b), terms)
    return c.affine(result, 1 / len(terms)) if c.kind == "Mean" else result


@converts("Div")
def _divide(c: Context) -> GraphTensor:
    a, b = c.real(0), c.real(1)
    if b.data is not None:
        with np.errstate(divide="ignore"):
            return c.affine(a, 1 / b.data)
    return c.binary("mul", a, c.activate(b, RECIPROCAL))


@converts("Neg")
def _negate(c: Context) -> GraphTensor:
    return c.affine(c.real(0), -1.0)


@converts("Pow")
def _power(c: Context) -> GraphTensor:
    x, exponents = c.real(0), np.unique(c.fixed(1, "exponent"))
    special = {0.5: SQRT, -0.5: RSQRT, -1.0: RECIPROCAL}
    exponent = float(exponents[0])
    if len(exponents) > 1 or exponent not in (1, 2, 3, 4, *special):
        raise Refusal(
            "only the powers -1, -1/2, 1/2, 1, 2, 3 and 4 have a table or a chain of products",
            "write it with Mul, Sqrt and Reciprocal",
        )
    if exponent != 1:
        x = c.activate(x, special.get(exponent, Activation("power", (exponent,))))
    return c.expand(x, c.result_shape())


@converts(*_ACTIVATIONS)
def _activation(c: Context) -> GraphTensor:
    name, defaults = _ACTIVATIONS[c.kind]
    parameters = tuple(float(c.attribute(*entry)) for entry in defaults.items())
    return c.activate(c.real(0), Activation(name, parameters))


@converts("Gelu")
def _gelu(c: Context) -> GraphTensor:
    name = "gelu_tanh" if c.attribute("approximate") == "tanh" else "gelu"
    return c.activate(c.real(0), Activation(name))


@converts("Softsign")
def _softsign(c: Context) -> GraphTensor:
    x = c.real(0)
    return c.binary("mul", x, c.activate(c.affine(c.activate(x, ABS), 1.0, 1.0), RECIPROCAL))


@converts("Clip")
def _clip(c: Context) -> GraphTensor:
    x = c.real(0)
    low = c.optional(1, "minimum", c.attribute("min", -np.inf))
    high = c.optional(2, "maximum", c.attribute("max", np.inf))
    return c.clip(x, float(low.item()), float(high.item()))


@converts("PRelu")
def _prelu(c: Context) -> GraphTensor:
    x, slope = c.real(0), c.fixed(1, "slope").astype(float)
    if len(slopes := np.unique(slope)) == 1:
        return c.activate(x, Activation("leaky_relu", (float(slopes[0]),)))
    negative = c.affine(c.activate(c.affine(x, -1.0), RELU), -slope)
    return c.binary("add", c.activate(x, RELU), negative)


@converts("Cast", "CastLike")
def _cast(c: Context) -> GraphTensor:
    x, target = c.stored(0), c.model.dtype(c.node.writes[0])
    if target == c.model.dtype(c.name(0)):
        return x
    if engine_type(target) != REAL:
        raise Refusal(
            f"the engine cannot cast to {target}", "use QuantizeLinear, or cast after the model"
        )
    return c.as_real(x)


@converts("IsNaN")
def _is_nan(c: Context) -> GraphTensor:
    """Lowering refuses it, unless the Where of a guard leaves it with no reader."""
    return c.add(ops.NaNGuard(zeroes=False), [c.real(0)], dtype=np.dtype(np.uint8))


def _is_zero(x: GraphTensor) -> bool:
    return x.data is not None and not x.data.any()


@converts("Where")
def _where(c: Context) -> GraphTensor:
    """A sum of products with 0 and 1. That is exact, because infinity times zero is zero here."""
    condition, branches = c.stored(0), [c.real(1), c.real(2)]
    test = c.model.producers.get(c.name(0))
    guards = test and test.proto.op_type == "IsNaN" and test.reads == (c.name(2),)
    if guards and branches[1].data is None and _is_zero(branches[0]):
        return c.expand(c.add(ops.NaNGuard(zeroes=True), [branches[1]]), c.result_shape())
    if condition.data is None:
        chosen = c.as_real(condition)
        pairs = list(zip([chosen, c.affine(chosen, -1.0, 1.0)], branches, strict=True))
        pairs = [pair for pair in pairs if not _is_zero(pair[1])] or pairs
        terms = [c.binary("mul", *pair) for pair in pairs]
        return c.expand(reduce(partial(c.binary, "add"), terms), c.result_shape())
    picks = [condition.data != 0, condition.data == 0]
    offset = np.zeros(())
    terms = []
    for pick, branch in zip(picks, branches, strict=True):
        if branch.data is None:
            terms.append(c.affine(branch, pick))
        else:
            offset = np.where(pick, branch.data, 0.0)
    result = c.affine(terms[0], offset=offset) if len(terms) == 1 else c.binary("add", *terms)
    return c.expand(result, c.result_shape())


@converts("Trilu")
def _triangle(c: Context) -> GraphTensor:
    x, diagonal = c.real(0), int(c.optional(1, "diagonal", 0).item())
    above = np.arange(x.shape[-1]) - np.arange(x.shape[-2])[:, None]
    return c.affine(x, above >= diagonal if c.attribute("upper", 1) else above <= diagonal)
