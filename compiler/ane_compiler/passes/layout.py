"""Merges consecutive transposes and reshapes, and removes those that undo each other.

What remains is usually free too: lowering expresses it with strides.
"""

from ane_compiler.graph import ops
from ane_compiler.graph.builder import GraphBuilder
from ane_compiler.graph.nodes import Graph


def cancel_layout_changes(graph: Graph) -> None:
    for node in graph:
        build = GraphBuilder(node.origin)
        if isinstance(node.op, ops.Transpose):
            source, order = node.inputs[0], node.op.order
            if earlier := graph.match(source, ops.Transpose):
                source = earlier[0].inputs[0]
                order = tuple(earlier[1].order[axis] for axis in order)
            moved = [axis for axis in order if source.shape[axis] > 1]
            if moved == sorted(moved):
                build.add(ops.Reshape(), [source], node.output.shape)
            elif earlier:
                build.transpose(source, order)
            if build.nodes:
                graph.replace(node, build.nodes)
    for node, _ in graph.each(ops.Reshape):
        source = node.inputs[0]
        if outer := graph.match(source, ops.Reshape):
            source = outer[0].inputs[0]
        if source.shape == node.output.shape and source.data is None:
            graph.bypass(node, source)
        elif outer:
            build = GraphBuilder(node.origin)
            build.add(ops.Reshape(), [source], node.output.shape)
            graph.replace(node, build.nodes)
