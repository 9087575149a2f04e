"""Runs a compiled model: its programs on the engine, and any nodes between them on the host."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Literal

import numpy as np

from ane_cosim.host import DramTiming
from ane_cosim.progress import Progress
from ane_cosim.runner import RunResult, check_l2, check_options, run_in
from ane_cosim.session import DEFAULT_SECONDS, Session
from ane_golden import Machine, Program, place
from ane_golden.fp16 import Array
from ane_golden.inputs import Inputs
from ane_hdl.config import Config

if TYPE_CHECKING:
    from ane_compiler import CompiledModel
    from ane_compiler.stages import EngineStage

Engine = Callable[["EngineStage", dict[str, Array]], Mapping[str, Array]]

_LOWEST = float(np.finfo(np.float16).min)


class OverflowWarning(RuntimeWarning):
    """A run finished, but something in it left the accumulator's range or FP16's."""


def run_model(
    model: "CompiledModel",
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
) -> RunResult:
    """As `ane_cosim.run`. Cycles and counters are those of all the model's programs together."""
    config = check_options(backend, config, waves)
    results: list[RunResult] = []
    saturated: list[int] = []
    infinite: list[str] = []
    with (
        Session(config, simulator=simulator, dram=dram, waves=waves, progress=progress)
        if backend == "cosim"
        else nullcontext()
    ) as session:

        def execute(program: Program, arrays: Inputs) -> RunResult:
            if session is None:
                check_l2(program, config)
                image = place(program, arrays)
                tasks = Machine(config.l2_bytes).steps(image.memory, image.submission)
                saturated.extend(task.saturated for task in tasks)
                return RunResult(outputs=image.outputs(), backend=backend, config=config)
            result = run_in(
                session, program, arrays, cycle_limit=cycle_limit, seconds=seconds, check=check
            )
            # The hardware's log keeps only the last tasks of a long program.
            saturated.extend([0] * (program.task_count - len(result.counters)))
            saturated.extend(counters.saturated for counters in result.counters)
            return result

        def engine(stage: "EngineStage", arrays: dict[str, Array]) -> Mapping[str, Array]:
            results.append(execute(stage.program, arrays))
            written = results[-1].outputs
            infinite.extend(name for name, array in written.items() if np.isinf(array).any())
            return written

        outputs = run_stages(model, inputs, engine)
    _warn_of_overflow(model, saturated, [name for name in outputs if name in infinite])
    if not results:
        return RunResult(outputs=outputs, backend="host", config=config)
    if session is None:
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
    )


def _warn_of_overflow(
    model: "CompiledModel", saturated: Sequence[int], infinite: Sequence[str]
) -> None:
    tasks = zip(model.placement.tasks, saturated, strict=False)
    if first := next((task for task, count in tasks if count), None):
        problem = f"sums in node {first.node!r} passed the accumulator's range"
    elif infinite:
        problem = f"output {infinite[0]!r} holds infinities, as FP16 ends at 65504"
    else:
        return
    warnings.warn(f"{problem}; `anesim profile` shows each layer's error", OverflowWarning, 3)


def run_stages(model: "CompiledModel", inputs: Inputs, engine: Engine) -> dict[str, Array]:
    """The model's outputs, with `engine` running each of its programs."""
    from ane_compiler.compile import bind_inputs
    from ane_compiler.host import run_on_host
    from ane_compiler.stages import HostStage

    values = bind_inputs(model.source, inputs)
    for stage in model.stages:
        if isinstance(stage, HostStage):
            values |= run_on_host(model.source, stage.nodes, stage.outputs, values)
            continue
        arrays = {port.name: values[port.name] for port in stage.program.inputs}
        for name in stage.masks & arrays.keys():
            if arrays[name].dtype.kind == "f":
                arrays[name] = np.maximum(arrays[name], _LOWEST)
        for name, array in engine(stage, arrays).items():
            values[name] = array.astype(bool) if model.source.dtype(name) == np.bool_ else array
    return {name: values[name] for name in model.source.outputs}
