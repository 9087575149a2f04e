"""Keeps weights in the forms that the cores read on FP16 inputs: int8, or 4-bit palettes.

A task has one scale, so each output channel's own becomes a multiplication after the sum.
"""

from dataclasses import replace
from typing import Literal, get_args

import numpy as np

from ane_compiler.errors import ModelError
from ane_compiler.graph import ops
from ane_compiler.graph.builder import GraphBuilder
from ane_compiler.graph.nodes import REAL, Graph
from ane_compiler.target import Target
from ane_golden.chunks import PALETTE_ENTRIES

WeightFormat = Literal["fp16", "int8", "palette4"]
FORMATS = get_args(WeightFormat)
FEW_WEIGHTS = 2048
"""A layer with fewer stays in FP16."""

_INT8_TOP = 127
_SAMPLE = 1 << 16
_ROUNDS = 30
_CLIPPINGS = (1.0, 0.85, 0.7)


def compress_weights(graph: Graph, target: Target, wanted: WeightFormat | None) -> None:
    """Without `wanted`, only weights that arrive compressed. `fp16` expands even those."""
    if wanted not in (None, *FORMATS):
        raise ModelError(f"No weight format is called {wanted!r}. Use {', '.join(FORMATS)}.")
    if not target.features.compressed_weights and wanted not in (None, "fp16"):
        raise ModelError(f"Weights in {wanted} need the feature compressed_weights.")
    if wanted == "fp16" or not target.features.compressed_weights:
        return
    for node, op in graph.each(ops.Conv):
        if op.source or op.weights.size < FEW_WEIGHTS or not node.plain:
            continue
        rows = op.weights.reshape(len(op.weights), -1)
        if not np.isfinite(rows).all():
            continue
        # The zeros that a stride or a dilation adds would need an entry of the palette.
        dense = op.strides == op.dilations == op.upsampling == (1, 1)
        if not (found := _as_it_came(op, rows, wanted, dense)):
            if wanted is None:
                continue
            found = _palette(rows) if wanted == "palette4" and dense else _int8(rows)
        entries, steps = found
        few = dense and is_palette(entries)
        unit = float(steps[0] if (steps == steps[0]).all() else np.median(np.abs(steps)))
        error = np.linalg.norm(entries * steps[:, None].astype(np.float32) - rows)
        share = float(error / (np.linalg.norm(rows.astype(np.float32)) or 1))
        graph.weight_errors[node.origin] = max(share, graph.weight_errors.get(node.origin, 0))
        cost = f", which moves them by {share:.2%} (RMS)" if share > np.finfo(REAL).eps else ""
        graph.note(node, f"weights stored {'in a 4-bit palette' if few else 'as int8'}{cost}")

        weights = (entries * np.float32(unit)).reshape(op.weights.shape)
        conv = replace(op, weights=weights, bias=np.zeros(len(rows)), steps=None)
        build = GraphBuilder(node.origin)
        sums = build.add(
            replace(conv, palette=few, unit=None if few else unit), node.inputs, node.output.shape
        )
        shape = [1] * sums.rank
        shape[-1 if op.linear else 1] = len(rows)
        build.affine(sums, (steps / unit).reshape(shape), op.bias.reshape(shape))
        graph.replace(node, build.nodes)


def is_palette(weights: ops.Floats) -> bool:
    samples = (weights.flat[:FEW_WEIGHTS], weights)  # Most layers fail on the first.
    return all(len(np.unique(sample)) <= PALETTE_ENTRIES for sample in samples)


def _as_it_came(
    op: ops.Conv, rows: ops.Floats, wanted: WeightFormat | None, dense: bool
) -> tuple[ops.Floats, ops.Floats] | None:
    if dense and wanted != "int8" and is_palette(rows):
        return rows.astype(np.float32), np.ones(len(rows))
    if op.steps is None:
        return None
    entries = np.rint(rows / op.steps[:, None].astype(np.float32))
    return (entries, op.steps) if wanted != "palette4" or not dense or is_palette(entries) else None


def _largest(rows: ops.Floats) -> ops.Floats:
    largest = np.maximum(rows.max(axis=1), -rows.min(axis=1)).astype(np.float32)
    return np.where(largest > 0, largest, largest.max() or np.float32(1))


def _int8(rows: ops.Floats) -> tuple[ops.Floats, ops.Floats]:
    steps = _largest(rows) / _INT8_TOP
    return np.rint(rows / steps[:, None]), steps.astype(np.float64)


def _palette(rows: ops.Floats) -> tuple[ops.Floats, ops.Floats]:
    """One palette for the layer, by Lloyd's method. Each channel takes the scale that suits it."""
    largest = _largest(rows)
    sample = (rows / largest[:, None]).flat[:: max(rows.size // _SAMPLE, 1) | 1]
    levels = np.linspace(-1, 1, PALETTE_ENTRIES)
    for _ in range(_ROUNDS):
        nearest = np.searchsorted((levels[1:] + levels[:-1]) / 2, sample)
        counts, sums = (np.bincount(nearest, w, PALETTE_ENTRIES) for w in (None, sample))
        levels = np.where(counts, sums / np.maximum(counts, 1), levels)
    palette: np.ndarray = levels.astype(REAL).astype(np.float32)
    entries, steps = np.zeros(rows.shape, np.float32), largest.copy()
    least = np.full(len(rows), np.inf)
    for scale in (largest * np.float32(share) for share in _CLIPPINGS):
        scaled = rows / scale[:, None]
        index = np.zeros(rows.shape, np.uint8)
        for edge in (palette[1:] + palette[:-1]) / 2:
            index += scaled > edge
        chosen = palette.take(index)
        better = (error := np.square(chosen - scaled).sum(axis=1) * scale**2) < least
        entries[better], steps[better], least[better] = chosen[better], scale[better], error[better]
    return entries, steps.astype(np.float64)
