"""onnxruntime: it folds constants, runs the host's nodes, and is the float32 reference."""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from ane_compiler.errors import ModelError, first_line
from ane_compiler.importers import structure
from ane_compiler.importers.model_data import Arrays, ModelData
from ane_golden.tools import missing_extra

_ONLY_FATAL_MESSAGES = 4
_SETTLED_OPSET = 21
RANDOM_OPERATORS = ("Bernoulli", "Multinomial", "Random")
"""How their names begin."""

_QUANTISED_LAYERS = ("QGemm", "QLinearConv", "QLinearMatMul")
_WEIGHTS_AND_ZERO_POINT = (3, 5)
_TYPE_CODES = {name.lower(): code for name, code in onnx.TensorProto.DataType.items()}


class Runtime:
    """Runs nodes as they are written: onnxruntime's own rewrites would change what they mean."""

    def __init__(self, part: ModelData) -> None:
        try:
            import onnxruntime
        except ImportError as error:
            raise missing_extra("Compiling a model", "onnx", error) from error
        self._part = part
        model = onnx.ModelProto()
        model.CopyFrom(part.proto)
        self._fed = _add_weights(model.graph, part)
        _declare_oldest_opset(model)
        _make_weights_unsigned(model.graph, part)
        _make_names_unique(model.graph)
        _seed(model.graph)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = _ONLY_FATAL_MESSAGES
        options.intra_op_num_threads = 1
        options.enable_cpu_mem_arena = False
        try:
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:  # onnxruntime's errors have no common base class.
            raise self._failure(error) from error

    def run(self, values: Mapping[str, NDArray[Any]]) -> Arrays:
        feeds = {name: self._part.declared(name) for name in self._fed}
        for value in self._part.inputs:
            array, dtype = values[value.name], element_type(value.type)
            feeds[value.name] = array if dtype is None else np.asarray(array, dtype)
        try:
            results = self._session.run(None, feeds)
        except Exception as error:
            raise self._failure(error) from error
        names = (value.name for value in self._part.proto.graph.output)
        return dict(zip(names, results, strict=True))

    def output_types(self) -> dict[str, onnx.TypeProto]:
        """By onnxruntime's own inference, which knows the operators that it adds to ONNX's."""
        types = {}
        for output in self._session.get_outputs():
            code = _TYPE_CODES.get(output.type.removeprefix("tensor(").removesuffix(")"))
            if code is not None:
                # It gives a tensor of unknown rank the shape of a scalar.
                types[output.name] = helper.make_tensor_type_proto(code, output.shape or None)
        return types

    def _failure(self, error: Exception) -> ModelError:
        nodes = self._part.proto.graph.node
        which = f"node {nodes[0].name!r}" if len(nodes) == 1 else "the model"
        return ModelError(f"onnxruntime cannot run {which}: {first_line(error)}")


def element_type(declared: onnx.TypeProto) -> np.dtype[Any] | None:
    code = declared.tensor_type.elem_type
    known = code in helper.get_all_tensor_dtypes()
    return np.dtype(helper.tensor_dtype_to_np_dtype(code)) if known else None


def _add_weights(graph: onnx.GraphProto, part: ModelData) -> list[str]:
    """Large floats become inputs, which onnxruntime reads where they lie. Returns their names."""
    fed = []
    for name, weight in part.weights.items():
        if weight.size > structure.SHAPE_DATA_ELEMENTS and weight.dtype in (np.float16, np.float32):
            wide = name in part.widened or weight.dtype == np.float32
            code = onnx.TensorProto.FLOAT if wide else onnx.TensorProto.FLOAT16
            graph.input.append(helper.make_tensor_value_info(name, code, weight.shape))
            fed.append(name)
        else:
            graph.initializer.append(numpy_helper.from_array(part.declared(name), name))
    return fed


def _declare_oldest_opset(model: onnx.ModelProto) -> None:
    """onnx writes its newest opset by default, which onnxruntime refuses until its next release."""
    nodes = [node for node in model.graph.node if node.domain in ("", "ai.onnx")]
    for entry in model.opset_import:
        opset = entry.version
        if entry.domain or opset <= _SETTLED_OPSET:
            continue
        if all(onnx.defs.has(n.op_type, opset) and not structure.has_subgraph(n) for n in nodes):
            versions = [onnx.defs.get_schema(node.op_type, opset).since_version for node in nodes]
            entry.version = max([_SETTLED_OPSET, *versions])
    model.ir_version = structure.ir_version(model.opset_import)


def _make_weights_unsigned(graph: onnx.GraphProto, part: ModelData) -> None:
    """On x86 without VNNI, onnxruntime saturates sums of uint8 x int8, but not of uint8 x uint8."""
    types = {value.name: element_type(value.type) for value in (*graph.input, *graph.value_info)}
    for index, node in enumerate(graph.node):
        if node.op_type not in _QUANTISED_LAYERS or len(node.input) <= max(_WEIGHTS_AND_ZERO_POINT):
            continue
        terms = {i: part.weights.get(node.input[i]) for i in _WEIGHTS_AND_ZERO_POINT}
        signed = {i: v for i, v in terms.items() if v is not None and v.dtype == np.int8}
        if types.get(node.input[0]) == np.uint8 and len(signed) == len(terms):
            for i, values in signed.items():
                node.input[i] = name = f"{node.input[i]} (unsigned, {index}.{i})"
                shifted = np.asarray(values.astype(np.int16) + 128, np.uint8)
                graph.initializer.append(numpy_helper.from_array(shifted, name))


def _make_names_unique(graph: onnx.GraphProto) -> None:
    """onnxruntime refuses two nodes of one name, as are those translated from one operation."""
    seen = set()
    for index, node in enumerate(graph.node):
        if node.name in seen:
            node.name = f"{node.name} #{index}"
        seen.add(node.name)


def _seed(graph: onnx.GraphProto) -> None:
    """So that a run and its check draw the same numbers."""
    for node in graph.node:
        seeded = any(attribute.name == "seed" for attribute in node.attribute)
        if node.op_type.startswith(RANDOM_OPERATORS) and not seeded:
            seed = zlib.crc32("".join(node.output).encode()) >> 8
            node.attribute.append(helper.make_attribute("seed", float(seed)))
