"""Resizes, long windows and look-ups, as constant matrices along one axis."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ane_compiler.errors import Refusal
from ane_compiler.graph import ops
from ane_compiler.graph.nodes import GraphTensor
from ane_compiler.importers.onnx_ops.context import Context

MAX_WEIGHTS = 2**26
_BLOCK = 512
"""Outputs in one matrix. It spans only the inputs that they read, which keeps a long axis cheap."""


def require_room(weights: int) -> None:
    if weights > MAX_WEIGHTS:
        raise Refusal(
            f"it becomes matrices of {weights:,} weights, over {MAX_WEIGHTS:,}",
            "split the axis into shorter pieces",
        )


def weigh(
    c: Context, x: GraphTensor, axis: int, taps: NDArray[np.integer], weights: ArrayLike = 1.0
) -> GraphTensor:
    """Output `i` along `axis` is the sum of `x[taps[i]] * weights[i]`."""
    weights = np.broadcast_to(weights, taps.shape)
    blocks = [slice(start, start + _BLOCK) for start in range(0, len(taps), _BLOCK)]
    spans = [range(int(taps[block].min()), int(taps[block].max()) + 1) for block in blocks]
    spans = spans if len(blocks) > 1 else [range(x.shape[axis])]
    require_room(sum(map(len, spans)) * min(len(taps), _BLOCK))
    x, parts = c.swap(c.as_real(x), axis), []
    for block, span in zip(blocks, spans, strict=True):
        matrix = np.zeros((len(taps[block]), len(span)), np.float32)
        rows = np.arange(len(matrix))[:, None]
        np.add.at(matrix, (rows, taps[block] - span.start), weights[block])
        op = ops.Conv(matrix[:, :, None, None], np.zeros(len(matrix)), linear=True)
        parts.append(c.swap(c.conv(c.slice(x, x.rank - 1, span.start, len(span)), op), axis))
    return c.concat(parts, axis)
