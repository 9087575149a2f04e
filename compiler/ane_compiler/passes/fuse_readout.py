"""Fuses activations and quantisation into the task that computes their input."""

from dataclasses import replace

from ane_compiler.graph import ops
from ane_compiler.graph.activations import LOG, RELU
from ane_compiler.graph.nodes import Graph

_WITH_TABLE = ops.Conv | ops.Pooling
_WITH_RELU = ops.Binary | ops.Affine | ops.MatMul
"""The planar engine has no table, and a computed kernel has no room for one."""


def fuse_readout(graph: Graph) -> bool:
    changed = False
    for node in graph:
        op, feeder = node.op, graph.feeder(node)
        if feeder is None or feeder.quantization or not node.plain:
            continue
        has_table = isinstance(feeder.op, _WITH_TABLE)
        if not has_table and not isinstance(feeder.op, _WITH_RELU | ops.Activate):
            continue
        fused = replace(feeder, inputs=list(feeder.inputs))
        if isinstance(op, ops.Quantize):
            fused.quantization = op.quantization
        elif (
            isinstance(op, ops.Activate)
            and not (feeder.activation or isinstance(feeder.op, ops.Activate))
            and (op.function == RELU or (has_table and op.function != LOG))
        ):
            fused.activation = op.function
        else:
            continue
        graph.replace(node, [fused])
        changed = True
    return changed
