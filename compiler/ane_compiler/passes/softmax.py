"""Recognises softmax in primitives, and joins it to a Log or a NaN guard that follows.

Apart, an exponential overflows FP16 from 11.1, and a small probability is 0 before its Log.
"""

from dataclasses import replace

from ane_compiler.graph import ops
from ane_compiler.graph.activations import EXP, LOG, RECIPROCAL, Activation
from ane_compiler.graph.builder import GraphBuilder
from ane_compiler.graph.nodes import Graph, GraphTensor, Node


def recognise_softmax(graph: Graph) -> None:
    for node in graph:
        build = GraphBuilder(node.origin)
        if node.op == ops.Binary("mul"):
            _from_quotient(graph, build, *node.inputs)
            _from_quotient(graph, build, *node.inputs[::-1])
        elif node.op == ops.Activate(LOG):
            _from_logarithm(graph, build, node)
        elif node.op == ops.NaNGuard(True) and (found := graph.match(node.inputs[0], ops.Softmax)):
            build.origin = found[0].origin
            build.add(replace(found[1], guarded=True), found[0].inputs)
        if build.nodes:
            graph.replace(node, build.nodes)


def _from_quotient(
    graph: Graph, build: GraphBuilder, powers: GraphTensor, factor: GraphTensor
) -> None:
    """`e / sum(e)`, where `e` is `exp(x)` or `exp(x - max(x))`."""
    total = _argument(graph, factor, RECIPROCAL)
    if total and (found := _sum_of_exponentials(graph, total)):
        summing, axes, x = found
        if len(axes) == 1 and summing.inputs == [powers]:
            build.origin = summing.origin
            build.add(ops.Softmax(axes[0]), [_before_subtracting_maximum(graph, x, axes)])


def _from_logarithm(graph: Graph, build: GraphBuilder, node: Node) -> None:
    """The Log of a softmax or of a sum of exponentials, however that was rearranged since."""
    tensor, moves = node.inputs[0], list[Node]()
    while (maker := graph.producer(tensor)) and isinstance(maker.op, ops.Rearrangement):
        tensor = maker.inputs[0]
        moves.insert(0, maker)
    if softmax := graph.match(tensor, ops.Softmax):
        result = build.log_softmax(softmax[0].inputs[0], softmax[1].axis)
    elif found := _sum_of_exponentials(graph, tensor):
        result = build.binary("add", *build.log_sum_exp(found[2], found[1]))
    else:
        return
    for move in moves:
        result = build.add(move.op, [result], move.output.shape)


def _sum_of_exponentials(
    graph: Graph, total: GraphTensor
) -> tuple[Node, tuple[int, ...], GraphTensor] | None:
    summed = graph.match(total, ops.Reduce)
    if summed and summed[1].kind == "sum" and (x := _argument(graph, summed[0].inputs[0], EXP)):
        return summed[0], summed[1].axes, x
    return None


def _argument(graph: Graph, tensor: GraphTensor, function: Activation) -> GraphTensor | None:
    found = graph.match(tensor, ops.Activate)
    return found[0].inputs[0] if found and found[1].function == function else None


def _before_subtracting_maximum(graph: Graph, x: GraphTensor, axes: ops.Shape) -> GraphTensor:
    found = graph.match(x, ops.Binary)
    if found and found[1].kind == "sub":
        scores, subtracted = found[0].inputs
        peak = graph.match(subtracted, ops.Reduce)
        if peak and peak[1] == ops.Reduce("max", axes) and peak[0].inputs == [scores]:
            return scores
    return x
