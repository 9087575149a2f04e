"""The compiler from end to end: import, optimise, lower, assemble."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike

from ane_compiler.errors import ModelError, Refusal, listed
from ane_compiler.formats import is_core_ml
from ane_compiler.graph.nodes import Graph, GraphTensor, Node
from ane_compiler.host import Arrays, measure_peaks
from ane_compiler.importers.onnx_file import read_onnx
from ane_compiler.importers.onnx_ops import convert
from ane_compiler.importers.source import SourceModel
from ane_compiler.lowering.assemble import assemble
from ane_compiler.lowering.lower import Lowered, lower
from ane_compiler.passes import Peaks, optimise
from ane_compiler.placement import Placement, PlacementLog, Status
from ane_compiler.placement_error import PlacementError
from ane_compiler.stages import EngineStage, HostStage, LayerProbe, Part, partition
from ane_golden import Program
from ane_golden.limits import M1_L2_BYTES

Model = onnx.ModelProto | str | os.PathLike[str]

METADATA_VERSION = 1


@dataclass(frozen=True)
class CompiledModel:
    placement: Placement
    stages: tuple[EngineStage | HostStage, ...] = field(repr=False)
    source: SourceModel = field(repr=False)

    @property
    def program(self) -> Program:
        """The one program of a model that runs wholly on the engine."""
        if len(self.stages) != 1 or not isinstance(self.stages[0], EngineStage):
            raise ModelError("Part of this model runs on the host, so it is not one program.")
        return self.stages[0].program


def read_model(model: Model) -> onnx.ModelProto:
    """Read an .onnx file, or translate an .mlpackage."""
    if isinstance(model, onnx.ModelProto):
        return model
    if is_core_ml(Path(model)):
        from ane_compiler.importers.coreml import read_core_ml

        return read_core_ml(Path(model))
    return read_onnx(Path(model))


def input_names(model: onnx.ModelProto) -> list[str]:
    weights = {tensor.name for tensor in model.graph.initializer}
    return [value.name for value in model.graph.input if value.name not in weights]


def compile_model(
    model: Model,
    inputs: Mapping[str, ArrayLike] | None = None,
    *,
    dims: Mapping[str, int] | None = None,
    l2_bytes: int = M1_L2_BYTES,
    allow_host: bool = False,
    calibrate: bool = False,
    rewrite: bool = True,
) -> CompiledModel:
    """Compile an ONNX or Core ML model for an engine with `l2_bytes` of L2.

    Free dimensions come from the example `inputs`, or from `dims`. With `calibrate`, the example's
    values also decide how sums are rescaled. Without `rewrite`, tensors keep the model's own
    layout between layers, at the price of a transpose on each side of every matmul.

    Raises `PlacementError`, which lists every node that cannot go on the engine, unless
    `allow_host`.
    """
    examples = {name: np.asarray(value) for name, value in (inputs or {}).items()}
    source = SourceModel(read_model(model), {k: v.shape for k, v in examples.items()}, dims)
    peaks = measure_peaks(source, bind_inputs(source, examples)) if calibrate else None
    refusals: dict[int, Refusal] = {}
    # A node that lowering refuses changes what its neighbours can fuse with, so start again.
    while (parts := _lower_parts(source, refusals, peaks, rewrite)) is None:
        pass

    log, stages = PlacementLog(source), list[EngineStage | HostStage]()
    failed = refusals and not allow_host
    for part, lowering in parts:
        if lowering is None:
            stages.append(HostStage(tuple(part.nodes), tuple(part.outputs)))
            continue
        tasks = [asdict(task) for task in log.add(*lowering)]
        if not failed:
            metadata = {"compiler": {"version": METADATA_VERSION, "tasks": tasks}}
            stages.append(_engine_stage(source, *lowering, l2_bytes, metadata))
    if failed:
        raise PlacementError(log.finish(refusals, Status.REFUSED))
    return CompiledModel(log.finish(refusals, Status.HOST), tuple(stages), source)


def bind_inputs(
    source: SourceModel, inputs: Mapping[str, ArrayLike] | Sequence[ArrayLike]
) -> Arrays:
    """Arrays, by name or in order, in the shapes that the model was compiled for."""
    expected = listed(source.inputs)
    if isinstance(inputs, np.ndarray):
        inputs = [inputs]
    if not isinstance(inputs, Mapping):
        if len(inputs) != len(source.inputs):
            raise ModelError(f"Got {len(inputs)} input(s). The model's inputs are: {expected}.")
        inputs = dict(zip(source.inputs, inputs, strict=True))
    for name in [*inputs, *(name for name in source.inputs if name in source.needed)]:
        if name not in inputs or name not in source.inputs:
            problem = "missing" if name in source.inputs else "unknown"
            raise ModelError(f"Input {name!r} is {problem}. The model's inputs are: {expected}.")
    arrays = {}
    for name, value in inputs.items():
        array, shape = np.asarray(value), source.shape(name) or ()
        if array.dtype.name == "bfloat16":
            array = array.astype(np.float32)
        if array.dtype.kind not in "biuf":
            raise ModelError(f"Input {name!r} has type {array.dtype}. Give floats or integers.")
        dtype = source.dtype(name)
        indices = dtype is not None and dtype.kind in "iu" and dtype.itemsize > 1
        if indices and array.dtype.kind == "f" and (array != np.trunc(array)).any():
            raise ModelError(f"Input {name!r} is {dtype}, but not all of its values are whole.")
        if (1,) * (len(shape) - array.ndim) + array.shape != shape:
            raise ModelError(f"Input {name!r} must be {list(shape)}, not {list(array.shape)}.")
        arrays[name] = array.reshape(shape)
    return arrays


def _lower_parts(
    source: SourceModel, refusals: dict[int, Refusal], peaks: Peaks | None, rewrite: bool
) -> list[tuple[Part, tuple[Graph, Lowered] | None]] | None:
    """None if lowering added to `refusals`."""
    tensors: dict[str, GraphTensor] = {}
    converted: dict[int, list[Node]] = {}
    for node in source.live_nodes():
        if node.index not in refusals:
            try:
                converted[node.index] = convert(source, node, tensors)
            except Refusal as refusal:
                refusals[node.index] = refusal
    known = len(refusals)
    parts: list[tuple[Part, tuple[Graph, Lowered] | None]] = []
    for part in partition(source, refusals.keys()):
        if part.on_host:
            parts.append((part, None))
            continue
        nodes = [node for member in part.nodes for node in converted[member.index]]
        written = {node.output for node in nodes}
        read = {tensor for node in nodes for tensor in node.inputs} - written
        names = dict.fromkeys([*source.inputs, *tensors])
        inputs = [tensors[name] for name in names if tensors.get(name) in read]
        graph = Graph(nodes, inputs, {name: tensors[name] for name in part.outputs})
        optimise(graph, peaks=peaks, rewrite=rewrite)
        writers = {name: source.producers[name].index for name in part.outputs}
        lowered = lower(graph, writers, rewrite=rewrite)
        refusals |= lowered.refusals
        parts.append((part, (graph, lowered)))
    return parts if len(refusals) == known else None


def _engine_stage(
    source: SourceModel, graph: Graph, lowered: Lowered, l2_bytes: int, metadata: dict[str, Any]
) -> EngineStage:
    names = [node.name for node in source.nodes]
    program, addresses = assemble(lowered, names, l2_bytes, metadata)
    probes = tuple(
        LayerProbe(name, task, view, *addresses[view.buffer])
        for name, (task, view) in lowered.values.items()
    )
    return EngineStage(program, frozenset(tensor.name for tensor in graph.masks), probes)
