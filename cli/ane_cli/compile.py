"""`anesim compile`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from ane_cli.files import check_writable, input_paths
from ane_cli.hardware import Json, Preset, configure
from ane_cli.models import Calibrate, Dims, Rewrite, compile_file, print_placement
from ane_golden import save_program
from ane_golden.program import SCRATCH_BAR


def compile(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An .onnx or .mlpackage.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="PROGRAM.anec", help="Gets the program.")
    ],
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", "-i", metavar="[NAME=]IN.npy", help="An example, for its shape."),
    ] = None,
    dims: Dims = None,
    preset: Preset = None,
    calibrate: Calibrate = False,
    rewrite: Rewrite = True,
    as_json: Json = False,
) -> None:
    """Compile a model to a program that fits the preset's L2, and say where each node went."""
    config = configure(preset, None, None)
    check_writable([output], reading=[model, *input_paths(inputs)])
    compiled, _ = compile_file(
        model,
        inputs,
        dims,
        l2_bytes=config.l2_bytes,
        allow_host=False,
        calibrate=calibrate,
        rewrite=rewrite,
        as_json=as_json,
    )
    program = compiled.program
    save_program(program, output)
    sizes = {
        "tasks": program.task_count,
        "constant_bytes": len(program.constants),
        "l2_bytes": program.l2_bytes,
        "scratch_bytes": program.buffers.get(SCRATCH_BAR, 0),
    }
    if as_json:
        print(json.dumps({**sizes, "placement": compiled.placement.as_json()}))
        return
    print_placement(compiled.placement)
    print(
        f"Wrote {output}: {sizes['constant_bytes']:,} bytes of constants. It needs "
        f"{sizes['l2_bytes']:,} bytes of L2 and {sizes['scratch_bytes']:,} of scratch."
    )
