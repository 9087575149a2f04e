"""Applies what passes fused into a node: a scale, an activation and quantisation."""

from dataclasses import replace

from ane_compiler.graph.activations import RELU
from ane_compiler.graph.nodes import Node
from ane_compiler.lowering import limits
from ane_compiler.lowering.steps import PlanarWork, TypeZeroWork
from ane_compiler.lowering.tables import table_for


def _quantizing(node: Node) -> tuple[float, int]:
    quantization = node.quantization
    return (1 / quantization.step, quantization.zero_point) if quantization else (1.0, 0)


def finish_cores(node: Node, work: TypeZeroWork) -> TypeZeroWork:
    activation = work.activation or node.activation
    scale, (gain, zero_point) = work.scale * node.scale, _quantizing(node)
    if activation in (None, RELU):
        scale, gain = scale * gain, 1.0
    elif activation:
        table_for(activation, gain)  # Refuses now what would fail when assembling.
    limits.require_fp16("its scale", scale)
    return replace(
        work, scale=scale, activation=activation, gain=gain, result_zero_point=zero_point
    )


def finish_planar(node: Node, work: PlanarWork) -> PlanarWork:
    gain, zero_point = _quantizing(node)
    return replace(
        work,
        scale=work.scale * node.scale * gain,
        bias=work.bias * node.scale * gain,
        relu=node.activation == RELU,
        result_zero_point=zero_point,
    )
