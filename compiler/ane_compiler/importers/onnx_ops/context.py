"""What a converter sees of one ONNX node, and the table of converters."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ane_compiler.errors import Refusal
from ane_compiler.graph import ops
from ane_compiler.graph.builder import GraphBuilder, constant
from ane_compiler.graph.nodes import REAL, GraphTensor
from ane_compiler.graph.ops import Shape
from ane_compiler.importers import structure
from ane_compiler.importers.source import SourceModel, SourceNode


def engine_type(dtype: np.dtype[Any] | None) -> np.dtype[Any] | None:
    """How the engine stores a tensor of the model's type, if it can."""
    if dtype is None:
        return None
    if dtype.name in ("float16", "bfloat16", "float32", "float64"):
        return REAL
    return {"int8": dtype, "uint8": dtype, "bool": np.dtype(np.uint8)}.get(dtype.name)


def _unscaled(dtype: np.dtype[Any]) -> ops.Quantization:
    return ops.Quantization(1.0, 0, dtype == np.int8)


class Context(GraphBuilder):
    def __init__(
        self, model: SourceModel, node: SourceNode, tensors: dict[str, GraphTensor]
    ) -> None:
        super().__init__(node.index)
        self.model = model
        self.node = node
        self.kind = node.proto.op_type
        self._tensors = tensors
        self._attributes = structure.attributes(node.proto)

    def attribute(self, name: str, default: Any = None) -> Any:
        value = self._attributes.get(name, default)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def name(self, position: int) -> str:
        """The input's name, or "" if it is left out."""
        names = self.node.proto.input
        return str(names[position]) if position < len(names) else ""

    def is_constant(self, position: int) -> bool:
        return self.name(position) in self.model.constants

    def stored(self, position: int) -> GraphTensor:
        """An input of any type that the engine can store."""
        name = self.name(position)
        dtype = engine_type(self.model.dtype(name))
        if dtype is None:
            raise Refusal(
                f"{name!r} is {self.model.dtype(name) or 'of unknown type'}, "
                "and the engine holds only FP16 and 8-bit tensors",
                "do this before the model, and pass the result in as a float input",
            )
        shape = self.shape(name)
        if name in self.model.constants:
            return constant(self.model.constants[name].astype(float if dtype == REAL else dtype))
        return self._tensors.setdefault(name, GraphTensor(shape, dtype, name))

    def floats(self, position: int, what: str) -> NDArray[np.floating]:
        """A constant that may be large, and so is not copied if numpy can compute with it."""
        values = self.fixed(position, what)
        if engine_type(values.dtype) != REAL:
            self.real(position)
        return values if values.dtype.kind == "f" else values.astype(np.float32)

    def as_real(self, x: GraphTensor) -> GraphTensor:
        """An 8-bit tensor as the numbers that it holds."""
        if x.dtype == REAL:
            return x
        return self.add(ops.Dequantize(_unscaled(x.dtype)), [x], dtype=REAL)

    def as_stored(self, x: GraphTensor, dtype: np.dtype[Any]) -> GraphTensor:
        return x if dtype == REAL else self.add(ops.Quantize(_unscaled(dtype)), [x], dtype=dtype)

    def real(self, position: int) -> GraphTensor:
        """An input to compute with."""
        tensor = self.stored(position)
        if tensor.dtype != REAL:
            raise Refusal(
                f"{self.name(position)!r} is an integer tensor, and the engine's only integer "
                "arithmetic is the quantised convolution",
                "compute in float, between DequantizeLinear and QuantizeLinear",
            )
        return tensor

    def fixed(self, position: int, what: str) -> NDArray[Any]:
        """An input that must be known when compiling."""
        if not self.is_constant(position):
            raise Refusal(
                f"its {what} ({self.name(position)!r}) is computed at run time, "
                "but goes into the program",
                "make it an initializer",
            )
        return self.model.constants[self.name(position)]

    def optional(self, position: int, what: str, default: Any) -> NDArray[Any]:
        return self.fixed(position, what) if self.name(position) else np.asarray(default)

    def integers(self, position: int, name: str) -> list[int] | None:
        """A list that older opsets hold in an attribute, and newer ones in an input."""
        values = self.fixed(position, name) if self.name(position) else self.attribute(name)
        return None if values is None else [int(value) for value in np.ravel(values)]

    def shape(self, name: str) -> Shape:
        shape = self.model.shape(name)
        if shape is None:
            raise Refusal(
                f"the shape of {name!r} is not known until run time, and descriptors fix all sizes",
                "export the model with constant shapes, indices and axes",
            )
        if 0 in shape:
            raise Refusal(f"{name!r} is empty, and a task has no zero dimension", "remove the node")
        return shape

    def result_shape(self, position: int = 0) -> Shape:
        return self.shape(self.node.proto.output[position])


Converter = Callable[[Context], GraphTensor | Sequence[GraphTensor]]
CONVERTERS: dict[str, Converter] = {}
RUNTIME_CONVERTERS: dict[str, Converter] = {}
"""For the operators that onnxruntime's quantisers and optimisers write, which ONNX lacks."""


def converts(
    *operators: str, table: dict[str, Converter] = CONVERTERS
) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        table.update(dict.fromkeys(operators, converter))
        return converter

    return register
