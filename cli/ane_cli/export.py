"""`anesim export`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from ane_cli.files import read_inputs
from ane_cli.hardware import Chosen, Json, UnusedSim, with_hardware
from ane_cosim.sim.units import Unit
from ane_golden import InputError, load_program


@with_hardware
def export(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder.")],
    hardware: Chosen = Chosen(),
    sim: UnusedSim = None,
    unit: Annotated[Unit, typer.Option(help="What to export.")] = Unit.ENGINE,
    prefix: Annotated[str, typer.Option(help="Starts every module's name.")] = "ane_",
    program: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="An .anec or .hwx, for the testbench to run."),
    ] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", "-i", metavar="[NAME=]IN.npy", help="By default, a fixed pattern."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Write Verilog, with a C driver, a testbench and a description of its ports."""
    import ane_fpga

    config = hardware.config()
    if inputs and program is None:
        raise InputError("inputs need a program: add --program FILE")
    loaded = None if program is None else load_program(program)
    arrays = read_inputs(inputs, [p.name for p in loaded.inputs]) if inputs and loaded else None
    files = ane_fpga.export(output, config, unit, prefix=prefix, program=loaded, inputs=arrays)
    if as_json:
        print(json.dumps({"unit": unit, "top": files[0].stem, "files": list(map(str, files))}))
        return
    print(f"Exported {unit.describe(config)}")
    print(f"Wrote {len(files)} files. The top is {files[0].stem}; see {output / 'README.md'}")
