"""For an engine with no tables: a clip, such as ReLU6, is a maximum and a minimum."""

import math

import numpy as np

from ane_compiler.graph import ops
from ane_compiler.graph.activations import RELU
from ane_compiler.graph.builder import GraphBuilder, constant
from ane_compiler.graph.nodes import Graph


def expand_clips(graph: Graph) -> None:
    for node, op in graph.each(ops.Activate):
        if op.function.name != "clip":
            continue
        (low, high), build, x = op.function.parameters, GraphBuilder(node.origin), node.inputs[0]
        floor, ceiling = (constant(np.full((1,) * x.rank, bound)) for bound in (low, high))
        if low == 0:
            x = build.activate(x, RELU)
        elif low > -math.inf:
            x = build.add(ops.Binary("max"), [x, floor])
        if high < math.inf:
            build.add(ops.Binary("min"), [x, ceiling])
        if build.nodes:
            graph.replace(node, build.nodes)
