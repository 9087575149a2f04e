"""Recognises layer norm, RMS norm and softmax in the primitives that exporters emit.

Left as primitives, their squares and exponentials would overflow FP16.
"""

from collections.abc import Iterator

from ane_compiler.graph import ops
from ane_compiler.graph.activations import EXP, RECIPROCAL, RSQRT, SQRT, SQUARE, Activation
from ane_compiler.graph.builder import Builder
from ane_compiler.graph.nodes import Graph, Node, Tensor


def recognise_norms(graph: Graph) -> None:
    """`x * rsqrt(mean(x^2) + epsilon)`, where `x` may be `y - mean(y)`."""
    for node, x, factor in _products(graph):
        spread = _argument(graph, factor, RSQRT) or _argument(graph, factor, RECIPROCAL, SQRT)
        if spread is None:
            continue
        epsilon = 0.0
        shifted = graph.match(spread, ops.Affine)
        if shifted and (shifted[1].scale == 1).all() and shifted[1].offset.size == 1:
            spread, epsilon = shifted[0].inputs[0], float(shifted[1].offset.item())
        mean = graph.match(spread, ops.Reduce)
        if not mean or mean[1].kind != "mean" or not (root := _root(graph, mean[0].inputs[0])):
            continue
        axes = mean[1].axes
        uncentred = _before_subtracting(graph, x, mean[1])
        # Some exporters subtract the mean twice, once for the variance and once for the result.
        centred = uncentred is not None and uncentred is _before_subtracting(graph, root, mean[1])
        if centred or root is x:
            build = Builder(mean[0].origin)
            build.add(ops.Normalize(axes, epsilon, centred), [uncentred if uncentred else x])
            graph.replace(node, build.nodes)


def recognise_softmax(graph: Graph) -> None:
    """`e / sum(e)`, where `e` is `exp(x)` or `exp(x - max(x))`."""
    for node, exponentials, factor in _products(graph):
        x, total = _argument(graph, exponentials, EXP), _argument(graph, factor, RECIPROCAL)
        if x is None or total is None or not (summed := graph.match(total, ops.Reduce)):
            continue
        axes = summed[1].axes
        if summed[1].kind == "sum" and len(axes) == 1 and summed[0].inputs == [exponentials]:
            build = Builder(summed[0].origin)
            x = _before_subtracting(graph, x, ops.Reduce("max", axes)) or x
            build.add(ops.Softmax(axes[0]), [x])
            graph.replace(node, build.nodes)


def _products(graph: Graph) -> Iterator[tuple[Node, Tensor, Tensor]]:
    for node, op in graph.each(ops.Binary):
        for a, b in (node.inputs, node.inputs[::-1]):
            if op.kind == "mul" and graph.producer(node.output) is node:
                yield node, a, b


def _argument(graph: Graph, tensor: Tensor, *functions: Activation) -> Tensor | None:
    """`x`, if `tensor` is `f(g(x))` for the given `f` and `g`."""
    for function in functions:
        found = graph.match(tensor, ops.Activate)
        if not found or found[1].function != function:
            return None
        tensor = found[0].inputs[0]
    return tensor


def _root(graph: Graph, square: Tensor) -> Tensor | None:
    found = graph.match(square, ops.Binary)
    if found and found[1].kind == "mul" and found[0].inputs[0] is found[0].inputs[1]:
        return found[0].inputs[0]
    return _argument(graph, square, SQUARE)


def _before_subtracting(graph: Graph, tensor: Tensor, reduction: ops.Reduce) -> Tensor | None:
    """`x`, if `tensor` is `x - reduction(x)`."""
    found = graph.match(tensor, ops.Binary)
    if not found or found[1].kind != "sub":
        return None
    x, subtracted = found[0].inputs
    reduced = graph.match(subtracted, ops.Reduce)
    return x if reduced and reduced[1] == reduction and reduced[0].inputs == [x] else None
