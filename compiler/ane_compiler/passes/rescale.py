"""Scales sums by powers of two, to suit an accumulator that ends at 32768 and steps by 2^-16.

The weights are multiplied by 2^shift and the readout divides again, so the mathematics stays.
"""

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np

from ane_compiler.graph import ops
from ane_compiler.graph.nodes import Graph, GraphTensor, Node

Peaks = Mapping[int, tuple[float, float]]
"""For each node of the model, the largest magnitudes that it read and wrote on an example."""

_SUM_CEILING = 4096.0
"""An eighth of the range: partial sums, and other inputs, exceed what an example shows."""
_SMALL_SUM = 4.0
_SMALL_WEIGHT_NORM = 0.25
_LARGEST_GAIN = 4.0
"""Of a channel's absolute weights added up: no input below 4096 can then saturate."""
_PROBABILITY_SHIFT = 4
_SHIFTS = (-14, 20)


def rescale_sums(graph: Graph, peaks: Peaks | None) -> None:
    # An example shows only what a model's node reads and writes, not the sums inside an LSTM.
    sums = Counter(node.origin for node in graph if isinstance(node.op, ops.Conv | ops.MatMul))
    for node in graph:
        op = node.op
        if isinstance(op, ops.Conv) and op.source is None:
            largest_weight = max(float(op.weights.max()), -float(op.weights.min()))
            if not 0 < largest_weight < math.inf:
                continue
            shift, why = _from_weights(op)
            # Neither a weight nor a bias may grow past the ceiling.
            room = _headroom(max(largest_weight, float(np.abs(op.bias).max())))
        elif isinstance(op, ops.MatMul):
            shift, why = _from_probabilities(graph, node)
            largest_weight, room = 0.0, _SHIFTS[1]
        else:
            continue
        if peaks and node.origin in peaks and sums[node.origin] == 1:
            read = peaks[node.origin][0]
            written = max(peaks[i][1] for i in (node.origin, *node.fused) if i in peaks)
            peak = max(written, read * largest_weight)
            if isinstance(op, ops.MatMul):
                room = _headroom(read)
            if not _SMALL_SUM <= peak <= _SUM_CEILING / 2**shift:
                shift, why = _headroom(peak), f"its sums reach {peak:.3g} on the example"
        node.shift = max(_SHIFTS[0], min(shift, max(room, 0)))
        if node.shift:
            graph.note(node, f"sums rescaled by 2^{node.shift}: {why}")


def _headroom(peak: float) -> int:
    if not 0 < peak < math.inf:
        return 0
    return min(math.floor(math.log2(_SUM_CEILING / peak)), _SHIFTS[1])


def _from_weights(op: ops.Conv) -> tuple[int, str]:
    """Small weights are raised towards a norm of 1, which keeps sums as large as the inputs."""
    norm = math.sqrt(np.einsum("oiyx,oiyx->o", op.weights, op.weights, dtype=np.float64).max())
    if norm >= _SMALL_WEIGHT_NORM:
        return 0, ""
    gain = float(np.abs(op.weights).sum(axis=(1, 2, 3), dtype=np.float64).max())
    shift = min(-math.floor(math.log2(norm)), math.floor(math.log2(_LARGEST_GAIN / gain)))
    return max(shift, 0), "its weights are small for the accumulator's 2^-16 step"


def _from_probabilities(graph: Graph, node: Node) -> tuple[int, str]:
    """Probabilities add up to 1, so the sum is no larger than the largest value."""
    if any(_is_softmax(graph, tensor) for tensor in node.inputs):
        return _PROBABILITY_SHIFT, "probabilities are small for the accumulator's 2^-16 step"
    return 0, ""


def _is_softmax(graph: Graph, tensor: GraphTensor) -> bool:
    node = graph.producer(tensor)
    while node and isinstance(node.op, ops.Rearrangement):
        node = graph.producer(node.inputs[0])
    return node is not None and isinstance(node.op, ops.Softmax)
