"""Lowers a graph node by node, and decides where each result goes."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate

import numpy as np

from ane_compiler.errors import Refusal
from ane_compiler.graph import ops
from ane_compiler.graph.nodes import REAL, Graph, GraphTensor, Node
from ane_compiler.lowering import limits
from ane_compiler.lowering.chains import chain_steps
from ane_compiler.lowering.copies import copy, longest_axes, rearranged, relayout
from ane_compiler.lowering.elementwise import (
    lower_affine,
    lower_binary,
    lower_pointwise,
    spoilt_factors,
)
from ane_compiler.lowering.emitter import Emitter, WrongLayout, need
from ane_compiler.lowering.products import lower_matmul
from ane_compiler.lowering.reductions import (
    lower_mean_square,
    lower_normalize,
    lower_reduce,
    lower_softmax,
)
from ane_compiler.lowering.states import StateLayout, lay_out_states
from ane_compiler.lowering.steps import Operand, Step
from ane_compiler.lowering.views import Buffer, Use, View, allocate, constant_view
from ane_compiler.lowering.windows import lower_conv, lower_pool
from ane_compiler.target import Target
from ane_golden.state import CACHE_BAR


@dataclass
class Lowered:
    inputs: dict[str, View]
    outputs: dict[str, View]
    steps: list[Step]
    values: dict[str, tuple[int, View]] = field(default_factory=dict)
    """The model's tensors that exist on the engine: the step that completes each, and where."""
    node_steps: dict[Node, range] = field(default_factory=dict)
    refusals: dict[int, Refusal] = field(default_factory=dict)
    chained: dict[Buffer, Operand] = field(default_factory=dict)
    """The buffers that chains have made needless, as their steps would have written them."""
    state: StateLayout = field(default_factory=StateLayout)


def lower(
    graph: Graph,
    writers: Mapping[str, int],
    target: Target,
    *,
    rewrite: bool,
    states: Mapping[str, str],
) -> Lowered:
    """`writers` has the model's node behind each output, and `states` each state's output.

    Without `rewrite`, every Transpose is a copy, and norms keep the model's own layout.
    """
    lowering = _Lowering(graph, target, rewrite, lay_out_states(graph, states))
    lowering.run()
    lowering.finish(writers)
    result = lowering.result
    result.chained = chain_steps(result.steps, target)
    return result


def _row_major(tensor: GraphTensor) -> View:
    return allocate(tensor.shape, tensor.rank - 1 if tensor.rank else None, tensor.dtype)


def _port(tensor: GraphTensor, target: Target) -> View:
    """A matrix is a linear layer's, whose features are channels. If need be, the host turns it."""
    view = _row_major(tensor)
    if tensor.rank == 2 and not target.features.transposes:
        view = allocate(tensor.shape, 0, tensor.dtype)
    view.buffer.use = Use.PORT
    return view


def _region(view: View) -> tuple[Buffer, int, int]:
    return view.buffer, view.offset, view.size


