"""How far a tensor is from the float32 model's."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ane_golden.fp16 import Array

if TYPE_CHECKING:
    from ane_compiler.importers.source import SourceModel

DEFAULT_MAX_ERROR = 0.05
_HIDDEN = 16000.0
"""A larger magnitude is an attention mask's, or that of a score which the mask hides."""


@dataclass(frozen=True)
class TensorError:
    tensor: str
    node: str
    """The node of the model that writes it."""
    operator: str
    error: float
    """The RMS error over the float32 tensor's RMS. Infinite if only one of the two has a NaN or
    an infinity somewhere, or if their shapes differ."""
    largest_error: float


def measure(
    model: "SourceModel", name: str, got: Array, wanted: Array, masked: bool
) -> TensorError:
    if wanted.dtype in (np.int8, np.uint8):
        centre = _zero_point(model, name)
        got, wanted = got.astype(float) - centre, wanted.astype(float) - centre
    node = model.producers[name]
    return TensorError(name, node.name, node.operator, *_errors(got, wanted, masked))


def _zero_point(model: "SourceModel", name: str) -> int:
    """Of the node that quantised an 8-bit tensor. It is no part of the tensor's size."""
    dtype = model.dtype(name)
    while model.dtype(name) == dtype and (node := model.producers.get(name)) and node.reads:
        terms = (model.constants[read] for read in node.reads if read in model.constants)
        if points := [term for term in terms if term.size == 1 and term.dtype == dtype]:
            return int(points[0 if node.proto.op_type == "QLinearConcat" else -1].item())
        name = node.reads[0]
    return 0


def _errors(got: Array, wanted: Array, masked: bool) -> tuple[float, float]:
    """The relative RMS error, and the largest absolute one."""
    if got.shape != wanted.shape:
        return math.inf, math.inf
    if wanted.dtype.kind not in "biuf":
        return (0.0, 0.0) if np.array_equal(got, wanted) else (math.inf, math.inf)
    actual, expected = got.astype(np.float64).ravel(), wanted.astype(np.float64).ravel()
    alike = ~np.isfinite(expected) & ((actual == expected) | np.isnan(actual) & np.isnan(expected))
    if masked:
        alike |= (np.maximum(expected, actual) < -_HIDDEN) | (
            np.minimum(expected, actual) > _HIDDEN
        )
    actual, expected = actual[~alike], expected[~alike]
    if not (np.isfinite(actual).all() and np.isfinite(expected).all()):
        return math.inf, math.inf
    difference = np.abs(actual - expected)
    if not difference.any():
        return 0.0, 0.0
    size = float(np.linalg.norm(expected))
    return float(np.linalg.norm(difference)) / size if size else math.inf, float(difference.max())


def json_safe(fields: dict[str, Any]) -> dict[str, Any]:
    """JSON has no infinity, so that becomes a string."""
    return {name: "inf" if value == math.inf else value for name, value in fields.items()}
