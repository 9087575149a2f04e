"""Where each node of a model went, and why."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

from ane_compiler.errors import Refusal
from ane_compiler.graph.activations import RELU
from ane_compiler.graph.nodes import Graph
from ane_compiler.importers.source import SourceModel, SourceNode
from ane_compiler.lowering import limits
from ane_compiler.lowering.copies import LAYOUT_COPY
from ane_compiler.lowering.lower import Lowered
from ane_compiler.lowering.steps import CoreWork, Step

SCOPE = "This describes ane-cosim's model of the engine. It does not predict what Core ML will do."


class Status(StrEnum):
    TASK = "task"
    FUSED = "fused"
    FREE = "free"
    """Needs no task: it cancels, or the strides of its neighbours express it."""
    CONSTANT = "constant"
    UNUSED = "unused"
    HOST = "host"
    REFUSED = "refused"


@dataclass(frozen=True)
class NodePlacement:
    name: str
    operator: str
    status: Status
    tasks: tuple[int, ...] = ()
    """Numbered through the whole model, across its programs."""
    notes: tuple[str, ...] = ()
    constraint: str | None = None
    rewrite: str | None = None


@dataclass(frozen=True)
class TaskPlacement:
    node: str
    operator: str
    role: str


@dataclass(frozen=True)
class Placement:
    nodes: tuple[NodePlacement, ...]
    tasks: tuple[TaskPlacement, ...]
    warnings: tuple[str, ...]
    host_share: float
    """Of all operations: two for each MAC, and one for each element that any other node writes."""

    def as_json(self) -> dict[str, Any]:
        return {**asdict(self), "scope": SCOPE}


class PlacementLog:
    """Gathers the report, one program at a time."""

    def __init__(self, model: SourceModel) -> None:
        self._model = model
        self._steps: list[Step] = []
        self._fused: defaultdict[int, list[int]] = defaultdict(list)
        self._notes: defaultdict[int, list[str]] = defaultdict(list)

    def add(self, graph: Graph, lowered: Lowered) -> list[TaskPlacement]:
        first = len(self._steps)
        self._steps += lowered.steps
        for node, steps in lowered.node_steps.items():
            for origin in node.fused:
                self._fused[origin] += [
                    first + i for i in steps if lowered.steps[i].role != LAYOUT_COPY
                ]
        for origin, notes in graph.notes.items():
            self._notes[origin] += notes
        return [self._task(step) for step in lowered.steps]

    def finish(self, refusals: Mapping[int, Refusal], refused_as: Status) -> Placement:
        model = self._model
        live = {node.index for node in model.live_nodes()}
        own: defaultdict[int, list[int]] = defaultdict(list)
        for number, step in enumerate(self._steps):
            own[step.origin].append(number)
        rows = []
        for group in model.groups():
            indices = [node.index for node in group]
            tasks = sorted(task for i in indices for task in own[i])
            fused = sorted({task for i in indices for task in self._fused[i]})
            notes = [note for i in indices for note in self._notes[i]]
            notes += _costs([self._steps[task] for task in tasks])
            refusal = next((refusals[i] for i in indices if i in refusals), None)
            if refusal:
                status = refused_as
            elif live.intersection(indices):
                status = Status.TASK if tasks else Status.FUSED if fused else Status.FREE
            else:
                status = Status.CONSTANT if model.folded.issuperset(indices) else Status.UNUSED
            why = (refusal.constraint, refusal.rewrite) if refusal else ()
            name, operator = group[0].name, group[0].operator
            rows.append(
                NodePlacement(name, operator, status, tuple(tasks or fused), tuple(notes), *why)
            )
        work = {node.index: _operations(model, node) for node in model.live_nodes()}
        warnings = [
            f"{model.nodes[step.origin].name!r}: {problem}"
            for step in self._steps
            for problem in _beyond_the_m1(step)
        ]
        return Placement(
            tuple(rows),
            tuple(map(self._task, self._steps)),
            tuple(dict.fromkeys(warnings)),
            sum(work[index] for index in refusals) / max(sum(work.values()), 1),
        )

    def _task(self, step: Step) -> TaskPlacement:
        node, work = self._model.nodes[step.origin], step.work
        fused = work.activation if isinstance(work, CoreWork) else RELU if work.relu else None
        named = fused is None or fused.name in step.role
        return TaskPlacement(
            node.name, node.operator, step.role if named else f"{step.role}, {fused}"
        )


def _costs(steps: Sequence[Step]) -> list[str]:
    """What a node's layout costs, and where its sums could saturate unexpectedly."""
    notes = []
    copied = sum(
        math.prod(step.shape) * step.result.buffer.dtype.itemsize
        for step in steps
        if step.role == LAYOUT_COPY
    )
    if copied:
        notes.append(f"copies {copied:,} bytes to change their layout")
    crosswise = sum(math.prod(step.shape) for step in steps if step.sources[0].transposed)
    if crosswise:
        notes.append(f"reads {crosswise:,} elements transposed, one a cycle")
    adding = ("sum", "mean", "average pool")
    if any(isinstance(step.work, CoreWork) and step.role.startswith(adding) for step in steps):
        notes.append("adds in the accumulator, so the sum must stay below 32768")
    return notes


def _beyond_the_m1(step: Step) -> list[str]:
    shapes = [step.shape, step.result.shape]
    sizes = (
        (
            "kernel width",
            step.work.kernel[1] if isinstance(step.work, CoreWork) else 1,
            limits.M1_KERNEL_WIDTH,
        ),
        ("width or height", max(max(shape[2:]) for shape in shapes), limits.M1_EXTENT),
        ("channel count", max(shape[1] for shape in shapes), limits.M1_CHANNELS),
    )
    return [
        f"{what} {size} runs here, but is past the M1's published limit of {limit}"
        for what, size, limit in sizes
        if size > limit
    ]


def _operations(model: SourceModel, node: SourceNode) -> int:
    written = sum(math.prod(model.shape(name) or ()) for name in node.writes)
    shapes = [model.shape(name) or (1,) for name in node.reads]
    match node.proto.op_type:
        case "Conv" | "ConvInteger" if len(shapes) > 1:
            return 2 * written * math.prod(shapes[1][1:])
        case "QLinearConv" if len(shapes) > 3:
            return 2 * written * math.prod(shapes[3][1:])
        case "ConvTranspose" if len(shapes) > 1:
            return 2 * math.prod(shapes[0]) * math.prod(shapes[1][1:])
        case "MatMul" | "MatMulInteger" | "QLinearMatMul":
            return 2 * written * shapes[0][-1]
        case "Gemm":
            rows = (model.shape(node.writes[0]) or (1,))[0]
            return 2 * written * math.prod(shapes[0]) // max(rows, 1)
    return written
