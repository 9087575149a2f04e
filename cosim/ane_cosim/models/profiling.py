"""Each layer's speed, counted or estimated, and its accuracy on the golden model."""

import os
import warnings
from collections.abc import Container, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal

import numpy as np

from ane_cosim.driver import TaskCounters
from ane_cosim.host import DramTiming
from ane_cosim.models.accuracy import DEFAULT_MAX_ERROR, TensorError, json_safe
from ane_cosim.models.following import Follower, Observation, Runnable
from ane_cosim.models.running import OverflowWarning, programs_of, run_model
from ane_cosim.progress import Progress
from ane_cosim.runner import check_fits, check_options
from ane_cosim.session import DEFAULT_SECONDS
from ane_golden import InputError, InputWarning, Program
from ane_golden.inputs import Inputs
from ane_golden.timing import Estimate, Sizes, estimate_program
from ane_hdl.config import Config

_BACKENDS = ("cosim", "golden", "estimate")
_BUSY_BUS = 0.75
_FULL_LANES = 0.5


@dataclass(frozen=True, kw_only=True)
class Layer:
    """One node's tasks together, or a node on the host, which has none and takes no cycles.

    Speed is None from the golden backend; accuracy, without inputs.
    """

    name: str
    operator: str
    tasks: tuple[int, ...]
    roles: tuple[str, ...]
    counters: TaskCounters | None = None
    cycles: int | None = None
    floor: int | None = None
    """Cycles that nothing can hide: the occupied lanes' steps, or the bus's words."""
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
    overflowed: int | None = None
    """Values that became infinite in FP16, and NaNs that the host gave the engine."""


@dataclass(frozen=True, kw_only=True)
class Profile:
    layers: tuple[Layer, ...]
    total: Layer
    config: Config
    backend: str
    simulator: str | None
    bytes_per_cycle: int
    first_wrong: Layer | None
    """The first layer that saturates or overflows, or whose error is past the limit given."""
    tensors: tuple[TensorError, ...] = ()
    """Each of the model's tensors that exists in the run, on the engine or the host."""
    stretches: int | None = None
    """If it was simulated in parts, how many."""

    @property
    def peak_operations(self) -> int:
        """In a cycle, in FP16."""
        return 2 * self.config.cores * self.config.lanes

    def as_json(self) -> dict[str, Any]:
        return {
            "backend": self.backend,
            "estimated": self.backend == "estimate",
            "simulator": self.simulator,
            "stretches": self.stretches,
            "numerics": asdict(self.config.numerics),
            "cores": self.config.cores,
            "lanes": self.config.lanes,
            "dram_bytes_per_cycle": self.bytes_per_cycle,
            "cycles": self.total.cycles,
            "utilisation": self.total.utilisation,
            "first_wrong": self.first_wrong and self.first_wrong.name,
            "total": json_safe(asdict(self.total)),
            "layers": [json_safe(asdict(layer)) for layer in self.layers],
            "tensors": [json_safe(asdict(tensor)) for tensor in self.tensors],
        }


