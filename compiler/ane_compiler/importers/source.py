"""A model with every shape fixed and every constant folded."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper

from ane_compiler.errors import ModelError, first_line
from ane_compiler.graph.ops import Shape
from ane_compiler.importers import folding, structure
from ane_compiler.importers.dimensions import fix_input_shapes, fixed_shape
from ane_compiler.importers.model_data import ModelData
from ane_compiler.importers.result_shapes import result_shape
from ane_compiler.importers.runtime import RANDOM_OPERATORS, Runtime, element_type
from ane_golden.errors import printable

MAX_TENSOR_ELEMENTS = 2**29
OPERATOR_KEY = "anesim.operator"
"""Node metadata: the operator's name in the format that the model was translated from."""
UNTRANSLATED = "anesim.untranslated"
"""The domain of another format's operators, where ONNX has nothing that does the same."""

_INVALID = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError)
_SHAPED_BY_ATTRIBUTES = ("Slice", "Upsample", "Resize", "Pad")
_RANDOM = (*RANDOM_OPERATORS, "Dropout")


@dataclass(frozen=True)
class SourceNode:
    index: int
    name: str
    operator: str
    """What the model's own format calls it."""
    proto: onnx.NodeProto
    reads: tuple[str, ...]
    """Its inputs, and the outer tensors that its subgraphs use."""

    @property
    def writes(self) -> list[str]:
        return [name for name in self.proto.output if name]

    @property
    def standard(self) -> bool:
        return self.proto.domain in ("", "ai.onnx")

    @property
    def translated(self) -> bool:
        return any(entry.key == OPERATOR_KEY for entry in self.proto.metadata_props)


