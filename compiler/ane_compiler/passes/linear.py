"""Rewrites linear layers as 1x1 convolutions of [batch, channels, 1, sequence].

Each gets a transpose on both sides. Those of neighbouring layers cancel, or become strides.
"""

import math
from dataclasses import replace

from ane_compiler.graph import ops
from ane_compiler.graph.builder import GraphBuilder
from ane_compiler.graph.nodes import Graph

_SWAP = (0, 3, 2, 1)


def linear_to_convolution(graph: Graph) -> None:
    for node, op in graph.each(ops.Conv):
        if not op.linear:
            continue
        build, x = GraphBuilder(node.origin), node.inputs[0]
        *outer, sequence, inputs = (1, *x.shape)
        batch = math.prod(outer)
        x = build.transpose(build.reshape(x, (batch, sequence, 1, inputs)), _SWAP)
        y = build.like(node, replace(op, linear=False), [x], (batch, len(op.weights), 1, sequence))
        build.reshape(build.transpose(y, _SWAP), node.output.shape)
        graph.replace(node, build.nodes)