class _Lowering:
    def __init__(self, graph: Graph, target: Target, rewrite: bool, state: StateLayout) -> None:
        self.graph = graph
        self.rewrite = rewrite
        self.e = Emitter(target)
        ports = {t: _port(t, target) for t in graph.inputs if t not in state.before}
        self.views = ports | state.before
        kept = state.grown | state.replaced
        self.result = Lowered(
            {tensor.name: view for tensor, view in ports.items()},
            {
                name: _port(tensor, target)
                for name, tensor in graph.outputs.items()
                if name not in kept
            },
            self.e.steps,
            state=state,
        )
        self.targets: dict[GraphTensor, View | None] = {
            graph.outputs[name]: view for name, view in (self.result.outputs | state.grown).items()
        }
        self.filled = {
            _region(view) for view in state.before.values() if state.bars[view.buffer] == CACHE_BAR
        }
        """Targets that hold their tensor already."""
        self.completed: dict[Buffer, int] = {}

    def run(self) -> None:
        nodes = self.graph.sorted()
        for node in reversed(nodes):
            self._pass_target_back(node)
        for node in nodes:
            self.e.origin, start = node.origin, len(self.e.steps)
            try:
                view = self._lower_to_target(node)
            except Refusal as refusal:
                self.result.refusals.setdefault(node.origin, refusal)
                view = _row_major(node.output)
            self.views[node.output] = view
            self.result.node_steps[node] = steps = range(start, len(self.e.steps))
            self.completed |= {self.e.steps[i].result.buffer: i for i in steps}
            if node.output.name and view.buffer in self.completed:
                self.result.values[node.output.name] = self.completed[view.buffer], view

    def finish(self, writers: Mapping[str, int]) -> None:
        """Copy each output to its port, unless it was computed there. Fixed states go last."""
        state, waiting = self.result.state, []
        for name, target in (self.result.outputs | state.grown | state.replaced).items():
            with self._blaming(writers[name]):
                view = self._view(self.graph.outputs[name])
                if name not in state.replaced:
                    self._deliver(view, target)
                elif view != target:
                    # One that is a view of the old states must be saved before any is overwritten.
                    if view.buffer is target.buffer:
                        view = copy(self.e, view, _row_major(self.graph.outputs[name]))
                    waiting.append((writers[name], view, target))
        for origin, view, target in waiting:
            with self._blaming(origin):
                copy(self.e, view, target, "update the state")

    @contextmanager
    def _blaming(self, origin: int) -> Iterator[None]:
        self.e.origin = origin
        try:
            yield
        except Refusal as refusal:
            self.result.refusals.setdefault(origin, refusal)

    def _pass_target_back(self, node: Node) -> None:
        """If a result is only rearranged on its way to a port or a Concat, compute it there."""
        op, target, wanted = node.op, self.targets.get(node.output), list[View | None]()
        if isinstance(op, ops.Concat):
            if target is None and op.axis < node.output.rank - 1:
                target = self.targets[node.output] = _row_major(node.output)
            parts = _parts(node, op, target) if target else []
            wanted = parts if all(parts) else []
        elif target and isinstance(op, ops.Reshape):
            wanted = [target.reshape(node.inputs[0].shape)]
        elif target and isinstance(op, ops.Transpose) and self.rewrite:
            wanted = [target.transpose(np.argsort(op.order).tolist())]
        for tensor, view in zip(node.inputs, wanted, strict=False):
            if self.targets.get(tensor) is None:
                self.targets[tensor] = view

    def _view(self, tensor: GraphTensor) -> View:
        if tensor.data is not None and tensor not in self.views:
            if tensor.dtype == REAL:
                limits.require_fp16("a constant", tensor.data)
            dense = tensor.rank - 1 if tensor.rank else None
            self.views[tensor] = constant_view(tensor.data, dense, tensor.dtype)
        return self.views[tensor]

    def _deliver(self, view: View, target: View) -> None:
        if _region(target) not in self.filled:
            copy(self.e, view, target)

    def _lower_to_target(self, node: Node) -> View:
        sources = [self._view(tensor) for tensor in node.inputs]
        target = self.targets.get(node.output)
        if isinstance(node.op, ops.Rearrangement):
            return self._rearrange(node, node.op, sources[0])
        if target is None:
            return self._lower(node, sources, None)

        def elsewhere_first() -> View:
            view = self._lower(node, sources, None)
            copy(self.e, view, target)
            return view

        try:
            view = self.e.cheapest([lambda: self._lower(node, sources, target), elsewhere_first])
        except WrongLayout:
            return self._lower(node, sources, None)
        self.filled.add(_region(target))
        return view

    def _lower(self, node: Node, sources: list[View], target: View | None) -> View:
        e, op, x = self.e, node.op, sources[0]
        match op:
            case ops.Conv():
                return lower_conv(e, node, op, x, target)
            case ops.Pooling() | ops.Pad():
                return lower_pool(e, node, op, x, target)
            case ops.MatMul():
                return lower_matmul(e, node, sources, target)
            case ops.Affine():
                result = lower_affine(e, node, op, x, target)
                if count := spoilt_factors(node, op):
                    self.graph.note(node, f"{count} factor(s) too small for FP16 lose precision")
                return result
            case ops.Binary():
                return lower_binary(e, node, op, sources, target)
            case ops.Reduce():
                return lower_reduce(e, node, op, x, target)
            case ops.MeanSquare():
                return lower_mean_square(e, op, x, target)
            case ops.NaNGuard():
                raise Refusal(
                    "the engine never holds a NaN, so it can guard only its own Softmax",
                    "remove the test, or keep it as Where(IsNaN(softmax), 0, softmax)",
                )
            case ops.Softmax():
                return lower_softmax(e, op, x, target)
            case ops.Normalize():
                return lower_normalize(e, op, x, target, self.rewrite)
            case ops.Concat():
                return self._concat(node, op, sources, target)
            case _:
                return lower_pointwise(e, node, x, target)

    def _concat(self, node: Node, op: ops.Concat, sources: list[View], target: View | None) -> View:
        def attempt(whole: View) -> View:
            for source, part in zip(sources, _parts(node, op, whole), strict=True):
                self._deliver(source, need(part))
            return whole

        if target:
            return attempt(target)
        tensor, largest = node.output, max(sources, key=lambda view: view.size)
        axes = dict.fromkeys([largest.dense_axis, *longest_axes(largest, [op.axis])])
        return self.e.cheapest(
            partial(attempt, allocate(tensor.shape, dense, tensor.dtype)) for dense in axes
        )

    def _rearrange(self, node: Node, op: ops.Rearrangement, x: View) -> View:
        shape, e = node.output.shape, self.e

        def change(source: View) -> View | None:
            match op:
                case ops.Reshape():
                    return source.reshape(shape)
                case ops.Expand():
                    return source.expand(shape)
                case ops.Transpose(order):
                    return source.transpose(order)
                case ops.Slice(axis, start, step):
                    return source.slice(axis, start, shape[axis], step)

        view = rearranged(e, x, change, [op.axis] if isinstance(op, ops.Slice) else [])
        if isinstance(op, ops.Transpose):
            e.transposes[view] = node.origin
            if not self.rewrite and view.dense_axis not in (len(shape) - 1, None):
                if target := self.targets.get(node.output):
                    self.filled.add(_region(target))
                    return copy(e, view, target)
                return relayout(e, view, len(shape) - 1)
        elif x in e.transposes:
            e.transposes.setdefault(view, e.transposes[x])
        return view


def _parts(node: Node, op: ops.Concat, whole: View) -> list[View | None]:
    sizes = [tensor.shape[op.axis] for tensor in node.inputs]
    return [
        whole.slice(op.axis, end - size, size)
        for size, end in zip(sizes, accumulate(sizes), strict=True)
    ]