class SourceModel:
    """The model's nodes in a valid order, with what is known of each tensor."""

    def __init__(
        self, data: ModelData, shapes: Mapping[str, Sequence[int]], dims: Mapping[str, int] | None
    ) -> None:
        model = data.proto
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
        graph = model.graph
        self.opsets = {
            "" if entry.domain == "ai.onnx" else entry.domain: entry.version
            for entry in model.opset_import
        }
        self.opset = self.opsets.setdefault("", onnx.defs.onnx_opset_version())
        self.constants: dict[str, NDArray[Any]] = {}
        """Shared, so never written to. One may be float16 where `dtype` says float32."""
        self.types: dict[str, onnx.TypeProto] = {}
        for name, value in data.weights.items():
            self._add_constant(name, value, np.float32 if name in data.widened else None)
        inputs = data.inputs
        self.types |= fix_input_shapes(inputs, shapes, dims or {})
        self.inputs = [value.name for value in inputs]
        self.outputs = list(dict.fromkeys(value.name for value in graph.output))
        self.folded: set[int] = set()
        self._declared = {value.name: value.type for value in (*graph.value_info, *graph.output)}
        protos = structure.in_order(graph, self.types)
        self.nodes = [source_node(index, proto) for index, proto in enumerate(protos)]
        self.producers = {name: node for node in self.nodes for name in node.writes}
        for name in self.inputs:
            self._check_size(name)
        for node in self.nodes:
            problem = self._infer(node)
            if self._fold(node):
                self.folded.add(node.index)
            elif problem:
                given = ", ".join(str(list(self.shape(name) or ())) for name in node.reads)
                raise ModelError(
                    f"Node {node.name!r} ({printable(node.operator)}) is not valid on inputs "
                    f"{given}: {problem}"
                )
        self._copy_to_outputs()
        self.needed = self._needed_tensors()
        self._forget_spent_constants()

    def shape(self, name: str) -> Shape | None:
        """None if it depends on the data, or the value is not a tensor."""
        return fixed_shape(self.types.get(name, onnx.TypeProto()))

    def dtype(self, name: str) -> np.dtype[Any] | None:
        return element_type(self.types.get(name, onnx.TypeProto()))

    def extract(self, nodes: Sequence[SourceNode], outputs: Iterable[str]) -> ModelData:
        """A model of just these nodes."""
        written = {name for node in nodes for name in node.writes}
        outputs = list(outputs)
        read = [*(name for node in nodes for name in node.reads), *outputs]
        outside = [name for name in dict.fromkeys(read) if name not in written]
        weights = {name: self.constants[name] for name in outside if name in self.constants}
        model = self._model(nodes, [name for name in outside if name not in weights])
        # Types without shapes, on which onnx's inference and onnxruntime's can differ.
        for name in (name for node in nodes for name in node.writes if name in self.types):
            if code := self.types[name].tensor_type.elem_type:
                model.graph.value_info.append(helper.make_tensor_value_info(name, code, None))
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        widened = (name for name, value in weights.items() if value.dtype != self.dtype(name))
        return ModelData(model, weights, frozenset(n for n in widened if weights[n].dtype == "f2"))

    def _model(self, nodes: Sequence[SourceNode], inputs: Iterable[str]) -> onnx.ModelProto:
        declared = [onnx.ValueInfoProto(name=name, type=self.types.get(name)) for name in inputs]
        graph = helper.make_graph([node.proto for node in nodes], "part", declared, [])
        opsets = [helper.make_opsetid(*entry) for entry in self.opsets.items()]
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=structure.ir_version(opsets)
        )

    def _add_constant(self, name: str, value: NDArray[Any], dtype: DTypeLike | None = None) -> None:
        declared = value.dtype if dtype is None else np.dtype(dtype)
        large = value.size > structure.SHAPE_DATA_ELEMENTS
        if not (large and value.dtype == np.float16 and declared == np.float32):
            value = value.astype(declared, copy=False)
        self.constants[name] = value
        code = helper.np_dtype_to_tensor_dtype(declared)
        self.types[name] = helper.make_tensor_type_proto(code, value.shape)

    def _infer(self, node: SourceNode) -> str | None:
        """Learn the types of the node's results, or return what is wrong with it."""
        domain = "" if node.standard else node.proto.domain
        if domain != UNTRANSLATED and all(name in self.types for name in node.reads):
            if onnx.defs.has(node.proto.op_type, self.opsets.get(domain, 0), domain):
                try:
                    self.types |= self._onnx_types(node)
                except _INVALID as error:
                    return first_line(error).split("Error] ")[-1]
            if node.standard:
                self._correct_shapes(node)
            if any(self.shape(name) is None for name in node.writes):
                with suppress(ModelError):
                    self.types |= self._runtime_types(node)
        for name in node.writes:
            if node.translated and name in self._declared:
                self._check_translation(node, name)
            if self.shape(name) is None and name in self._declared:
                self.types[name] = self._declared[name]
            self._check_size(name)
        return None

    def _check_translation(self, node: SourceNode, name: str) -> None:
        own, declared = self.shape(name), fixed_shape(self._declared[name])
        if own is not None and declared is not None and math.prod(own) != math.prod(declared):
            raise ModelError(
                f"Node {node.name!r} ({printable(node.operator)}) gives {list(declared)}, but its "
                f"translation to ONNX gives {list(own)}. State its padding and sizes explicitly."
            )

    def _onnx_types(self, node: SourceNode) -> dict[str, onnx.TypeProto]:
        reads = dict.fromkeys(node.reads)
        constants = {name: self.constants[name] for name in reads if name in self.constants}
        small = {k: v for k, v in constants.items() if v.size <= structure.SHAPE_DATA_ELEMENTS}
        model = self._model([node], [name for name in reads if name not in small])
        model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in small.items())
        structure.check_signature(node.proto, model)
        inferred = onnx.shape_inference.infer_shapes(model, strict_mode=True)
        return {value.name: value.type for value in inferred.graph.value_info}

    def _correct_shapes(self, node: SourceNode) -> None:
        shapes = [self.shape(name) for name in node.proto.input]
        if (shape := result_shape(node.proto, shapes)) is not None:
            for name in filter(self.types.__contains__, node.writes):
                code = self.types[name].tensor_type.elem_type
                self.types[name] = helper.make_tensor_type_proto(code, shape)

    def _runtime_types(self, node: SourceNode) -> dict[str, onnx.TypeProto]:
        """Where onnx has no inference: for onnxruntime's own operators, and some of old opsets."""
        if any(self.shape(name) is None for name in node.reads) and node.writes[0] in self.types:
            return {}
        runtime = Runtime(self.extract([node], node.writes))
        types = {k: v for k, v in runtime.output_types().items() if k not in self.types}
        fixed = all(name in self.constants for name in node.reads[1:])
        if fixed and node.proto.op_type in _SHAPED_BY_ATTRIBUTES:
            zeros = np.zeros(self.shape(node.reads[0]) or (), self.dtype(node.reads[0]))
            for name, value in runtime.run({node.reads[0]: zeros}).items():
                code = helper.np_dtype_to_tensor_dtype(value.dtype)
                types[name] = helper.make_tensor_type_proto(code, value.shape)
        return types

    def _check_size(self, name: str) -> None:
        shape = self.shape(name) or ()
        if math.prod(shape) > MAX_TENSOR_ELEMENTS:
            raise ModelError(
                f"Tensor {name!r} is {list(shape)}, over the limit of {MAX_TENSOR_ELEMENTS:,} "
                "elements. Use a smaller input."
            )

    def _fold(self, node: SourceNode) -> bool:
        kind = node.proto.op_type
        if node.proto.domain == UNTRANSLATED or kind.startswith(_RANDOM) or not node.writes:
            return False
        values: list[NDArray[Any]] | None = None
        constant = all(name in self.constants for name in node.reads)
        if node.standard and (shape := self.shape(node.writes[0])) is not None:
            if kind in ("Shape", "Size") and (measured := self.shape(node.reads[0])) is not None:
                values = [folding.measure(node.proto, measured)]
            elif constant:
                inputs = [self.constants[name] for name in node.reads]
                view = folding.without_copying(node.proto, inputs, shape)
                values = None if view is None else [view]
        if values is None and constant:
            values = folding.evaluate(self.extract([node], node.writes))
        if values is None or len(values) != len(node.writes):
            return False
        for name, value in zip(node.writes, values, strict=True):
            self._add_constant(name, np.asarray(value), self.dtype(name))
        return True

    def _forget_spent_constants(self) -> None:
        """Large ones that only led to others. A converter may still look one node back."""
        makers = [self.producers[name] for name in self.needed if name in self.producers]
        kept = self.needed.union(*(node.reads for node in makers))
        for name in self.constants.keys() - kept:
            if self.constants[name].size > structure.SHAPE_DATA_ELEMENTS:
                del self.constants[name]

    def _copy_to_outputs(self) -> None:
        """Give a node to each output that is a constant, so that something writes it."""
        for name in self.outputs:
            if name in self.inputs:
                raise ModelError(f"Output {name!r} is also an input. Put an Identity between them.")
            if name in self.constants:
                value = f"{name} (constant)"
                self._add_constant(value, self.constants.pop(name), self.dtype(name))
                proto = helper.make_node("Identity", [value], [name], name)
                for index, node in enumerate(self.nodes):
                    if name in node.proto.input:
                        renamed = onnx.NodeProto()
                        renamed.CopyFrom(node.proto)
                        renamed.input[:] = [value if x == name else x for x in node.proto.input]
                        self.nodes[index] = source_node(index, renamed)
                self.nodes.append(source_node(len(self.nodes), proto))
                self.producers[name] = self.nodes[-1]

    def _needed_tensors(self) -> set[str]:
        needed = set(self.outputs)
        for node in reversed(self.nodes):
            if node.index not in self.folded and needed.intersection(node.writes):
                needed.update(node.reads)
        return needed

    def groups(self) -> list[list[SourceNode]]:
        """The nodes, with those that were translated from one operation together."""
        groups: dict[object, list[SourceNode]] = {}
        for node in self.nodes:
            groups.setdefault(node.name if node.translated else node.index, []).append(node)
        return list(groups.values())

    def live_nodes(self) -> list[SourceNode]:
        """Those that the outputs need, and that have work to do at run time."""
        return [
            node
            for node in self.nodes
            if node.index not in self.folded and self.needed.intersection(node.writes)
        ]


def source_node(index: int, proto: onnx.NodeProto) -> SourceNode:
    metadata = {entry.key: entry.value for entry in proto.metadata_props}
    name = proto.name or next((name for name in proto.output if name), f"#{index}")
    operator = metadata.get(OPERATOR_KEY, proto.op_type)
    return SourceNode(index, str(name), str(operator), proto, tuple(structure.reads(proto)))
