"""Recognises layer norm, RMS norm and softmax in the primitives that exporters emit.

Left as primitives, their squares and exponentials would overflow FP16.
"""

from collections.abc import Iterator

import numpy as np

from ane_compiler.graph import ops
from ane_compiler.graph.activations import EXP, RECIPROCAL, RSQRT, SQRT, SQUARE, Activation
from ane_compiler.graph.builder import GraphBuilder
from ane_compiler.graph.nodes import Graph, GraphTensor, Node


def recognise_norms(graph: Graph) -> None:
    """`x * (gain * rsqrt(mean(x^2) + epsilon))`, where `x` may be `y - mean(y)`."""
    _subtract_means_first(graph)
    for node, x, scaled in _products(graph):
        factor, gain = _without_gain(graph, scaled)
        spread = _argument(graph, factor, RSQRT) or _argument(graph, factor, RECIPROCAL, SQRT)
        if spread is None or x.shape != node.output.shape:
            continue
        spread, epsilon = _without_epsilon(graph, spread)
        if found := _second_moment(graph, spread):
            mean, op, source, centred = found
            if source is (_before_subtracting(graph, x, op) if centred else x):
                build = GraphBuilder(mean.origin)
                result = build.add(ops.Normalize(op.axes, epsilon, centred), [source])
                if (gain != 1).any():
                    build.affine(result, gain)
                graph.replace(node, build.nodes)


def recognise_softmax(graph: Graph) -> None:
    """`e / sum(e)`, where `e` is `exp(x)` or `exp(x - max(x))`."""
    for node, exponentials, factor in _products(graph):
        x, total = _argument(graph, exponentials, EXP), _argument(graph, factor, RECIPROCAL)
        if x is None or total is None or not (summed := graph.match(total, ops.Reduce)):
            continue
        axes = summed[1].axes
        if summed[1].kind == "sum" and len(axes) == 1 and summed[0].inputs == [exponentials]:
            build = GraphBuilder(summed[0].origin)
            x = _before_subtracting(graph, x, ops.Reduce("max", axes)) or x
            build.add(ops.Softmax(axes[0]), [x])
            graph.replace(node, build.nodes)


def _subtract_means_first(graph: Graph) -> None:
    """Keras writes `(x - mean) * f + bias` as `x * f + (bias - mean * f)`."""
    for product, x, factor in list(_products(graph)):
        for node in graph.readers(product.output):
            if node.op != ops.Binary("add") or node.inputs[0] is not product.output:
                continue
            rest = graph.match(node.inputs[1], ops.Affine)
            if not rest or (rest[1].scale != -1).any():
                continue
            other = graph.match(rest[0].inputs[0], ops.Binary)
            if not other or other[1].kind != "mul" or factor not in other[0].inputs:
                continue
            mean = other[0].inputs[other[0].inputs[0] is factor]
            if (reduced := graph.match(mean, ops.Reduce)) and reduced[0].inputs == [x]:
                build = GraphBuilder(node.origin)
                scaled = build.binary("mul", build.binary("sub", x, mean), factor)
                build.affine(scaled, offset=rest[1].offset)
                graph.replace(node, build.nodes)


def _without_gain(graph: Graph, tensor: GraphTensor) -> tuple[GraphTensor, ops.Floats]:
    """PyTorch writes rsqrt as `1 / sqrt`, and Keras and Flax multiply it by the weights."""
    gain: ops.Floats = np.ones(())
    while node := graph.producer(tensor):
        if isinstance(node.op, ops.Affine) and not node.op.offset.any():
            gain = gain * node.op.scale
        elif not isinstance(node.op, ops.Expand):
            break
        tensor = node.inputs[0]
    return tensor, gain


def _without_epsilon(graph: Graph, tensor: GraphTensor) -> tuple[GraphTensor, float]:
    """There may be two: the norm's, and that of Core ML's rsqrt."""
    epsilon = 0.0
    while found := graph.match(tensor, ops.Affine):
        node, op = found
        if (op.scale != 1).any() or op.offset.size > 1:
            break
        tensor, epsilon = node.inputs[0], epsilon + float(op.offset.item())
    return tensor, epsilon


def _second_moment(
    graph: Graph, tensor: GraphTensor
) -> tuple[Node, ops.Reduce, GraphTensor, bool] | None:
    """The averaging node, the tensor that it measures, and whether about that tensor's mean."""
    # Flax and ONNX's own expansion take a variance as `mean(y^2) - mean(y)^2`.
    difference, subtracted = graph.match(tensor, ops.Binary), None
    if difference and difference[1].kind == "sub":
        tensor, subtracted = difference[0].inputs
    mean = graph.match(tensor, ops.Reduce)
    if not mean or mean[1].kind != "mean" or not (root := _root(graph, mean[0].inputs[0])):
        return None
    if subtracted:
        average = _root(graph, subtracted)
        return (*mean, root, True) if average and _reduces(graph, average, mean[1], root) else None
    uncentred = _before_subtracting(graph, root, mean[1])
    return *mean, uncentred or root, uncentred is not None


def _products(graph: Graph) -> Iterator[tuple[Node, GraphTensor, GraphTensor]]:
    for node, op in graph.each(ops.Binary):
        for a, b in (node.inputs, node.inputs[::-1]):
            if op.kind == "mul" and graph.producer(node.output) is node:
                yield node, a, b


def _argument(graph: Graph, tensor: GraphTensor, *functions: Activation) -> GraphTensor | None:
    """`x`, if `tensor` is `f(g(x))` for the given `f` and `g`."""
    for function in functions:
        found = graph.match(tensor, ops.Activate)
        if not found or found[1].function != function:
            return None
        tensor = found[0].inputs[0]
    return tensor


def _root(graph: Graph, square: GraphTensor) -> GraphTensor | None:
    found = graph.match(square, ops.Binary)
    if found and found[1].kind == "mul" and found[0].inputs[0] is found[0].inputs[1]:
        return found[0].inputs[0]
    return _argument(graph, square, SQUARE)


def _before_subtracting(
    graph: Graph, tensor: GraphTensor, reduction: ops.Reduce
) -> GraphTensor | None:
    """`x`, if `tensor` is `x - reduction(x)`."""
    found = graph.match(tensor, ops.Binary)
    if not found or found[1].kind != "sub":
        return None
    x, subtracted = found[0].inputs
    return x if _reduces(graph, subtracted, reduction, x) else None


def _reduces(graph: Graph, tensor: GraphTensor, reduction: ops.Reduce, x: GraphTensor) -> bool:
    found = graph.match(tensor, ops.Reduce)
    return found is not None and found[1] == reduction and found[0].inputs == [x]
