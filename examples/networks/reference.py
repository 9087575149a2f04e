"""What onnxruntime makes of a model, and how near another result is to that."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import ArrayLike, NDArray


def float32(model: onnx.ModelProto, inputs: Mapping[str, ArrayLike]) -> dict[str, NDArray[Any]]:
    """The optimiser is off, so that a quantised model too runs as ONNX defines it."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, dict(inputs)), strict=True))


def cosine(a: ArrayLike, b: ArrayLike) -> float:
    """0 if either is all zeros or is not finite: NaN is never below a limit."""
    x, y = (np.asarray(values, np.float64).ravel() for values in (a, b))
    with np.errstate(invalid="ignore"):
        return float(np.nan_to_num(x @ y / np.linalg.norm(x) / np.linalg.norm(y)))


def relative_error(got: ArrayLike, wanted: ArrayLike) -> float:
    """The RMS of the difference over the RMS of `wanted`."""
    x, y = (np.asarray(values, np.float64) for values in (got, wanted))
    return float(np.linalg.norm(x - y) / max(float(np.linalg.norm(y)), np.finfo(float).tiny))
