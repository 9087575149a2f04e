"""Folds constant scales, offsets and batch norm into weights and biases."""

from dataclasses import replace

import numpy as np

from ane_compiler.graph import ops
from ane_compiler.graph.builder import GraphBuilder
from ane_compiler.graph.nodes import FP16_MAX, FP16_TINY, Graph, Node
from ane_compiler.target import Target

_LARGEST_CENTRE = 256
"""Any mean of 8-bit pixels is below this."""


def fold_affine(graph: Graph, target: Target) -> bool:
    """Into the node before."""
    changed = False
    for node, op in graph.each(ops.Affine):
        if not node.plain:
            continue
        if (op.scale == 1).all() and not op.offset.any():
            graph.bypass(node, node.inputs[0])
            changed = True
        elif (feeder := graph.feeder(node)) and feeder.linear_readout:
            with np.errstate(all="ignore"):
                merged = _merged(feeder, op, target)
            if merged:
                graph.replace(node, [merged])
                changed = True
    return changed


def fold_input_affine(graph: Graph) -> None:
    """Into the convolutions after, when nothing else reads it: layer norm's weights, usually."""
    for node, op in graph.each(ops.Affine):
        readers = graph.readers(node.output)
        convs = [reader.op for reader in readers if _can_absorb(reader, op)]
        if not node.plain or graph.is_output(node.output) or len(convs) < len(readers):
            continue
        folded = []
        for reader, conv in zip(readers, convs, strict=True):
            assert isinstance(conv, ops.Conv)
            inputs = conv.weights.shape[1]
            scale, offset = (
                np.broadcast_to(term.ravel(), conv.groups * inputs).reshape(conv.groups, inputs)
                for term in (op.scale, op.offset)
            )
            with np.errstate(all="ignore"):
                grouped = conv.weights.reshape(conv.groups, -1, *conv.weights.shape[1:])
                added = np.einsum("goiyx,gi->go", grouped, offset, dtype=np.float64)
                weights = grouped * scale.astype(np.float32)[:, None, :, None, None]
            weights = weights.reshape(conv.weights.shape)
            conv = replace(conv, weights=weights, bias=conv.bias + added.ravel())
            folded.append(replace(reader, op=conv, inputs=list(node.inputs)))
        for reader, new in zip(readers, folded, strict=True):
            graph.replace(reader, [new])


def _can_absorb(reader: Node, op: ops.Affine) -> bool:
    conv = reader.op
    if not isinstance(conv, ops.Conv) or conv.compressed or not _is_per_channel(op, conv):
        return False
    # Padding must read as zero, not as the offset.
    padded = any(conv.pads) or conv.upsampling != (1, 1)
    return not (op.offset.any() and padded) and not _cancels(op)


def _cancels(op: ops.Affine) -> bool:
    """Whether it may take away most of its input, so that a factor must be rounded only after."""
    return bool(np.abs(op.offset).max() > _LARGEST_CENTRE * np.abs(op.scale).max().clip(max=1))


def _is_per_channel(op: ops.Affine, conv: ops.Conv) -> bool:
    axis = -1 if conv.linear else 1
    return all(term.size == term.shape[axis] for term in (op.scale, op.offset))


def _merged(feeder: Node, op: ops.Affine, target: Target) -> Node | None:
    before, build = feeder.op, GraphBuilder(feeder.origin)
    if isinstance(before, ops.Conv) and _is_per_channel(op, before):
        # A bias this large, such as a mask's value, would saturate the sum that it starts.
        if np.abs(op.offset).max() >= min(target.sum_range, FP16_MAX / 2):
            return None
        scale, weights = op.scale.ravel(), before.weights
        if (scale != 1).any():  # A bias alone copies no weights.
            if before.compressed:
                return None
            weights = weights * scale.astype(np.float32)[:, None, None, None]
        conv = replace(
            before,
            weights=weights,
            bias=before.bias * scale + op.offset.ravel(),
            steps=None if before.steps is None else before.steps * np.where(scale, scale, 1),
        )
        return replace(feeder, op=conv, inputs=list(feeder.inputs))
    if isinstance(before, ops.Affine) and not (_cancels(before) and (op.scale != 1).any()):
        scale, offset = before.scale * op.scale, before.offset * op.scale + op.offset
        largest = max(term.size for term in (before.scale, before.offset, op.scale, op.offset))
        if max(scale.size, offset.size) <= largest and _fits(scale) and _fits(offset):
            build.affine(feeder.inputs[0], scale, offset)
            return build.nodes[-1]
    scales = isinstance(before, ops.Pooling | ops.MatMul | ops.Binary | ops.Reduce)
    if scales and op.scale.size == 1 and not op.offset.any():
        factor = feeder.scale * float(op.scale.item())
        if FP16_TINY <= abs(factor) <= FP16_MAX:
            return replace(feeder, inputs=list(feeder.inputs), scale=factor)
    return None


def _fits(values: ops.Floats) -> bool:
    return bool(np.abs(values).max() <= FP16_MAX)
