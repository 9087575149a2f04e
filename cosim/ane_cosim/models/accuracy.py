"""Where FP16 goes wrong: the golden model, task by task, against the model in float32."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ane_cosim.models.running import run_stages
from ane_golden import Machine, Program, place
from ane_golden.fp16 import Array
from ane_golden.inputs import Inputs

if TYPE_CHECKING:
    from ane_compiler import CompiledModel
    from ane_compiler.stages import EngineStage, LayerProbe

_HIDDEN = 30000.0
"""A larger magnitude is an attention mask's, or that of a score which the mask hides."""


@dataclass
class TaskAccuracy:
    saturated: int
    dropped: int
    """Products of non-zero operands that were too small for the lane."""
    error: float | None = None
    """The RMS error of the tensor that the task completes, over that tensor's RMS."""
    largest_error: float | None = None


def program_accuracy(program: Program, inputs: Inputs, l2_bytes: int) -> list[TaskAccuracy]:
    """A program has no float32 reference, so it has no errors."""
    return _follow(program, inputs, l2_bytes, (), {}, frozenset())[0]


def model_accuracy(model: "CompiledModel", inputs: Inputs, l2_bytes: int) -> list[TaskAccuracy]:
    from ane_compiler.compile import bind_inputs
    from ane_compiler.host import reference_values
    from ane_compiler.stages import EngineStage

    stages = [stage for stage in model.stages if isinstance(stage, EngineStage)]
    names = [probe.name for stage in stages for probe in stage.probes]
    arrays = bind_inputs(model.source, inputs)
    reference = reference_values(model.source, arrays, names) if names else {}
    tasks: list[TaskAccuracy] = []

    def engine(stage: "EngineStage", values: dict[str, Array]) -> Mapping[str, Array]:
        own, outputs = _follow(
            stage.program, values, l2_bytes, stage.probes, reference, stage.masks
        )
        tasks.extend(own)
        return outputs

    run_stages(model, arrays, engine)
    return tasks


def _follow(
    program: Program,
    inputs: Inputs,
    l2_bytes: int,
    probes: Sequence["LayerProbe"],
    reference: Mapping[str, Array],
    masks: frozenset[str],
) -> tuple[list[TaskAccuracy], dict[str, Array]]:
    image, machine, tasks = place(program, inputs), Machine(l2_bytes), []
    for finished in machine.steps(image.memory, image.submission):
        task = TaskAccuracy(finished.saturated, finished.dropped_products())
        errors = [
            _errors(probe.read(image, machine), reference[probe.name], probe.name in masks)
            for probe in probes
            if probe.task == finished.index
        ]
        if errors:
            task.error, task.largest_error = max(errors)
        tasks.append(task)
    return tasks, image.outputs()


def _errors(got: Array, wanted: Array, masked: bool) -> tuple[float, float]:
    actual, expected = got.astype(np.float64), wanted.astype(np.float64)
    if wanted.dtype.kind in "iu":  # The zero point is no part of an 8-bit tensor's size.
        actual, expected = actual - expected.mean(), expected - expected.mean()
    hidden = (np.maximum(expected, actual) < -_HIDDEN) | (np.minimum(expected, actual) > _HIDDEN)
    compared = np.isfinite(expected) & ~(masked & hidden)
    difference = np.abs(actual[compared] - expected[compared])
    if not difference.any():
        return 0.0, 0.0
    size = float(np.linalg.norm(expected[compared]))
    return float(np.linalg.norm(difference)) / size if size else math.inf, float(difference.max())
