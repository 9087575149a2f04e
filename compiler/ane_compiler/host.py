"""onnxruntime: for nodes that the user lets run on the host, and as the float32 reference."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from ane_compiler.errors import ModelError, first_line, printable
from ane_compiler.importers.source import UNTRANSLATED, SourceModel, SourceNode
from ane_compiler.importers.structure import has_subgraph
from ane_compiler.passes import Peaks
from ane_golden.tools import missing_extra

Arrays = dict[str, NDArray[Any]]

_ONLY_FATAL_MESSAGES = 4
_SETTLED_OPSET = 21


def run_on_host(
    model: SourceModel,
    nodes: Sequence[SourceNode],
    outputs: Iterable[str],
    values: Mapping[str, NDArray[Any]],
) -> Arrays:
    """Run the nodes as they are written: onnxruntime's own rewrites would change what they mean."""
    try:
        import onnxruntime
    except ImportError as error:
        raise missing_extra("Running nodes on the host", "onnx", error) from error
    for node in nodes:
        if node.proto.domain == UNTRANSLATED:
            raise ModelError(
                f"Node {node.name!r} cannot run on the host either: onnxruntime has no "
                f"{printable(node.operator)}. Rewrite it with the operators in docs/operators.md."
            )
    part = model.extract(nodes, outputs)
    _declare_oldest_opset(part, model.opset)
    _make_weights_unsigned(part, model)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = _ONLY_FATAL_MESSAGES
    options.intra_op_num_threads = 1
    feeds = {}
    for value in part.graph.input:
        array, dtype = values[value.name], model.dtype(value.name)
        feeds[value.name] = array if dtype is None else np.asarray(array, dtype)
    try:
        session = onnxruntime.InferenceSession(
            part.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
        results = session.run(None, feeds)
    except Exception as error:  # onnxruntime's errors have no common base class.
        which = f"node {nodes[0].name!r}" if len(nodes) == 1 else "the model"
        raise ModelError(f"onnxruntime cannot run {which}: {first_line(error)}") from error
    return dict(zip((value.name for value in part.graph.output), results, strict=True))


def _declare_oldest_opset(part: onnx.ModelProto, opset: int) -> None:
    """onnx writes its newest opset by default, which onnxruntime refuses until its next release."""
    nodes = [node for node in part.graph.node if node.domain in ("", "ai.onnx")]
    if all(onnx.defs.has(n.op_type, opset) and not has_subgraph(n) for n in nodes):
        versions = [onnx.defs.get_schema(node.op_type, opset).since_version for node in nodes]
        for entry in part.opset_import:
            if not entry.domain:
                entry.version = max([min(opset, _SETTLED_OPSET), *versions])
        part.ir_version = max(
            onnx.helper.find_min_ir_version_for(part.opset_import, ignore_unknown=True), 7
        )


def _make_weights_unsigned(part: onnx.ModelProto, model: SourceModel) -> None:
    """On x86 without VNNI, onnxruntime saturates sums of uint8 x int8, but not of uint8 x uint8."""
    for index, node in enumerate(part.graph.node):
        if node.op_type not in ("QLinearConv", "QLinearMatMul") or len(node.input) < 6:
            continue
        terms = {i: model.constants.get(node.input[i]) for i in (3, 5)}  # Weights and zero point.
        signed = {i: v for i, v in terms.items() if v is not None and v.dtype == np.int8}
        if model.dtype(node.input[0]) == np.uint8 and len(signed) == len(terms):
            for i, values in signed.items():
                node.input[i] = name = f"{node.input[i]} (unsigned, {index}.{i})"
                shifted = np.asarray(values.astype(np.int16) + 128, np.uint8)
                part.graph.initializer.append(numpy_helper.from_array(shifted, name))


def reference_values(
    model: SourceModel, inputs: Mapping[str, NDArray[Any]], names: Iterable[str]
) -> Arrays:
    """The named tensors, as the whole model computes them in its own precision."""
    return run_on_host(model, model.live_nodes(), dict.fromkeys(names), inputs)


def measure_peaks(model: SourceModel, inputs: Mapping[str, NDArray[Any]]) -> Peaks:
    nodes = model.live_nodes()
    names = [name for node in nodes for name in node.writes if model.shape(name) is not None]
    peaks = {
        name: float(np.abs(value.astype(np.float64)).max(initial=0))
        for name, value in {**inputs, **reference_values(model, inputs, names)}.items()
        if value.dtype.kind == "f"
    }

    def largest(tensors: Iterable[str]) -> float:
        return max((peaks.get(name, 0.0) for name in tensors), default=0.0)

    return {node.index: (largest(node.reads), largest(node.writes)) for node in nodes}
