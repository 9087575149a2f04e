"""An ONNX graph's wiring, and the checks that find a damaged one before onnx's libraries do."""

import math
from collections.abc import Container, Iterable, Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from ane_compiler.errors import ModelError, first_line

SHAPE_DATA_ELEMENTS = 1024
"""A constant of up to this size may hold a shape or axes, so inference is shown its values."""


def attributes(proto: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in proto.attribute}


def ir_version(opsets: Sequence[onnx.OperatorSetIdProto]) -> int:
    """The oldest that has these opsets, since onnxruntime may not know onnx's newest."""
    return max(helper.find_min_ir_version_for(opsets, ignore_unknown=True), 7)


def reads(proto: onnx.NodeProto) -> Iterator[str]:
    """Its inputs, and the outer tensors that its subgraphs use."""
    yield from (name for name in proto.input if name)
    for attribute in proto.attribute:
        for graph in _graphs(attribute):
            local = {value.name for value in graph.input} | {t.name for t in graph.initializer}
            local |= {name for inner in graph.node for name in inner.output}
            yield from (name for inner in graph.node for name in reads(inner) if name not in local)


def _graphs(attribute: onnx.AttributeProto) -> Iterable[onnx.GraphProto]:
    return [attribute.g] if attribute.HasField("g") else attribute.graphs


def inner_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Those in attributes, subgraphs and functions: all but the main graph's initializers."""
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    while nodes:
        for attribute in nodes.pop().attribute:
            yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
            for graph in _graphs(attribute):
                yield from graph.initializer
                nodes += graph.node


def element_count(tensor: onnx.TensorProto) -> int:
    return math.prod(tensor.dims)


def in_order(graph: onnx.GraphProto, given: Container[str]) -> list[onnx.NodeProto]:
    """Each node after those that it reads. `given` are the inputs and weights."""
    protos = graph.node
    writers = {name: i for i, proto in enumerate(protos) for name in proto.output if name}
    wanted = [(f"node {p.name or p.op_type!r}", name) for p in protos for name in reads(p)]
    for reader, name in [*wanted, *(("the model's output", v.name) for v in graph.output)]:
        if name not in writers and name not in given:
            raise ModelError(f"Nothing makes {name!r}, which {reader} needs. Export it again.")
    needs = {
        i: [writers[name] for name in reads(proto) if name in writers]
        for i, proto in enumerate(protos)
    }
    if all(earlier < i for i in needs for earlier in needs[i]):
        return list(protos)
    try:
        return [protos[i] for i in TopologicalSorter(needs).static_order()]
    except CycleError as error:
        proto = protos[error.args[1][0]]
        name = proto.name or proto.op_type
        raise ModelError(f"Node {name!r} depends on its own result.") from error


def has_subgraph(proto: onnx.NodeProto) -> bool:
    return any(attribute.HasField("g") for attribute in proto.attribute)


def check_signature(proto: onnx.NodeProto, part: onnx.ModelProto) -> None:
    """Subgraphs are left to onnxruntime: the checker would miss the outer tensors they use."""
    opsets = {entry.domain: entry.version for entry in part.opset_import}
    domain = "" if proto.domain == "ai.onnx" else proto.domain
    # The checker refuses what is deprecated, which onnxruntime still runs.
    deprecated = onnx.defs.get_schema(proto.op_type, opsets[domain], domain).deprecated
    if not has_subgraph(proto) and not deprecated:
        context = onnx.checker.C.CheckerContext()
        context.ir_version = part.ir_version
        context.opset_imports = opsets
        onnx.checker.check_node(proto, context)


def check_text(model: onnx.ModelProto) -> None:
    """Protocol buffers hand over as bytes any string that is not UTF-8."""
    graph = model.graph
    values = [*graph.input, *graph.output, *graph.value_info]
    strings = [entry.domain for entry in model.opset_import]
    strings += [item.name for item in (*values, *graph.initializer)]
    strings += [size.dim_param for value in values for size in value.type.tensor_type.shape.dim]
    for node in graph.node:
        strings += [node.name, node.op_type, node.domain, *node.input, *node.output]
        strings += [attribute.name for attribute in node.attribute]
    for text in strings:
        if not isinstance(text, str):
            raise ModelError(
                f"The model is damaged: the name {text!r} is not text. Export it again."
            )


def read_weight(tensor: onnx.TensorProto) -> NDArray[Any]:
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise ModelError(
            f"Weight {tensor.name!r} is in an external file that was not loaded. "
            "Give the model's path."
        )
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError) as error:
        raise ModelError(f"Weight {tensor.name!r} is damaged: {first_line(error)}") from error
