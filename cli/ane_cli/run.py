"""`anesim run`."""

import json
import shlex
import sys
from collections.abc import Callable
from dataclasses import asdict
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from ane_cli import models, trace_options
from ane_cli.files import (
    InputFiles,
    OutputFile,
    check_writable,
    input_paths,
    read_inputs,
    save_outputs,
)
from ane_cli.hardware import Cores, Json, Lanes, Preset, Sim, configure
from ane_compiler import is_model
from ane_cosim import runner
from ane_cosim.host import DramTiming
from ane_cosim.models import run_model
from ane_cosim.session import DEFAULT_SECONDS
from ane_cosim.sim.tools import find_simulator
from ane_golden import MismatchError, load_program
from ane_golden.limits import M1_L2_BYTES


class Backend(StrEnum):
    COSIM = "cosim"
    GOLDEN = "golden"


def run(
    program: Annotated[
        Path,
        typer.Argument(metavar="PROGRAM|MODEL", help="An .anec or .hwx; an .onnx or .mlpackage."),
    ],
    output: OutputFile,
    inputs: InputFiles = None,
    preset: Preset = None,
    cores: Cores = None,
    lanes: Lanes = None,
    sim: Sim = None,
    backend: Annotated[Backend, typer.Option(help="The hardware, or only numpy.")] = Backend.COSIM,
    waves: Annotated[Path | None, typer.Option(metavar="FILE.vcd", help="Write a trace.")] = None,
    waves_scope: trace_options.Scope = None,
    waves_task: trace_options.Task = None,
    waves_cycles: trace_options.Cycles = None,
    waves_limit: trace_options.Limit = None,
    dram_latency: Annotated[
        int, typer.Option(metavar="CYCLES", help="From a read's address to its first beat.")
    ] = DramTiming.latency,
    max_cycles: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="By default, scaled to the program.")
    ] = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", min=0, help="The limit on simulation time.")
    ] = DEFAULT_SECONDS,
    dims: models.Dims = None,
    allow_host: models.AllowHost = False,
    calibrate: models.Calibrate = False,
    rewrite: models.Rewrite = True,
    as_json: Json = False,
) -> None:
    """Run a program or a model on the hardware, and compare it with the golden model."""
    from ane_cli.terminal import note_fallback, show_progress

    sized = backend is Backend.COSIM or (preset, cores, lanes) != (None, None, None)
    config = configure(preset, cores, lanes) if sized else None
    check_writable([output, waves], reading=[program, *input_paths(inputs)])
    tracing = trace_options.tracing(waves, waves_scope, waves_task, waves_cycles, waves_limit)
    execute: Callable[..., runner.RunResult]
    if is_model(program):
        compiled, arrays = models.compile_file(
            program,
            inputs,
            dims,
            l2_bytes=config.l2_bytes if config else M1_L2_BYTES,
            allow_host=allow_host,
            calibrate=calibrate,
            rewrite=rewrite,
            as_json=as_json,
        )
        execute, extra = partial(run_model, compiled), {"placement": compiled.placement.as_json()}
        if not as_json:
            models.print_placement(compiled.placement)
    else:
        loaded = load_program(program)
        models.refuse_model_options(program, dims, allow_host, calibrate, not rewrite)
        arrays = read_inputs(inputs or [], [port.name for port in loaded.inputs])
        execute, extra = partial(runner.run, loaded), {}
    if backend is Backend.COSIM:
        note_fallback(find_simulator(sim), sim)
    with show_progress() as progress:
        result = execute(
            arrays,
            config,
            backend="cosim" if backend is Backend.COSIM else "golden",
            simulator=sim,
            dram=DramTiming(latency=dram_latency),
            waves=tracing,
            cycle_limit=max_cycles,
            seconds=timeout,
            progress=progress,
            check=False,
        )
    save_outputs(output, result.outputs)
    print(json.dumps(summary(result) | extra) if as_json else _describe(result, output))
    if result.mismatch:
        command = shlex.join(["anesim", *sys.argv[1:]])
        raise MismatchError(f"{result.mismatch.message}\nReproduce: {command}")


def summary(result: runner.RunResult) -> dict[str, Any]:
    """What `--json` prints."""
    report: dict[str, Any] = {
        "backend": result.backend,
        "simulator": result.simulator,
        "cores": result.config.cores,
        "lanes": result.config.lanes,
        "outputs": {
            name: {"shape": array.shape, "dtype": array.dtype.name}
            for name, array in result.outputs.items()
        },
    }
    if result.simulator is not None:
        for name in ("match", "cycles", "sim_seconds", "macs", "utilisation"):
            report[name] = getattr(result, name)
        report["mismatch"] = result.mismatch and asdict(result.mismatch)
        report["tasks"] = [asdict(counters) for counters in result.counters]
    return report


def _describe(result: runner.RunResult, output: Path) -> str:
    shapes = ", ".join(f"{name} {array.shape}" for name, array in result.outputs.items())
    if result.backend == "host":
        return f"Backend: onnxruntime alone; no node ran on the engine\nWrote {output}: {shapes}"
    if result.simulator is None:
        return f"Backend: the golden model; no hardware was simulated\nWrote {output}: {shapes}"
    verdict = "every byte of memory matches" if result.match else "DIFFERS from"
    return (
        f"Backend: cosim on {result.simulator}, {result.config.cores} x {result.config.lanes}\n"
        f"{result.cycles:,} cycles in {result.sim_seconds:.2f} s, lanes "
        f"{result.utilisation or 0:.1%} busy; {verdict} the golden model\n"
        f"Wrote {output}: {shapes}"
    )
