"""Runs a compiled model: its programs on the engine, and any nodes between them on the host."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Literal

from ane_cosim.host import DramTiming
from ane_cosim.models.following import Follower, Observation, Runnable
from ane_cosim.parallel.workers import Setup, run_on, workers
from ane_cosim.progress import Progress
from ane_cosim.runner import RunResult, check_fits, check_options, run_in
from ane_cosim.scoreboard import Observer
from ane_cosim.session import DEFAULT_SECONDS, Session
from ane_cosim.sim.own_verilog import as_paths
from ane_golden import Program
from ane_golden.fp16 import Array
from ane_golden.inputs import Inputs
from ane_hdl.config import Config

_NAMED_NODES = 5


class OverflowWarning(RuntimeWarning):
    """A run finished, but something in it left the accumulator's range or FP16's, or was NaN."""


def run_model(
    model: Runnable,
    inputs: Inputs,
    config: Config | None = None,
    *,
    backend: Literal["cosim", "golden"] = "cosim",
    simulator: str | None = None,
    dram: DramTiming | None = None,
    waves: str | os.PathLike[str] | None = None,
    cycle_limit: int | None = None,
    seconds: float = DEFAULT_SECONDS,
    progress: Progress | None = None,
    check: bool = True,
    verilog: Sequence[str | os.PathLike[str]] = (),
    jobs: int | None = None,
    scheduler: str | None = None,
) -> RunResult:
    """As `ane_cosim.run`, with an `OverflowWarning` that names each node or task that overflows.

    Cycles and counters are those of all the model's programs together. `compare` checks the
    outputs against onnxruntime's. With several `jobs`, or the address of a Dask `scheduler`,
    stretches of tasks are simulated at the same time, and the limits are each stretch's.
    """
    config = check_options(backend, config, waves, verilog, jobs=jobs, scheduler=scheduler)
    programs = programs_of(model)
    for program in programs:
        check_fits(program, config)
    results: list[RunResult] = []
    with (
        Session(
            config, simulator=simulator, dram=dram, waves=waves, progress=progress, verilog=verilog
        )
        if backend == "cosim"
        else nullcontext() as session,
        workers(jobs, scheduler) as pool,
    ):

        def hardware(program: Program, arrays: Inputs, observe: Observer) -> Mapping[str, Array]:
            assert session is not None
            if pool:
                setup = Setup(
                    config=config,
                    simulator=session.simulator.name,
                    dram=session.dram,
                    verilog=[path.absolute() for path in as_paths(verilog)],
                    cycle_limit=cycle_limit,
                    seconds=seconds,
                )
                run = partial(run_on, pool, setup=setup, progress=progress)
            else:
                run = partial(run_in, session, cycle_limit=cycle_limit, seconds=seconds)
            results.append(run(program, arrays, check=check, observe=observe))
            return results[-1].outputs

        (progress or Progress()).stage("Running the golden model")
        follower = Follower(model, config, engine=hardware if session else None)
        outputs = follower.run(inputs)
    warn_of_overflows(follower.steps)
    return together(results, outputs, backend if programs else "host", config)


def together(
    results: Sequence[RunResult], outputs: dict[str, Array], backend: str, config: Config
) -> RunResult:
    """A model's result, from those of its programs that were simulated."""
    if not results:
        return RunResult(outputs=outputs, backend=backend, config=config)
    return RunResult(
        outputs=outputs,
        backend=backend,
        config=config,
        simulator=results[0].simulator,
        mismatch=next((result.mismatch for result in results if result.mismatch), None),
        cycles=sum(result.cycles or 0 for result in results),
        sim_seconds=sum(result.sim_seconds or 0 for result in results),
        macs=sum(result.macs or 0 for result in results),
        counters=tuple(counters for result in results for counters in result.counters),
        stretches=sum(result.stretches or 0 for result in results) or None,
    )


def programs_of(model: Runnable) -> list[Program]:
    if isinstance(model, Program):
        return [model]
    return [stage.program for stage in model.stages if hasattr(stage, "program")]


def warn_of_overflows(steps: Sequence[Observation]) -> None:
    for problem in _problems(steps):
        warnings.warn(f"{problem}; `anesim profile` shows every layer", OverflowWarning, 3)


def _problems(steps: Sequence[Observation]) -> Iterator[str]:
    """A line for each kind, in the order in which they first happen."""
    kinds = {
        "saturated": "sums passed the accumulator's range",
        "overflowed": "values overflowed FP16, which ends at 65504,",
        "not_numbers": "NaNs, which the engine reads as large numbers, arose",
    }
    places: dict[str, dict[str, str]] = {}
    for step in steps:
        for kind in kinds:
            if getattr(step, kind):
                places.setdefault(kind, {}).setdefault(step.node, _place(step))
    for kind, found in places.items():
        first, *later = found.values()
        line = f"{kinds[kind]} in {first}"
        if later:
            line += f", and then in {', '.join(later[: _NAMED_NODES - 1])}"
        yield line + (f" and {more} more" if (more := len(found) - _NAMED_NODES) > 0 else "")


def _place(step: Observation) -> str:
    if not step.role:
        return step.node
    return f"node {step.node!r} ({'on the host' if step.task is None else f'task {step.task}'})"
