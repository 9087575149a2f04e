"""Sizes that onnx's shape inference gives otherwise than the operator does when it runs."""

import math
from collections.abc import Sequence
from typing import Any

import onnx

from ane_compiler.graph.ops import Shape
from ane_compiler.importers import structure

_POOLS = ("AveragePool", "LpPool", "MaxPool")
_SAME = (b"SAME_UPPER", b"SAME_LOWER")


def result_shape(proto: onnx.NodeProto, shapes: Sequence[Shape | None]) -> Shape | None:
    """That of the results of a standard node that inference has accepted; None leaves them be."""
    if proto.op_type not in (*_POOLS, "ConvTranspose") or not shapes or shapes[0] is None:
        return None
    attributes = structure.attributes(proto)
    if proto.op_type in _POOLS:
        return _pooled(shapes[0], attributes)
    same = attributes.get("auto_pad") in _SAME and "output_shape" not in attributes
    return _stretched(shapes[0], shapes[1], attributes) if same and shapes[1] else None


def _stretched(shape: Shape, kernel: Shape, attributes: dict[str, Any]) -> Shape:
    """SAME makes an axis a stride times as long; inference adds output_padding to that."""
    rank, plane = len(shape) - 2, []
    strides, dilations = (attributes.get(name) or [1] * rank for name in ("strides", "dilations"))
    for axis, extra in enumerate(attributes.get("output_padding") or [0] * rank):
        last = min(strides[axis], (kernel[2 + axis] - 1) * dilations[axis] + 1 + extra)
        plane.append((shape[2 + axis] - 1) * strides[axis] + last)
    return shape[0], kernel[1] * attributes.get("group", 1), *plane


def _pooled(shape: Shape, attributes: dict[str, Any]) -> Shape:
    """No opset has a window that starts past the input, though inference counts one before 22."""
    rank, mode = len(shape) - 2, attributes.get("auto_pad", b"NOTSET")
    strides, dilations = (attributes.get(name) or [1] * rank for name in ("strides", "dilations"))
    pads = (mode != b"VALID" and attributes.get("pads")) or [0] * 2 * rank
    plane = []
    for axis, (size, kernel) in enumerate(zip(shape[2:], attributes["kernel_shape"], strict=True)):
        room = size + pads[axis] + pads[rank + axis] - (kernel - 1) * dilations[axis] - 1
        moves = room / strides[axis]
        if mode in _SAME:
            moves = (size - 1) // strides[axis]
        elif attributes.get("ceil_mode"):
            moves = math.ceil(moves)
            moves -= moves * strides[axis] >= size + pads[axis]
        plane.append(max(0, math.trunc(moves) + 1))
    return *shape[:2], *plane
