"""Follows a model or a program on the golden model, and notes what happens at each task."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ane_cosim.models.accuracy import TensorError, measure
from ane_cosim.scoreboard import Observer
from ane_golden import InputError, InputWarning, Machine, Program, place
from ane_golden.fp16 import Array
from ane_golden.inputs import Inputs, bind_inputs
from ane_golden.machine import TaskRun
from ane_hdl.config import Config

if TYPE_CHECKING:
    from ane_compiler import CompiledModel, SavedModel
    from ane_compiler.importers.source import SourceModel
    from ane_compiler.stages import HostStage, LayerProbe
    from ane_compiler.target import Target

Runnable: TypeAlias = "CompiledModel | SavedModel | Program"
Engine = Callable[[Program, Inputs, Observer], Mapping[str, Array]]

_LOWEST = np.finfo(np.float16).min


@dataclass
class Observation:
    """One task, or one node on the host."""

    node: str
    operator: str
    role: str
    task: int | None
    """Numbered through the whole model; None on the host."""
    saturated: int = 0
    overflowed: int = 0
    """On the host: values that the engine is given, and that FP16 cannot hold."""
    not_numbers: int = 0
    """NaNs that the host gives the engine."""
    dropped: int = 0
    """Products of non-zero operands that were too small for the lane."""
    errors: list[TensorError] = field(default_factory=list)
    """Of the model's tensors that are complete at this point."""


def outline(model: Runnable) -> list[Observation]:
    """What a run would go through, with nothing observed yet."""
    if isinstance(model, Program):
        return _tasks_of(model, 0)
    from ane_compiler.stages import HostStage

    steps: list[Observation] = []
    for stage in model.stages:
        if isinstance(stage, HostStage):
            steps += [Observation(node.name, node.operator, "host", None) for node in stage.nodes]
        else:
            steps += _tasks_of(stage.program, sum(step.task is not None for step in steps))
    return steps


def _facts(program: Program, key: str) -> list[Any]:
    """What the compiler recorded in a program's metadata. Another tool's programs have none."""
    facts = program.metadata.get("compiler")
    found = facts.get(key) if isinstance(facts, dict) else None
    return found if isinstance(found, list) else []


def _tasks_of(program: Program, first: int) -> list[Observation]:
    with suppress(KeyError, TypeError):
        if len(saved := _facts(program, "tasks")) == program.task_count:
            return [
                Observation(str(task["node"]), str(task["operator"]), str(task["role"]), number)
                for number, task in enumerate(saved, first)
            ]
    steps: list[Observation] = []
    for number, task in enumerate(program.tasks(), first):
        name, unit = f"task {number}", "cores" if task.on_cores else "planar"
        # A chained pair runs as one, and the hardware counts its work in the second task.
        if task.chained_sources and steps:
            name, unit = f"tasks {number - 1}-{number}", f"{steps[-1].operator}, {unit}"
            steps[-1].node, steps[-1].operator = name, unit
        steps.append(Observation(name, unit, "", number))
    return steps


def _observer(
    program: Program, steps: Sequence[Observation], count_dropped: bool = False
) -> Observer:
    masked_tasks = {task for task in _facts(program, "masked_tasks") if isinstance(task, int)}

    def observe(finished: TaskRun) -> None:
        step = steps[finished.index]
        step.saturated = finished.saturated
        step.overflowed = _overflows(finished, finished.index in masked_tasks)
        step.dropped = finished.dropped_products() if count_dropped else 0

    return observe


def _bound_masks(program: Program, inputs: dict[str, Array]) -> dict[str, Array]:
    """Attention masks as the engine should get them."""
    if not (masks := _facts(program, "masked_inputs")):
        return inputs
    from ane_compiler.passes.masks import bounded

    return {n: bounded(a) if n in masks and a.dtype.kind == "f" else a for n, a in inputs.items()}


