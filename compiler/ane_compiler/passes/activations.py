"""Recognises GELU, SiLU, hard-swish and the like, however an exporter spelled them.

There are too many spellings to list. Instead each chain of element-wise nodes with one input is
evaluated at a set of points, and compared with the functions that have a table.
"""

from functools import cache

import numpy as np

from ane_compiler.graph import ops
from ane_compiler.graph.activations import ELU_FLOOR, Activation, Reals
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
_GATED = ("gelu", "gelu_tanh", "swish", "hard_swish", "mish", "elu", "celu")
_LONGEST_CHAIN = 16
_FAR = np.geomspace(8, 65504, 40)
_POINTS = np.concatenate([-_FAR, np.linspace(-8, 8, 257), _FAR])
_EXP_OVERFLOWS = np.abs(_POINTS) > np.log(np.finfo(float).max)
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
    """`f(x)` becomes `x * gate(x)`, which stays accurate near 0, where one table is 7-14% off."""
    for node, op in graph.each(ops.Activate):
        function, x = op.function, node.inputs[0]
        if function.name not in _GATED:
            continue
        if single_table or (function.name == "celu" and not function.parameters[0] > 0):
            graph.note(node, f"{function} is a single table, which is coarse near 0")
            continue
        build = GraphBuilder(node.origin)
        if function.name == "hard_swish":
            gate = Activation("hard_sigmoid", (1 / 6, 0.5))
        elif function.name == "celu":
            [alpha] = function.parameters
            x, gate = build.affine(x, 1 / alpha), Activation("elu_gate", (1.0, alpha))
        else:
            gate = Activation(f"{function.name}_gate", function.parameters)
        if gate.name == "elu_gate":
            x = build.clip(x, ELU_FLOOR, np.inf)
        build.binary("mul", x, build.activate(x, gate))
        graph.replace(node, build.nodes)
        graph.note(node, f"{function} is its input times a table, which is accurate near 0")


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
    # Loose enough for constants that were stored in FP16.
    close = np.isclose(values, _curve(function), rtol=5e-4, atol=2e-4)
    return bool((close | (np.isinf(values) & _EXP_OVERFLOWS)).all())
