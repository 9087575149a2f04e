"""`anesim run`."""

import json
import shlex
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from ane_cli import models, trace_options
from ane_cli.files import InputFiles, OutputFile, check_writable, input_paths, save_outputs
from ane_cli.hardware import (
    DEFAULT_PRESET,
    Chosen,
    Jobs,
    Json,
    Scheduler,
    Sim,
    Timeout,
    Verilog,
    with_hardware,
)
from ane_compiler import ModelError
from ane_cosim import runner
from ane_cosim.host import DramTiming
from ane_cosim.models import AccuracyWarning, ReferenceComparison, compare, run_model
from ane_cosim.models.accuracy import DEFAULT_MAX_ERROR
from ane_cosim.models.comparison import describe
from ane_cosim.session import DEFAULT_SECONDS
from ane_cosim.sim.tools import find_simulator
from ane_golden import InputError, MismatchError, Program
from ane_golden.errors import printable
from ane_golden.fp16 import Array

if TYPE_CHECKING:
    from ane_compiler import CompiledModel


class Backend(StrEnum):
    COSIM = "cosim"
    GOLDEN = "golden"


@with_hardware
def run(
    program: models.ProgramOrModel,
    output: OutputFile,
    inputs: InputFiles = None,
    hardware: Chosen = Chosen(),
    sim: Sim = None,
    backend: Annotated[Backend, typer.Option(help="The hardware, or only numpy.")] = Backend.COSIM,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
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
    timeout: Timeout = DEFAULT_SECONDS,
    dims: models.Dims = None,
    allow_host: models.AllowHost = False,
    host: models.Host = None,
    calibrate: models.Calibrate = False,
    rewrite: models.Rewrite = True,
    single_table: models.SingleTable = False,
    weights: models.Weights = None,
    check: Annotated[
        bool, typer.Option(help="Compare a model's outputs with onnxruntime's.")
    ] = True,
    max_error: Annotated[
        str | None,
        typer.Option(metavar="0.05|5%", help="Past this, warn of the first node that strays."),
    ] = None,
    verilog: Verilog = None,
    as_json: Json = False,
) -> None:
    """Run a program or a model on the hardware, and compare it with the golden model."""
    from ane_cli.terminal import note_fallback, show_progress

    config = hardware.config(DEFAULT_PRESET if backend is Backend.COSIM or hardware.sized else "m1")
    most = models.parse_share("--max-error", max_error)
    check_writable([output, waves], reading=[program, *input_paths(inputs), *(verilog or ())])
    tracing = trace_options.tracing(waves, waves_scope, waves_task, waves_cycles, waves_limit)
    subject, arrays = models.open_file(
        program,
        inputs,
        models.ModelOptions(dims, allow_host, host, calibrate, rewrite, single_table, weights),
        config=config,
        writing=[output, waves],
        as_json=as_json,
    )
    check = check and hasattr(subject, "source")
    if most is not None and not check:
        raise InputError("--max-error needs an .onnx or .mlpackage model, without --no-check")
    extra: dict[str, Any] = {}
    if not isinstance(subject, Program):
        extra["placement"] = subject.placement.as_json()
        if not as_json:
            models.print_placement(subject.placement)
    if backend is Backend.COSIM:
        note_fallback(find_simulator(sim), sim)
    comparison = None
    with _keeping_warnings() as warned, show_progress() as progress:
        result = run_model(
            subject,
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
            jobs=jobs,
            scheduler=scheduler,
            verilog=verilog or (),
        )
        save_outputs(output, result.outputs)
        if check:
            progress.stage("Comparing with onnxruntime")
            comparison = _compare(cast("CompiledModel", subject), arrays, result, most)
    if as_json:
        extra |= {"check": comparison and comparison.as_json(), "warnings": warned}
        print(json.dumps(summary(result) | extra))
    else:
        print(_describe(result, output, verilog))
        if comparison and comparison.outputs:
            worst = max(comparison.outputs, key=lambda each: each.error)
            among = f", the worst of {count}," if (count := len(comparison.outputs)) > 1 else ""
            print(f"RMS error: output {worst.tensor!r}{among} {describe(worst.error)}")
    if result.mismatch:
        command = shlex.join(["anesim", *sys.argv[1:]])
        raise MismatchError(f"{result.mismatch.message}\nReproduce: {command}")


def _compare(
    model: "CompiledModel", arrays: dict[str, Array], result: runner.RunResult, most: float | None
) -> ReferenceComparison | None:
    limit = DEFAULT_MAX_ERROR if most is None else most
    try:
        return compare(model, arrays, result.outputs, max_error=limit)
    except ModelError as error:
        warnings.warn(f"the outputs were not checked: {error}", AccuracyWarning, 1)
        return None


@contextmanager
def _keeping_warnings() -> Iterator[list[str]]:
    """They are shown once the progress display has gone, and their texts kept for `--json`."""
    texts: list[str] = []
    try:
        with warnings.catch_warnings(record=True) as caught:
            yield texts
    finally:
        for each in caught:
            texts.append(str(each.message))
            warnings.showwarning(each.message, each.category, each.filename, each.lineno)


def summary(result: runner.RunResult) -> dict[str, Any]:
    """What `--json` prints."""
    report: dict[str, Any] = {
        "backend": result.backend,
        "simulator": result.simulator,
        "cores": result.config.cores,
        "lanes": result.config.lanes,
        "numerics": asdict(result.config.numerics),
        "outputs": {
            name: {"shape": array.shape, "dtype": array.dtype.name}
            for name, array in result.outputs.items()
        },
    }
    if result.simulator is not None:
        for name in ("match", "cycles", "sim_seconds", "macs", "utilisation", "stretches"):
            report[name] = getattr(result, name)
        report["mismatch"] = result.mismatch and asdict(result.mismatch)
        report["tasks"] = [asdict(counters) for counters in result.counters]
    return report


def _describe(result: runner.RunResult, output: Path, verilog: list[Path] | None) -> str:
    shapes = ", ".join(f"{printable(name)} {array.shape}" for name, array in result.outputs.items())
    if result.backend == "host":
        return f"Backend: onnxruntime alone; no node ran on the engine\nWrote {output}: {shapes}"
    if result.simulator is None:
        return f"Backend: the golden model; no hardware was simulated\nWrote {output}: {shapes}"
    verdict = "every byte of memory matches" if result.match else "DIFFERS from"
    own = f"; your {', '.join(map(str, verilog))}" if verilog else ""
    summed = f", the sum of {result.stretches} stretches," if result.stretches else ""
    return (
        f"Backend: cosim on {result.simulator}, {result.config.cores} x {result.config.lanes}"
        f"{own}\n"
        f"{result.cycles:,} cycles{summed} in {result.sim_seconds:.2f} s, lanes "
        f"{result.utilisation or 0:.1%} busy; {verdict} the golden model\n"
        f"Wrote {output}: {shapes}"
    )
