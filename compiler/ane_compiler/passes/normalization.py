"""Finds layer, RMS and L2 norms, and lone sums of squares, by what they compute.

Left as primitives, their squares would overflow FP16 from 256, and vanish below 2^-12.
"""

import math

from ane_compiler.graph import ops
from ane_compiler.graph.activations import RECIPROCAL
from ane_compiler.graph.builder import GraphBuilder
from ane_compiler.graph.nodes import FP16_MAX, Graph, GraphTensor, Node
from ane_compiler.passes.products import Centred, Factorisation, Moment, Product

_LOWEST_FLOOR = FP16_MAX**-2
"""Under this mean square the factor overflows anyway, so a floor there changes nothing."""


def recognise_norms(graph: Graph) -> None:
    products = Factorisation(graph)
    for node in graph:
        if nodes := _whole_norm(node, products.learn(node)):
            graph.replace(node, nodes)
            products.forget(node.output)
        products.close(node.output)
    # From the end, so that each statistic takes in its epsilon and its root.
    for node in reversed(graph.sorted()):
        alive = graph.producer(node.output) is node
        if alive and (nodes := _lone_statistic(node, products[node.output])):
            graph.replace(node, nodes)


def _whole_norm(node: Node, product: Product) -> list[Node]:
    """`x / sqrt(mean(x^2) + epsilon)`, where `x` may be centred, times anything."""
    others = dict(product.powers)
    moment = next((factor for factor in others if isinstance(factor, Moment)), None)
    if not moment or others.pop(moment) != -0.5 or others.pop(moment.of, 0) != 1:
        return []
    gains = [x for x, power in others.items() if isinstance(x, GraphTensor) and power == 1]
    if len(gains) < len(others) or moment.floor > _LOWEST_FLOOR:
        return []
    build, x = GraphBuilder(node.origin), moment.of
    if isinstance(x, Centred) and x.axes == moment.axes:
        result = build.add(ops.Normalize(moment.axes, moment.epsilon, True), [x.of])
    else:
        result = build.add(ops.Normalize(moment.axes, moment.epsilon, False), [_made(build, x)])
    for gain in gains:
        result = build.binary("mul", result, gain)
    build.expand(build.affine(result, product.gain, product.offset), node.output.shape)
    return build.nodes


def _lone_statistic(node: Node, found: Product) -> list[Node]:
    product = found.settled()
    moment, power = product.lone if product else (None, 0.0)
    if not product or not isinstance(moment, Moment) or power not in (1, 0.5, -0.5):
        return []
    build, gain = GraphBuilder(node.origin), float(product.gain.item())
    x, floor = _made(build, moment.of), moment.floor > _LOWEST_FLOOR
    shape = ops.reduced(x.shape, moment.axes)
    if math.prod(shape) != node.output.size or (floor and power == 1):
        return []
    if power == 1:
        result = build.add(ops.MeanSquare(moment.axes, gain, gain * moment.epsilon), [x], shape)
    else:
        result = build.add(ops.MeanSquare(moment.axes, 1.0, moment.epsilon, True), [x], shape)
        if floor:
            result = build.clip(result, -math.inf, moment.floor**-0.5)
        result = build.affine(build.activate(result, RECIPROCAL) if power > 0 else result, gain)
    build.reshape(result, node.output.shape)
    return build.nodes


def _made(build: GraphBuilder, x: GraphTensor | Centred) -> GraphTensor:
    if isinstance(x, GraphTensor):
        return x
    return build.binary("sub", x.of, build.reduce(x.of, ops.Reduce("mean", x.axes)))
