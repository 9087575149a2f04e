"""A model with every shape fixed and every constant folded, by onnx's own libraries."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from ane_compiler.errors import ModelError, first_line, printable
from ane_compiler.graph.ops import Shape
from ane_compiler.importers import structure
from ane_compiler.importers.dimensions import fix_input_shapes

MAX_TENSOR_ELEMENTS = 2**29
OPERATOR_KEY = "anesim.operator"
"""Node metadata: the operator's name in the format that the model was translated from."""
UNTRANSLATED = "anesim.untranslated"
"""The domain of another format's operators, where ONNX has nothing that does the same."""

_SHAPE_DATA_ELEMENTS = 1024
_INVALID = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError)
_FIRST_EVALUATED_DEQUANTIZE = 19
"""onnx's evaluator has no older DequantizeLinear; this one means the same on older models."""
_RANDOM = ("Bernoulli", "Dropout", "Multinomial", "Random")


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


class SourceModel:
    """The model's nodes in a valid order, with what is known of each tensor."""

    def __init__(
        self,
        model: onnx.ModelProto,
        shapes: Mapping[str, Sequence[int]] | None = None,
        dims: Mapping[str, int] | None = None,
    ) -> None:
        structure.check_text(model)
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
        graph = model.graph
        self.opsets = {
            "" if entry.domain == "ai.onnx" else entry.domain: entry.version
            for entry in model.opset_import
        }
        self.opset = self.opsets.setdefault("", onnx.defs.onnx_opset_version())
        self.constants: dict[str, NDArray[Any]] = {}
        self.types: dict[str, onnx.TypeProto] = {}
        for tensor in graph.initializer:
            self._add_constant(tensor.name, structure.read_weight(tensor))
        inputs = [value for value in graph.input if value.name not in self.constants]
        self.types |= fix_input_shapes(inputs, shapes or {}, dims or {})
        self.inputs = [value.name for value in inputs]
        self.outputs = list(dict.fromkeys(value.name for value in graph.output))
        self.folded: set[int] = set()
        self._declared = {value.name: value.type for value in (*graph.value_info, *graph.output)}
        protos = structure.in_order(graph, self.types)
        self.nodes = [_source_node(index, proto) for index, proto in enumerate(protos)]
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

    def shape(self, name: str) -> Shape | None:
        """None if it depends on the data, or the value is not a tensor."""
        tensor = self.types.get(name, onnx.TypeProto()).tensor_type
        sizes = tensor.shape.dim
        known = all(size.HasField("dim_value") and size.dim_value >= 0 for size in sizes)
        fixed = tensor.HasField("shape") and known
        return tuple(size.dim_value for size in sizes) if fixed else None

    def dtype(self, name: str) -> np.dtype[Any] | None:
        code = self.types.get(name, onnx.TypeProto()).tensor_type.elem_type
        known = code in helper.get_all_tensor_dtypes()
        return np.dtype(helper.tensor_dtype_to_np_dtype(code)) if known else None

    def extract(self, nodes: Sequence[SourceNode], outputs: Iterable[str]) -> onnx.ModelProto:
        """A model of just these nodes."""
        written = {name for node in nodes for name in node.writes}
        outputs = list(outputs)
        read = [*(name for node in nodes for name in node.reads), *outputs]
        outside = [name for name in dict.fromkeys(read) if name not in written]
        return self._model(
            nodes, outside, [name for name in outside if name in self.constants], outputs
        )

    def _model(
        self,
        nodes: Sequence[SourceNode],
        inputs: Iterable[str],
        constants: Sequence[str],
        outputs: Iterable[str],
    ) -> onnx.ModelProto:
        def value(name: str) -> onnx.ValueInfoProto:
            return onnx.ValueInfoProto(name=name, type=self.types.get(name))

        graph = helper.make_graph(
            [node.proto for node in nodes],
            "part",
            [value(name) for name in dict.fromkeys(inputs) if name not in constants],
            [value(name) for name in outputs],
            [numpy_helper.from_array(self.constants[name], name) for name in constants],
        )
        opsets = [helper.make_opsetid(*entry) for entry in self.opsets.items()]
        version = max(helper.find_min_ir_version_for(opsets, ignore_unknown=True), 7)
        return helper.make_model(graph, opset_imports=opsets, ir_version=version)

    def _add_constant(self, name: str, value: NDArray[Any]) -> None:
        self.constants[name] = value
        code = helper.np_dtype_to_tensor_dtype(value.dtype)
        self.types[name] = helper.make_tensor_type_proto(code, value.shape)

    def _infer(self, node: SourceNode) -> str | None:
        """Learn the types of the node's results, or return what is wrong with it."""
        small = [
            name
            for name in dict.fromkeys(node.reads)
            if name in self.constants and self.constants[name].size <= _SHAPE_DATA_ELEMENTS
        ]
        if node.proto.domain != UNTRANSLATED and all(name in self.types for name in node.reads):
            model = self._model([node], node.reads, small, [])
            try:
                if node.standard and onnx.defs.has(node.proto.op_type, self.opset):
                    structure.check_signature(node.proto, model)
                inferred = onnx.shape_inference.infer_shapes(model, strict_mode=True)
            except _INVALID as error:
                return first_line(error).split("Error] ")[-1]
            self.types |= {value.name: value.type for value in inferred.graph.value_info}
        for name in node.writes:
            if self.shape(name) is None and name in self._declared:
                self.types[name] = self._declared[name]
            self._check_size(name)
        return None

    def _check_size(self, name: str) -> None:
        shape = self.shape(name) or ()
        if math.prod(shape) > MAX_TENSOR_ELEMENTS:
            raise ModelError(
                f"Tensor {name!r} is {list(shape)}, over the limit of {MAX_TENSOR_ELEMENTS:,} "
                "elements. Use a smaller input."
            )

    def _fold(self, node: SourceNode) -> bool:
        kind = node.proto.op_type
        if not node.standard or kind.startswith(_RANDOM) or not onnx.defs.has(kind, self.opset):
            return False
        feeds = {name: self.constants.get(name) for name in node.reads}
        if kind in ("Shape", "Size") and (shape := self.shape(node.reads[0])) is not None:
            feeds[node.reads[0]] = np.broadcast_to(np.float32(0), shape)
        if any(value is None for value in feeds.values()):
            return False
        try:
            with np.errstate(all="ignore"):
                model = self._model([node], node.reads, [], node.writes)
                if kind == "DequantizeLinear":
                    [standard] = (entry for entry in model.opset_import if not entry.domain)
                    standard.version = max(self.opset, _FIRST_EVALUATED_DEQUANTIZE)
                values = ReferenceEvaluator(model).run(None, feeds)
        except Exception:  # Whatever the evaluator cannot do stays a node, and is reported as one.
            return False
        if not all(isinstance(value, np.ndarray | np.generic) for value in values):
            return False
        for name, value in zip(node.writes, values, strict=True):
            self._add_constant(name, np.asarray(value, self.dtype(name)))
        return True

    def _copy_to_outputs(self) -> None:
        """Give a node to each output that is a constant, so that something writes it."""
        for name in self.outputs:
            if name in self.inputs:
                raise ModelError(f"Output {name!r} is also an input. Put an Identity between them.")
            if name in self.constants:
                value = f"{name} (constant)"
                self._add_constant(value, self.constants.pop(name))
                proto = helper.make_node("Identity", [value], [name], name)
                for index, node in enumerate(self.nodes):
                    if name in node.proto.input:
                        renamed = onnx.NodeProto()
                        renamed.CopyFrom(node.proto)
                        renamed.input[:] = [value if x == name else x for x in node.proto.input]
                        self.nodes[index] = _source_node(index, renamed)
                self.nodes.append(_source_node(len(self.nodes), proto))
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
            translated = any(entry.key == OPERATOR_KEY for entry in node.proto.metadata_props)
            groups.setdefault(node.name if translated else node.index, []).append(node)
        return list(groups.values())

    def live_nodes(self) -> list[SourceNode]:
        """Those that the outputs need, and that have work to do at run time."""
        return [
            node
            for node in self.nodes
            if node.index not in self.folded and self.needed.intersection(node.writes)
        ]


def _source_node(index: int, proto: onnx.NodeProto) -> SourceNode:
    metadata = {entry.key: entry.value for entry in proto.metadata_props}
    name = proto.name or next((name for name in proto.output if name), f"#{index}")
    operator = metadata.get(OPERATOR_KEY, proto.op_type)
    return SourceNode(index, str(name), str(operator), proto, tuple(structure.reads(proto)))
