"""An ONNX model held with its weights apart, as arrays, so that there is one copy of each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from ane_compiler.importers import structure

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class ModelData:
    proto: onnx.ModelProto
    """Without the initializers of its main graph, which are `weights`."""
    weights: Mapping[str, NDArray[Any]] = field(repr=False)
    widened: frozenset[str] = frozenset()
    """Weights that are stored as float16, and that the graph computes with as float32."""
    files: tuple[Path, ...] = ()
    """Where it was read from."""

    @property
    def inputs(self) -> list[onnx.ValueInfoProto]:
        return [value for value in self.proto.graph.input if value.name not in self.weights]

    def whole(self) -> onnx.ModelProto:
        model = onnx.ModelProto()
        model.CopyFrom(self.proto)
        for name in self.weights:
            model.graph.initializer.append(numpy_helper.from_array(self.declared(name), name))
        return model

    def declared(self, name: str) -> NDArray[Any]:
        """A weight in the type that the graph computes with."""
        return self.weights[name].astype("float32") if name in self.widened else self.weights[name]


def split_weights(
    model: onnx.ModelProto,
    read: Callable[[onnx.TensorProto], NDArray[Any]] = structure.read_weight,
) -> ModelData:
    """Shares nothing with `model`: protocol buffers free none of a message while a part lives."""
    structure.check_text(model)
    graph = model.graph
    weights = {tensor.name: read(tensor) for tensor in graph.initializer}
    proto = onnx.ModelProto(
        ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions
    )
    proto.graph.name = "main"
    proto.graph.input.extend(graph.input)
    proto.graph.output.extend(graph.output)
    proto.graph.value_info.extend(graph.value_info)
    for node in graph.node:
        if (tensor := _large_constant(node)) is None:
            proto.graph.node.append(node)
        else:
            weights[node.output[0]] = read(tensor)
    return ModelData(proto, weights)


def _large_constant(node: onnx.NodeProto) -> onnx.TensorProto | None:
    if node.op_type == "Constant" and len(node.output) == len(node.attribute) == 1:
        tensor: onnx.TensorProto = node.attribute[0].t
        if structure.element_count(tensor) > structure.SHAPE_DATA_ELEMENTS:
            return tensor
    return None
