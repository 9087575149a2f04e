"""Each layer's speed, from the hardware's counters, and its accuracy, from the golden model."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from ane_cosim.driver import TaskCounters
from ane_cosim.host import DramTiming
from ane_cosim.models.accuracy import TaskAccuracy, model_accuracy, program_accuracy
from ane_cosim.models.running import OverflowWarning, run_model
from ane_cosim.progress import Progress
from ane_cosim.runner import check_options, run
from ane_cosim.session import DEFAULT_SECONDS
from ane_golden import InputError, Program
from ane_golden.inputs import Inputs
from ane_hdl.config import Config

if TYPE_CHECKING:
    from ane_compiler import CompiledModel

DEFAULT_MAX_ERROR = 0.05
_BUSY_BUS = 0.75
_FULL_LANES = 0.5


@dataclass(frozen=True, kw_only=True)
class Layer:
    """One node's tasks together. Speed is None without the hardware; accuracy, without inputs."""

    name: str
    operator: str
    tasks: tuple[int, ...]
    roles: tuple[str, ...]
    counters: TaskCounters | None = None
    cycles: int | None = None
    utilisation: float | None = None
    """Useful MACs / (lanes x cycles). 8-bit work can reach 2."""
    dram_bytes: int | None = None
    operations_per_byte: float | None = None
    """A MAC is two operations."""
    bound: str | None = None
    error: float | None = None
    """RMS error against float32 over the result's RMS, earlier layers' share included."""
    largest_error: float | None = None
    saturated: int | None = None
    dropped: int | None = None


@dataclass(frozen=True, kw_only=True)
class Profile:
    layers: tuple[Layer, ...]
    total: Layer
    config: Config
    backend: str
    simulator: str | None
    bytes_per_cycle: int
    first_wrong: Layer | None
    """The first layer that saturates, or whose error is past the limit given."""

    @property
    def peak_operations(self) -> int:
        """In a cycle, in FP16."""
        return 2 * self.config.cores * self.config.lanes

    def as_json(self) -> dict[str, Any]:
        return {
            "backend": self.backend,
            "simulator": self.simulator,
            "cores": self.config.cores,
            "lanes": self.config.lanes,
            "dram_bytes_per_cycle": self.bytes_per_cycle,
            "cycles": self.total.cycles,
            "utilisation": self.total.utilisation,
            "first_wrong": self.first_wrong and self.first_wrong.name,
            "total": _json(self.total),
            "layers": [_json(layer) for layer in self.layers],
        }


def _json(layer: Layer) -> dict[str, Any]:
    """JSON has no infinity, so that becomes a string."""
    return {k: "inf" if v == math.inf else v for k, v in asdict(layer).items()}


def profile(
    model: "CompiledModel | Program",
    inputs: Inputs | None = None,
    config: Config | None = None,
    *,
    backend: Literal["cosim", "golden"] = "cosim",
    simulator: str | None = None,
    dram: DramTiming | None = None,
    max_error: float = DEFAULT_MAX_ERROR,
    seconds: float = DEFAULT_SECONDS,
    progress: Progress | None = None,
) -> Profile:
    """Profile a compiled model or a program.

    Without `inputs` it runs on zeros, which take the same cycles, and says nothing of accuracy.
    The `golden` backend gives accuracy alone.
    """
    config = check_options(backend, config)
    if inputs is None and backend == "golden":
        raise InputError("the golden model counts no cycles: give inputs, or use the cosim backend")
    labels = _labels(model)
    arrays = _zeros(model) if inputs is None else inputs
    # Accuracy goes first: it is quick, and finds bad inputs before a long simulation.
    accuracy: Sequence[TaskAccuracy] = ()
    if inputs is not None:
        (progress or Progress()).stage("Comparing each layer with float32")
        if isinstance(model, Program):
            accuracy = program_accuracy(model, inputs, config.l2_bytes)
        else:
            accuracy = model_accuracy(model, inputs, config.l2_bytes)
    counters: Sequence[TaskCounters] = ()
    name = None
    if backend != "golden":
        if len(labels) > config.log_depth:
            raise InputError(
                f"this configuration logs the counters of {config.log_depth} tasks, "
                f"and there are {len(labels)}: use a larger preset"
            )
        options: dict[str, Any] = {"backend": backend, "simulator": simulator, "dram": dram}
        options |= {"seconds": seconds, "progress": progress}
        if isinstance(model, Program):
            result = run(model, arrays, config, **options)
        else:
            with warnings.catch_warnings(action="ignore", category=OverflowWarning):
                result = run_model(model, arrays, config, **options)
        counters, name = result.counters, result.simulator

    bandwidth = min((dram and dram.bytes_per_cycle) or config.bus_bytes, config.bus_bytes)

    def layer(title: str, operator: str, tasks: Sequence[int]) -> Layer:
        own = _sum([counters[task] for task in tasks]) if counters else None
        return Layer(
            name=title,
            operator=operator,
            tasks=tuple(tasks),
            roles=tuple(dict.fromkeys(labels[task][2] for task in tasks)),
            **(_speed(own, config, bandwidth) if own else {}),
            **(_accuracy([accuracy[task] for task in tasks]) if accuracy else {}),
        )

    members: dict[tuple[str, str], list[int]] = {}
    for task, (node, operator, _) in enumerate(labels):
        members.setdefault((node, operator), []).append(task)
    layers = tuple(layer(*key, tasks) for key, tasks in members.items())
    wrong = (
        i for i, task in enumerate(accuracy) if task.saturated or (task.error or 0) > max_error
    )
    first = next(wrong, None)
    return Profile(
        layers=layers,
        total=layer("total", "", range(len(labels))),
        config=config,
        backend=backend,
        simulator=name,
        bytes_per_cycle=bandwidth,
        first_wrong=next((layer for layer in layers if first in layer.tasks), None),
    )


