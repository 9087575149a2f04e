"""Moves explicit zero padding into the window that follows it."""

from dataclasses import replace

from ane_compiler.graph import ops
from ane_compiler.graph.builder import GraphBuilder
from ane_compiler.graph.nodes import Graph
from ane_golden.regmap.modes import MAX_KERNEL


def fold_padding(graph: Graph) -> None:
    for node in graph:
        op = node.op
        if not isinstance(op, ops.Conv | ops.Pooling):
            continue
        reads_zeros = not op.linear if isinstance(op, ops.Conv) else op.kind == "sum"
        if reads_zeros and (padding := graph.match(node.inputs[0], ops.ZeroPad)):
            top, left, bottom, right = map(sum, zip(op.pads, padding[1].pads, strict=True))
            if max(top, left) > MAX_KERNEL:
                continue
            build = GraphBuilder(node.origin)
            padded = replace(op, pads=(top, left, bottom, right))
            build.like(node, padded, padding[0].inputs, node.output.shape)
            graph.replace(node, build.nodes)
