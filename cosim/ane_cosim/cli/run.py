"""`anesim run`."""

import json
import os
import shlex
import sys
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from ane_compiler import is_model
from ane_cosim import runner
from ane_cosim.cli import models, trace_options
from ane_cosim.cli.hardware import Cores, Json, Lanes, Preset, Sim, configure
from ane_cosim.host import DramTiming
from ane_cosim.models import run_model
from ane_cosim.session import DEFAULT_SECONDS
from ane_cosim.sim.tools import find_simulator
from ane_golden import InputError, MismatchError, atomic_path, load_array, load_program
from ane_golden.fp16 import Array
from ane_golden.limits import M1_L2_BYTES


class Backend(StrEnum):
    COSIM = "cosim"
    GOLDEN = "golden"


def run(
    program: Annotated[
        Path,
        typer.Argument(metavar="PROGRAM|MODEL", help="An .anec or .hwx; an .onnx or .mlpackage."),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="OUT.npz", help="Gets the outputs, by name.")
    ],
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", "-i", metavar="[NAME=]IN.npy", help="In order, or by name."),
    ] = None,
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
    from ane_cosim.cli.terminal import note_fallback, show_progress

    sized = backend is Backend.COSIM or (preset, cores, lanes) != (None, None, None)
    config = configure(preset, cores, lanes) if sized else None
    check_writable([output, waves], reading=[program])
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


def read_inputs(arguments: Sequence[str], names: Sequence[str]) -> dict[str, Array]:
    """Load `NAME=FILE` arguments by name; the others fill the remaining `names` in order."""
    files: dict[str, str] = {}
    unnamed = []
    for argument in arguments:
        # Names and paths can both hold "=".
        name = max((n for n in names if argument.startswith(f"{n}=")), key=len, default=None)
        if name is None and "=" in argument and not Path(argument).exists():
            name = argument.partition("=")[0]
        if name is None:
            unnamed.append(argument)
        elif name in files:
            raise InputError(f"input {name!r} is given twice")
        else:
            files[name] = argument[len(name) + 1 :]
    remaining = [name for name in names if name not in files]
    if len(unnamed) > len(remaining):
        expected = ", ".join(names) or "none"
        raise InputError(f"got {len(arguments)} input(s); the program's inputs are: {expected}")
    files |= dict(zip(remaining, unnamed, strict=False))
    return {name: load_array(Path(file).expanduser()) for name, file in files.items()}


def check_writable(paths: Sequence[Path | None], *, reading: Sequence[Path] = ()) -> None:
    """Refuse now what would otherwise fail, or destroy a file, after a long simulation."""
    taken = {path.resolve() for path in reading}
    for path in filter(None, paths):
        target = path.resolve()
        if target in taken:
            raise InputError(f"{path} is named twice: give each file a path of its own")
        taken.add(target)
        if target.is_dir():
            raise InputError(f"cannot write {path}: it is a folder; name a file")
        if target.exists() and not target.is_file():
            continue
        folder = next(parent for parent in target.parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise InputError(f"cannot write {path}: {folder} is not a writable folder")


def save_outputs(path: Path, outputs: Mapping[str, Array]) -> None:
    """As `numpy.savez`, which would add a suffix, and could not store an output named `file`."""
    with atomic_path(path) as staging, zipfile.ZipFile(staging, "w") as archive:
        for name, array in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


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