def _labels(model: "CompiledModel | Program") -> list[tuple[str, str, str]]:
    """Each task's node, operator and role. The compiler leaves these in the programs it saves."""
    if not isinstance(model, Program):
        return [(task.node, task.operator, task.role) for task in model.placement.tasks]
    try:
        saved = model.metadata["compiler"]["tasks"]
        labels = [(str(task["node"]), str(task["operator"]), str(task["role"])) for task in saved]
    except (KeyError, TypeError):
        labels = []
    if len(labels) == model.task_count:
        return labels
    return [
        (f"task {index}", "cores" if task.on_cores else "planar", "")
        for index, task in enumerate(model.tasks())
    ]


def _zeros(model: "CompiledModel | Program") -> Inputs:
    if isinstance(model, Program):
        return [np.zeros(port.shape) for port in model.inputs]
    return [np.zeros(model.source.shape(name) or ()) for name in model.source.inputs]


def _sum(counters: Sequence[TaskCounters]) -> TaskCounters:
    names = [field.name for field in fields(TaskCounters)]
    return TaskCounters(**{name: sum(getattr(c, name) for c in counters) for name in names})


def _speed(c: TaskCounters, config: Config, bandwidth: int) -> dict[str, Any]:
    read = c.descriptor_bytes + c.kernel_bytes + c.source_bytes
    lanes = config.cores * config.lanes
    waits = {
        "task setup": c.setup_cycles,
        "reading sources": c.source_stalls,
        "loading kernels": c.kernel_stalls,
        "writing results": c.drain_stalls,
    }
    working = c.cycles - sum(waits.values())
    if not c.macs:
        waits["moving data"] = working
    else:
        waits["arithmetic" if c.macs >= _FULL_LANES * lanes * working else "idle lanes"] = working
    bound = max(waits, key=lambda cause: waits[cause])
    if max(read, c.result_bytes) >= _BUSY_BUS * bandwidth * c.cycles:
        # At the default bus, one position's weights fill both the bus and the cores' cycles.
        bound = f"DRAM and {bound}" if c.macs and working >= _BUSY_BUS * c.cycles else "DRAM"
    return {
        "counters": c,
        "cycles": c.cycles,
        "utilisation": c.macs / (lanes * c.cycles),
        "dram_bytes": read + c.result_bytes,
        "operations_per_byte": 2 * c.macs / (read + c.result_bytes),
        "bound": bound,
    }


def _accuracy(tasks: Sequence[TaskAccuracy]) -> dict[str, Any]:
    last = next((task for task in reversed(tasks) if task.error is not None), tasks[-1])
    return {
        "error": last.error,
        "largest_error": last.largest_error,
        "saturated": sum(task.saturated for task in tasks),
        "dropped": sum(task.dropped for task in tasks),
    }
