"""Gives each pair of an input and the output that replaces it one place in DRAM."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ane_compiler.errors import ModelError
from ane_compiler.graph import ops
from ane_compiler.graph.nodes import REAL, Graph, GraphTensor
from ane_compiler.lowering.views import Buffer, Mode, Use, View, allocate
from ane_golden.state import CACHE_BAR, FIXED_BAR, State, States


@dataclass
class StateLayout:
    before: dict[GraphTensor, View] = field(default_factory=dict)
    """Where each input lies."""
    grown: dict[str, View] = field(default_factory=dict)
    """Each cache's output: those rows, and the new ones."""
    replaced: dict[str, View] = field(default_factory=dict)
    """Each fixed state's output."""
    bars: dict[Buffer, int] = field(default_factory=dict)
    states: States = field(default_factory=States)


def lay_out_states(graph: Graph, pairs: Mapping[str, str]) -> StateLayout:
    """`pairs` has each state's output, by the name of its input."""
    inputs, layout = {tensor.name: tensor for tensor in graph.inputs}, StateLayout()
    buffers = {bar: Buffer(0, REAL, Use.PORT) for bar in (FIXED_BAR, CACHE_BAR)}
    planned, sizes = [], set()
    for name in sorted(pairs):
        if name not in inputs:
            raise ModelError(f"Input {name!r} cannot be a state: no node on the engine reads it.")
        old, new = inputs[name], graph.outputs[pairs[name]]
        axis = _growing_axis(graph, old, new, pairs[name])
        bar = FIXED_BAR if axis is None else CACHE_BAR
        shape = ops.reduced(old.shape, [axis])
        dense = max((each for each in range(old.rank) if each != axis), default=None)
        row = allocate(shape, dense, REAL)
        strides = [modes[0].stride if modes else 0 for modes in row.axes or ()]
        planned.append((name, bar, buffers[bar].size, axis, strides))
        buffers[bar].size += row.buffer.size
        if axis is not None:
            sizes.add((old.shape[axis], new.shape[axis] - old.shape[axis]))
    if len(sizes) > 1:
        raise ModelError("The model's caches differ in length, or in what a step adds to them.")

    (length, tokens), row_bytes, tensors = next(iter(sizes), (0, 0)), buffers[CACHE_BAR].size, []
    buffers[CACHE_BAR].size *= length + tokens
    for name, bar, offset, axis, strides in planned:
        if axis is not None:
            strides[axis] = row_bytes
        before, after = (
            View(buffers[bar], tensor.shape, tuple(map(Mode, tensor.shape, strides)), offset)
            for tensor in (inputs[name], graph.outputs[pairs[name]])
        )
        layout.before[inputs[name]] = before
        (layout.replaced if axis is None else layout.grown)[pairs[name]] = after
        tensors.append(State(name, bar, offset, before.shape, tuple(strides)))
    bars = {buffer: bar for bar, buffer in buffers.items() if buffer.size}
    return replace(layout, bars=bars, states=States(tuple(tensors), length, tokens, row_bytes))


def _growing_axis(graph: Graph, old: GraphTensor, new: GraphTensor, name: str) -> int | None:
    if old.dtype != REAL or new.dtype != REAL:
        raise ModelError(f"Input {old.name!r} cannot be a state: a state holds floats.")
    if old.shape == new.shape:
        return None
    found = graph.match(new, ops.Concat)
    if not found or found[0].inputs[0] is not old:
        raise ModelError(
            f"Input {old.name!r} cannot be a state: output {name!r} neither has its shape, nor is "
            "a Concat that starts with it."
        )
    return found[1].axis
