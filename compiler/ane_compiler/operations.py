"""How much work a node is: two operations for a MAC, and otherwise one for each element."""

import math
import re
from collections.abc import Callable
from typing import Any

from onnx import helper

from ane_compiler.graph.ops import Shape
from ane_compiler.importers.source import SourceNode

Shapes = Callable[[str], Shape | None]

_KERNEL_AT = {"Conv": 1, "ConvInteger": 1, "DeformConv": 1, "FusedConv": 1, "QLinearConv": 3}
_PRODUCTS = re.compile(r".*MatMul.*|.*Gemm")
_RECURRENT = ("GRU", "LSTM", "RNN", "DynamicQuantizeLSTM")
_READ_MORE_THAN_THEY_WRITE = re.compile(r"Reduce.*|.*Global.*Pool|Arg.*|TopK|NonMaxSuppression")


def multiplies(node: SourceNode, shape_of: Shapes) -> int:
    """The node's MACs: 0 unless it is a convolution, a product, or made of those."""
    kind = str(node.proto.op_type)
    shapes = [shape_of(name) or (1,) for name in node.proto.input] + [(1,)] * 4
    result = (shape_of(node.writes[0]) if node.writes else None) or (1,)
    read, written = math.prod(shapes[0]), math.prod(result)
    attributes = _attributes(node)
    if kind in _KERNEL_AT:
        return written * math.prod(shapes[_KERNEL_AT[kind]][1:])
    if kind == "ConvTranspose":
        return read * math.prod(shapes[1][1:])
    if _PRODUCTS.fullmatch(kind):
        return written * (shapes[0][-2:][0] if attributes.get("transA") else shapes[0][-1])
    if kind in _RECURRENT:
        return read // max(shapes[0][-1], 1) * (math.prod(shapes[1]) + math.prod(shapes[2]))
    if kind == "Einsum" and len(node.reads) > 1:
        return _einsum(attributes.get("equation", b"").decode(errors="replace"), shapes)
    if kind == "Attention" and not node.standard:  # onnxruntime's has its own projections.
        return read * shapes[1][-1] + 2 * written * result[-2:][0]
    if kind.endswith("Attention"):
        return (read + written) * shapes[1][-2:][0]
    return 0


def operations(node: SourceNode, shape_of: Shapes) -> int:
    if macs := multiplies(node, shape_of):
        return 2 * macs
    kind, attributes = node.proto.op_type, _attributes(node)
    written = sum(math.prod(shape_of(name) or ()) for name in node.writes)
    if _READ_MORE_THAN_THEY_WRITE.fullmatch(kind):
        return max(written, math.prod(shape_of(node.reads[0]) or ()))
    if kind in ("DFT", "STFT"):
        return written * max(shape_of(node.writes[0]) or (1,)).bit_length()
    return written * int(math.prod(attributes.get("kernel_shape", ())))


def _attributes(node: SourceNode) -> dict[str, Any]:
    wanted = (a for a in node.proto.attribute if a.name in ("transA", "equation", "kernel_shape"))
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in wanted}


def _einsum(equation: str, shapes: list[Shape]) -> int:
    sizes: dict[str, int] = {}
    for term, shape in zip(equation.partition("->")[0].split(","), shapes, strict=False):
        before, _, after = term.replace(" ", "").partition("...")
        named = [
            *zip(before, shape, strict=False),
            *zip(after[::-1], shape[::-1], strict=False),
            ("...", math.prod(shape[len(before) : len(shape) - len(after)])),
        ]
        for letter, size in named:
            sizes[letter] = max(size, sizes.get(letter, 1))
    return math.prod(sizes.values())