class Follower:
    """An `engine` runs each program beside a golden model of its own, and its results go on.

    Without one, `compare` compares a compiled model's tensors with onnxruntime's.
    """

    def __init__(
        self,
        model: Runnable,
        config: "Config | Target",
        *,
        engine: Engine | None = None,
        compare: bool = False,
        count_dropped: bool = False,
        keeps_state: bool = False,
    ) -> None:
        self.steps = outline(model)
        self._model, self._config, self._engine = model, config, engine
        self._count_dropped, self._keeps_state = count_dropped, keeps_state
        self._source: SourceModel | None = getattr(model, "source", None) if compare else None
        self._reference: Mapping[str, Array] = {}
        self._host_writers: dict[str, Observation] = {}
        self._handed_over: set[str] = set()

    def run(self, inputs: Inputs) -> dict[str, Array]:
        model = self._model
        if isinstance(model, Program):
            with warnings.catch_warnings(action="ignore", category=InputWarning):
                bind_inputs(model, inputs)  # Refuses a wrong shape before the values are read.
            named = _by_name(inputs, [port.name for port in model.inputs])
            _warn_of_not_numbers(named)
            return dict(self._program(model, named, self.steps, ()))
        from ane_compiler.stages import HostStage

        if getattr(model, "states", None) and not self._keeps_state:
            raise InputError("this model keeps state between steps: run it with a Stepper")
        values, steps = model.interface.bind(inputs), iter(self.steps)
        _warn_of_not_numbers(values)
        if self._source:
            self._reference = _reference(model, self._source, values)
        for stage in model.stages:
            if isinstance(stage, HostStage):
                values |= self._host(stage, values, [next(steps) for _ in stage.nodes])
            else:
                arrays = {port.name: np.asarray(values[port.name]) for port in stage.program.inputs}
                own = [next(steps) for _ in range(stage.program.task_count)]
                values |= self._program(stage.program, arrays, own, stage.probes, stage.masks)
        return {
            name: values[name].astype(bool) if dtype == "bool" else values[name]
            for name, dtype in model.interface.outputs.items()
        }

    def _host(
        self, stage: "HostStage", values: Mapping[str, Array], steps: Sequence[Observation]
    ) -> dict[str, Array]:
        from ane_compiler.host import reference
        from ane_compiler.importers.runtime import Runtime

        for node, step in zip(stage.nodes, steps, strict=True):
            self._host_writers |= dict.fromkeys(node.writes, step)
        results = Runtime(stage.part).run(values)
        if self._source:
            for name, value in reference(self._source, values, stage.nodes):
                self._compare(self._host_writers[name], name, value, masked=False)
        return results

    def _program(
        self,
        program: Program,
        given: dict[str, Array],
        steps: Sequence[Observation],
        probes: Sequence["LayerProbe"],
        masks: frozenset[str] = frozenset(),
    ) -> Mapping[str, Array]:
        inputs = {n: self._hand_over(n, a) for n, a in _bound_masks(program, given).items()}
        program.check_outputs()
        observe = _observer(program, steps, self._count_dropped)
        if self._engine is not None:
            return self._engine(program, inputs, observe)
        image, machine = place(program, inputs), Machine.like(self._config)
        for finished in machine.steps(image.memory, image.submission):
            observe(finished)
            for probe in probes if self._source else ():
                if probe.task == finished.index:
                    value = probe.read(image, machine, finished.result)
                    self._compare(steps[finished.index], probe.name, value, probe.name in masks)
        return image.outputs()

    def _hand_over(self, name: str, array: Array) -> Array:
        """A tensor as the engine gets it. What is lost in one from the host is its node's doing."""
        if array.dtype.kind != "f" or not (writer := self._host_writers.get(name)):
            return array
        with np.errstate(over="ignore"):
            narrow = array.astype(np.float16)
        if name not in self._handed_over:  # Several programs may read it.
            self._handed_over.add(name)
            writer.overflowed += int(np.count_nonzero(np.isinf(narrow) & np.isfinite(array)))
            writer.not_numbers += int(np.count_nonzero(np.isnan(array)))
        return narrow

    def _compare(self, step: Observation, name: str, value: Array, masked: bool) -> None:
        if self._source and name in self._reference:
            step.errors.append(measure(self._source, name, value, self._reference[name], masked))


def _reference(
    model: "CompiledModel | SavedModel", source: "SourceModel", inputs: Mapping[str, Array]
) -> dict[str, Array]:
    from ane_compiler.host import reference_values
    from ane_compiler.stages import HostStage

    names = set()
    for stage in model.stages:
        if isinstance(stage, HostStage):
            names |= {name for node in stage.nodes for name in node.writes}
        else:
            names |= {probe.name for probe in stage.probes}
    return reference_values(source, inputs, names)


def _overflows(finished: TaskRun, masked: bool) -> int:
    """Where a mask hides scores, one that falls to minus infinity is only hidden the more."""
    tensors = (each for each in (finished.result, *finished.sources) if each is not None)
    if masked and finished.overflowed and any(each.min() < _LOWEST for each in tensors):
        return int(np.count_nonzero(np.isposinf(finished.result)))
    return finished.overflowed


def _by_name(inputs: Inputs, names: Sequence[str]) -> dict[str, Array]:
    given = [inputs] if isinstance(inputs, np.ndarray) else inputs
    pairs = given.items() if isinstance(given, Mapping) else zip(names, given, strict=True)
    return {name: np.asarray(value) for name, value in pairs}


def _warn_of_not_numbers(inputs: Mapping[str, Array]) -> None:
    for name, array in inputs.items():
        if array.dtype.kind == "f" and (count := np.count_nonzero(np.isnan(array))):
            message = f"{count:,} value(s) of input {name!r} are NaN, which the engine reads as "
            warnings.warn(message + "a number of about 100000", InputWarning, 4)
