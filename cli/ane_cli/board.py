"""`anesim board build` and `anesim board run`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from ane_cli import models
from ane_cli.files import InputFiles, OutputFile, check_writable, input_paths, save_outputs
from ane_cli.hardware import Chosen, Json, with_hardware
from ane_cli.synth import Device, Keep, Seed, print_resources
from ane_golden import InputError, MismatchError
from ane_hdl.config import KIB

_ANSWER_SECONDS = 5.0
_RUN_SECONDS = 300.0

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    help="The ULX3S designs. They have been simulated and routed; no board has run them.",
)


@app.command()
@with_hardware
def build(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.bit")],
    hardware: Chosen = Chosen(),
    soc: Annotated[
        bool, typer.Option("--soc", help="A LiteX SoC, with a CPU and the board's 32 MB of SDRAM.")
    ] = False,
    device: Device = "85F",
    memory: Annotated[
        int | None,
        typer.Option(metavar="KIB", min=1, help="Block RAM, without --soc; 64 by default."),
    ] = None,
    mhz: Annotated[int, typer.Option(metavar="25|30|40|50|60|75|100", help="The clock.")] = 40,
    seed: Seed = 1,
    keep: Keep = None,
    as_json: Json = False,
) -> None:
    """Build a bitstream: the engine with block RAM and a UART bridge, or in a SoC."""
    from ane_cli.terminal import show_progress
    from ane_fpga.bitstream import build_bitstream

    config = hardware.config("fpga" if device.upper() == "85F" else "nano")
    if soc and memory:
        raise InputError("--memory sizes the block RAM, and --soc uses SDRAM: give one of them")
    check_writable([output])
    with show_progress() as progress:
        report = build_bitstream(
            output,
            config,
            memory_bytes=None if soc else (memory or 64) * KIB,
            device=device,
            mhz=mhz,
            seed=seed,
            keep=keep,
            progress=progress,
        )
    if as_json:
        timing = {"fmax_mhz": report.fmax_mhz, "critical_path": report.critical_path}
        print(json.dumps(asdict(report.ecp5) | timing | {"clock_mhz": mhz}))
    else:
        print_resources(report.ecp5, report.fmax_mhz, report.critical_path, device=device.upper())
        print(f"Wrote {output}: {config.cores} x {config.lanes} lanes at {mhz} MHz")


@app.command()
def run(
    program: models.ProgramOrModel,
    port: Annotated[str, typer.Option(metavar="DEVICE", help="Such as /dev/ttyUSB0 or COM3.")],
    output: OutputFile,
    inputs: InputFiles = None,
    timeout: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", min=0.1, max=3600, help="For each answer, and the run."),
    ] = None,
    dims: models.Dims = None,
    allow_host: models.AllowHost = False,
    calibrate: models.Calibrate = False,
    as_json: Json = False,
) -> None:
    """Run a program or a model over a serial port, and compare it with the golden model."""
    from ane_cli.terminal import show_progress
    from ane_fpga.board.host import Board

    check_writable([output], reading=[program, *input_paths(inputs)])
    with Board(port, patience=timeout or _ANSWER_SECONDS) as device:
        options = models.ModelOptions(dims, allow_host, calibrate=calibrate)
        subject, arrays = models.open_file(
            program,
            inputs,
            options,
            config=device.hardware.config,
            writing=[output],
            as_json=as_json,
        )
        with show_progress() as progress:
            result = device.run(
                subject, arrays, seconds=timeout or _RUN_SECONDS, check=False, progress=progress
            )
    save_outputs(output, result.outputs)
    cores, lanes, match = device.hardware.cores, device.hardware.lanes, result.mismatch is None
    if as_json:
        summary = {"backend": "serial", "port": port, "cores": cores, "lanes": lanes}
        summary |= {"match": match, "whole_memory": result.whole_memory, "cycles": result.cycles}
        print(json.dumps(summary))
    else:
        compared = "every byte of memory" if result.whole_memory else "every bit of the outputs"
        verdict = f"{compared} matches" if match else "DIFFERS from"
        print(f"Backend: the device on {port}, {cores} x {lanes}")
        print(f"{result.cycles:,} cycles; {verdict} the golden model\nWrote {output}")
    if result.mismatch:
        raise MismatchError(result.mismatch.message)