def profile(
    model: Runnable,
    inputs: Inputs | None = None,
    config: Config | None = None,
    *,
    backend: Literal["cosim", "golden", "estimate"] = "cosim",
    simulator: str | None = None,
    dram: DramTiming | None = None,
    max_error: float = DEFAULT_MAX_ERROR,
    seconds: float = DEFAULT_SECONDS,
    progress: Progress | None = None,
    verilog: Sequence[str | os.PathLike[str]] = (),
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Profile:
    """Profile a compiled model or a program.

    Without `inputs` it runs on zeros, which take the same cycles, and says nothing of accuracy.
    The `golden` backend gives accuracy alone, and `estimate` needs no simulator for its cycles.
    `jobs` and `scheduler` are those of `run_model`.
    """
    config = check_options(
        backend, config, verilog=verilog, backends=_BACKENDS, jobs=jobs, scheduler=scheduler
    )
    if inputs is None and backend == "golden":
        raise InputError("the golden model counts no cycles: give inputs, or use another backend")
    for program in programs_of(model):
        check_fits(program, config)
        logged = config.log_depth * config.features.counters
        if backend == "cosim" and program.task_count > logged:
            raise InputError(
                f"this configuration logs the counters of {logged} tasks, and there are "
                f"{program.task_count}: use a larger preset, or the estimate backend"
            )
    follower = Follower(model, config, compare=True, count_dropped=True)
    # Accuracy goes first: it is quick, and finds bad inputs before a long simulation.
    if inputs is not None:
        (progress or Progress()).stage("Comparing each layer with float32")
        follower.run(inputs)
    counters: Sequence[TaskCounters] = ()
    name = stretches = None
    sizes = Sizes.of(config, dram)
    estimates = [each for own in programs_of(model) for each in estimate_program(own, sizes)]
    if backend == "estimate":
        counters = [_as_counters(each) for each in estimates]
    if backend == "cosim":
        options: dict[str, Any] = {"simulator": simulator, "dram": dram, "verilog": verilog}
        options |= {"seconds": seconds, "progress": progress, "jobs": jobs, "scheduler": scheduler}
        with warnings.catch_warnings(action="ignore", category=OverflowWarning):
            warnings.simplefilter("ignore", InputWarning)
            result = run_model(
                model, _zeros(model) if inputs is None else inputs, config, **options
            )
        counters, name, stretches = result.counters, result.simulator, result.stretches

    # The hardware counts a chained pair's work on its second task, and the cores' is the first's.
    order = list(range(len(estimates)))
    every_task = (task for program in programs_of(model) for task in program.tasks())
    for index, task in enumerate(every_task):
        if task.chains_result and task.macs:
            order[index : index + 2] = index + 1, index
    bandwidth = min((dram and dram.bytes_per_cycle) or config.bus_bytes, config.bus_bytes)

    def layer(title: str, operator: str, own: Sequence[Observation], of: Container[str]) -> Layer:
        tasks = tuple(step.task for step in own if step.task is not None)
        return Layer(
            name=title,
            operator=operator,
            tasks=tasks,
            floor=sum(estimates[order[i]].floor for i in tasks) if counters else None,
            roles=tuple(dict.fromkeys(step.role for step in own)),
            **(
                _speed(_sum([counters[order[i]] for i in tasks]), config, bandwidth)
                if counters
                else {}
            ),
            **({} if inputs is None else _accuracy(own, of)),
        )

    steps = follower.steps
    members: dict[tuple[str, str, bool], list[Observation]] = {}
    for step in steps:
        members.setdefault((step.node, step.operator, step.task is None), []).append(step)
    tensors = {tensor.tensor: tensor for step in steps for tensor in step.errors}
    layers = {key: layer(*key[:2], own, tensors) for key, own in members.items()}
    wrong = next((step for step in steps if _goes_wrong(step, max_error)), None)
    outputs = () if isinstance(model, Program) else model.interface.outputs
    return Profile(
        layers=tuple(layers.values()),
        total=layer("total", "", steps, outputs),
        config=config,
        backend=backend,
        simulator=name,
        bytes_per_cycle=bandwidth,
        first_wrong=layers[wrong.node, wrong.operator, wrong.task is None] if wrong else None,
        tensors=tuple(tensors.values()),
        stretches=stretches,
    )


def _as_counters(estimate: Estimate) -> TaskCounters:
    return TaskCounters(**{f.name: getattr(estimate, f.name, 0) for f in fields(TaskCounters)})


def _goes_wrong(step: Observation, max_error: float) -> bool:
    strays = any(tensor.error > max_error for tensor in step.errors)
    return bool(step.saturated or step.overflowed or step.not_numbers or strays)


def _zeros(model: Runnable) -> Inputs:
    if isinstance(model, Program):
        return [np.zeros(port.shape) for port in model.inputs]
    return [np.zeros(each.shape) for each in model.interface.inputs.values()]


def _sum(counters: Sequence[TaskCounters]) -> TaskCounters:
    names = [field.name for field in fields(TaskCounters)]
    return TaskCounters(**{name: sum(getattr(c, name) for c in counters) for name in names})


def _speed(c: TaskCounters, config: Config, bandwidth: int) -> dict[str, Any]:
    if not c.cycles:
        return {"cycles": 0, "bound": "host"}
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


def _accuracy(steps: Sequence[Observation], tensors: Container[str]) -> dict[str, Any]:
    """The error is that of the worst among `tensors`."""
    compared = (each for step in steps for each in step.errors if each.tensor in tensors)
    worst = max(compared, key=lambda each: each.error, default=None)
    return {
        "error": worst and worst.error,
        "largest_error": worst and worst.largest_error,
        "saturated": sum(step.saturated for step in steps),
        "overflowed": sum(step.overflowed + step.not_numbers for step in steps),
        "dropped": sum(step.dropped for step in steps),
    }
