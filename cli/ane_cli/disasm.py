"""`anesim disasm`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from ane_cli.hardware import Json
from ane_golden import TaskFault, load_program
from ane_golden.disasm import disassemble, disassemble_json


def disasm(
    program: Annotated[Path, typer.Argument(metavar="PROGRAM", help="An .anec or .hwx file.")],
    fields: Annotated[bool, typer.Option("--fields", help="Show every register field.")] = False,
    as_json: Json = False,
) -> None:
    """Say what each of a program's tasks does. One that cannot be decoded gives exit status 2."""
    loaded = load_program(program)
    print(json.dumps(disassemble_json(loaded)) if as_json else disassemble(loaded, fields=fields))
    for descriptor in loaded.walk():
        if isinstance(descriptor.outcome, TaskFault):
            raise descriptor.outcome
