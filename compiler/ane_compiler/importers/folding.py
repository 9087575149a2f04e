"""Works out a node whose inputs are all constant, by the rules of the node's own opset."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx.version_converter
from numpy.typing import NDArray
from onnx.reference import ReferenceEvaluator

from ane_compiler.errors import ModelError
from ane_compiler.graph.ops import Shape
from ane_compiler.importers import structure
from ane_compiler.importers.model_data import ModelData
from ane_compiler.importers.runtime import Runtime

_RESHAPES = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
_EVALUATED_OPSET = 21
"""onnx's evaluator gives most operators their newest meaning, whatever the model's opset."""


def measure(proto: onnx.NodeProto, shape: Shape) -> NDArray[Any]:
    """The result of a Shape or Size node."""
    if proto.op_type == "Size":
        return np.array(math.prod(shape), np.int64)
    attributes = structure.attributes(proto)
    return np.array(shape[attributes.get("start", 0) : attributes.get("end")], np.int64)


def without_copying(
    proto: onnx.NodeProto, inputs: Sequence[NDArray[Any]], shape: Shape
) -> NDArray[Any] | None:
    """A result of that `shape` which the node holds, or which is a view of its first input."""
    if proto.op_type == "Constant" and proto.attribute[0].name == "value":
        return structure.read_weight(proto.attribute[0].t)
    if proto.op_type == "Transpose":
        return inputs[0].transpose(structure.attributes(proto).get("perm"))
    if proto.op_type in _RESHAPES and inputs[0].size == math.prod(shape):
        return inputs[0].reshape(shape)
    return None


def evaluate(part: ModelData) -> list[NDArray[Any]] | None:
    """None if neither library can. The node then stays a node, and is reported as one."""
    values: list[Any]
    try:
        values = list(Runtime(part).run({}).values())
    except ModelError:  # It has no kernel for some types, such as bfloat16.
        try:
            model = part.whole()
            if min(e.version for e in model.opset_import if not e.domain) < _EVALUATED_OPSET:
                model = onnx.version_converter.convert_version(model, _EVALUATED_OPSET)
            with np.errstate(all="ignore"):
                values = list(ReferenceEvaluator(model).run(None, {}))
        except Exception:  # They raise many kinds.
            return None
    tensors = all(isinstance(value, np.ndarray | np.generic) for value in values)
    return values if tensors else None
