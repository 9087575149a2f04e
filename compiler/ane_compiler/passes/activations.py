"""Recognises GELU, SiLU, hard-swish and the like, however an exporter spelled them.

There are too many spellings to list. Instead each chain of element-wise nodes with one input is
evaluated at a set of points, and compared with the functions that have a table.
"""

from functools import cache

import numpy as np

from ane_compiler.graph import ops
from ane_compiler.graph.activations import ABS, ELU_FLOOR, EXP, RELU, Activation, Reals
from ane_compiler.graph.builder import GraphBuilder
from ane_compiler.graph.nodes import Graph, GraphTensor, Node

_KNOWN = (
    Activation("gelu"),
    Activation("gelu_tanh"),
    Activation("swish", (1.0,)),
    Activation("swish", (1.702,)),
    Activation("hard_swish"),
    Activation("mish"),
    Activation("softplus"),
    Activation("log_sigmoid"),
    Activation("hard_sigmoid", (1 / 6, 0.5)),
    Activation("clip", (0.0, 6.0)),
)
_GATED = {"gelu", "gelu_tanh", "swish", "hard_swish", "mish"}
_GATED |= {"elu", "celu", "softplus", "log_sigmoid"}
_LONGEST_CHAIN = 16
_FAR = np.geomspace(8, 65504, 40)
_POINTS = np.concatenate([-_FAR, np.linspace(-8, 8, 257), _FAR])
_EXP_OVERFLOWS = np.abs(_POINTS) > np.log(np.finfo(float).max)
_SLACK = np.where(np.abs(_POINTS) < 16, 2e-4, 2.0**-25)
"""Enough for constants that were stored in FP16, but in the tails not for an added epsilon."""
_BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}

Curves = dict[GraphTensor, Reals]
"""For each tensor that alone determines some other, the other's values when it is `_POINTS`."""


def recognise_activations(graph: Graph) -> None:
    curves: dict[GraphTensor, Curves] = {}
    for node in graph:
        sources = [{**curves.get(x, {}), x: _POINTS} for x in node.inputs]
        roots = [root for root in sources[0] if all(root in source for source in sources)]
        curves[node.output] = found = {}
        for root in roots[-_LONGEST_CHAIN:]:
            values = _evaluate(node, [source[root] for source in sources])
            if values is not None and root.shape == node.output.shape:
                found[root] = values
        for root, values in found.items():
            function = next((f for f in _KNOWN if _agrees(values, f)), None)
            if function and node.inputs != [root]:
                build = GraphBuilder(node.origin)
                build.activate(root, function)
                graph.replace(node, build.nodes)
                curves[node.output] = {root: values}
                break


def split_gates(graph: Graph, single_table: bool) -> None:
    """`f(x)` becomes `x * gate(x)`, which keeps its precision where one table is 7-14% off."""
    for node, op in graph.each(ops.Activate):
        function = op.function
        if function.name not in _GATED:
            continue
        if single_table or (function.name == "celu" and not function.parameters[0] > 0):
            graph.note(node, f"{function} is a single table, which is coarse where it is small")
            continue
        build = GraphBuilder(node.origin)
        _accurately(build, node.inputs[0], function)
        graph.replace(node, build.nodes)
        graph.note(node, f"{function} is a product with a table, which is the accurate form")


def _accurately(build: GraphBuilder, x: GraphTensor, function: Activation) -> GraphTensor:
    def gated(x: GraphTensor, gate: str, *parameters: float) -> GraphTensor:
        return build.binary("mul", x, build.activate(x, Activation(gate, parameters)))

    match function.name:
        case "hard_swish":
            return gated(x, "hard_sigmoid", 1 / 6, 0.5)
        case "elu":
            return gated(build.clip(x, ELU_FLOOR, np.inf), "elu_gate", *function.parameters)
        case "celu":
            [alpha] = function.parameters
            return _accurately(build, build.affine(x, 1 / alpha), Activation("elu", (1.0, alpha)))
        case "softplus":
            small = build.activate(build.affine(build.activate(x, ABS), -1.0), EXP)
            return build.binary("add", build.activate(x, RELU), gated(small, "log1p_gate"))
        case "log_sigmoid":
            return build.affine(_accurately(build, build.affine(x, -1), Activation("softplus")), -1)
    return gated(x, f"{function.name}_gate", *function.parameters)


def expand_powers(graph: Graph) -> None:
    """A power that was part of no pattern becomes products."""
    for node, op in graph.each(ops.Activate):
        if op.function.name == "power":
            build, x, exponent = (
                GraphBuilder(node.origin),
                node.inputs[0],
                op.function.parameters[0],
            )
            square = build.binary("mul", x, x)
            if exponent > 2:
                build.binary("mul", square, x if exponent == 3 else square)
            graph.replace(node, build.nodes)


def _evaluate(node: Node, inputs: list[Reals]) -> Reals | None:
    with np.errstate(all="ignore"):
        match node.op:
            case ops.Activate(function):
                return function(inputs[0])
            case ops.Affine(scale, offset) if scale.size == offset.size == 1:
                return inputs[0] * float(scale.item()) + float(offset.item())
            case ops.Binary(kind):
                return np.asarray(_BINARY[kind](inputs[0], inputs[1]))
    return None


@cache
def _curve(function: Activation) -> Reals:
    return function(_POINTS)


def _agrees(values: Reals, function: Activation) -> bool:
    close = np.isclose(values, _curve(function), rtol=5e-4, atol=_SLACK)
    return bool((close | (np.isinf(values) & _EXP_OVERFLOWS)).all())
