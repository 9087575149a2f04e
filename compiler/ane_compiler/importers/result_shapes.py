"""Sizes that onnx's shape inference gives otherwise than the operator does when it runs."""

import math
from collections.abc import Sequence
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import helper

from ane_compiler.graph.ops import Shape

_POOLS = ("AveragePool", "LpPool", "MaxPool")


def result_shape(
    proto: onnx.NodeProto,
    opset: int,
    shapes: Sequence[Shape | None],
    constants: Sequence[NDArray[Any] | None],
) -> Shape | None:
    """The shape of the results of a node that inference has accepted; None leaves them be."""
    if proto.domain not in ("", "ai.onnx") or not shapes or shapes[0] is None:
        return None
    if proto.op_type in _POOLS:
        return _pooled(shapes[0], {a.name: helper.get_attribute_value(a) for a in proto.attribute})
    return None


def _pooled(shape: Shape, attributes: dict[str, Any]) -> Shape:
    """No opset has a window that starts past the input, though inference counts one before 22."""
    rank, mode = len(shape) - 2, attributes.get("auto_pad", b"NOTSET")
    strides, dilations = (attributes.get(name) or [1] * rank for name in ("strides", "dilations"))
    pads = (mode != b"VALID" and attributes.get("pads")) or [0] * 2 * rank
    plane = []
    for axis, (size, kernel) in enumerate(zip(shape[2:], attributes["kernel_shape"], strict=True)):
        room = size + pads[axis] + pads[rank + axis] - (kernel - 1) * dilations[axis] - 1
        moves = room / strides[axis]
        if mode in (b"SAME_UPPER", b"SAME_LOWER"):
            moves = (size - 1) // strides[axis]
        elif attributes.get("ceil_mode"):
            moves = math.ceil(moves)
            moves -= moves * strides[axis] >= size + pads[axis]
        plane.append(max(0, math.trunc(moves) + 1))
    return *shape[:2], *plane
