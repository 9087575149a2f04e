"""Puts a convolution on the INT8 path when its input and its weights are both quantised."""

from dataclasses import replace

from ane_compiler.graph import ops
from ane_compiler.graph.builder import GraphBuilder
from ane_compiler.graph.nodes import REAL, Graph


def choose_integer_path(graph: Graph) -> None:
    for node in graph:
        if not (found := graph.match(node.inputs[0], ops.Dequantize)):
            continue
        integers, quantization = found[0].inputs[0], found[1].quantization
        build, op = GraphBuilder(node.origin), node.op
        if isinstance(op, ops.Rearrangement):
            # Rearrange the 8-bit tensor, so that whatever follows can still read integers.
            moved = build.add(op, [integers], node.output.shape)
            build.origin = found[0].origin
            build.add(found[1], [moved], dtype=REAL)
            graph.replace(node, build.nodes)
        elif op == ops.Quantize(quantization):
            graph.bypass(node, integers)
        elif isinstance(op, ops.Conv) and op.steps is not None:
            build.like(node, replace(op, source=quantization), [integers], node.output.shape)
            graph.replace(node, build.nodes)
        elif isinstance(op, ops.Conv):
            graph.note(node, "runs in FP16: INT8 needs 8-bit weights that are signed once centred")
