"""The options that say what `--waves` traces."""

from pathlib import Path
from typing import Annotated

import typer

from ane_cosim.tracing.request import SCOPES, Tracing
from ane_golden import InputError
from ane_waveforms import Window

Scope = Annotated[str | None, typer.Option(metavar="SCOPE", help=f"{SCOPES}; tasks by default.")]
Task = Annotated[int | None, typer.Option(metavar="N", min=0, help="Trace only this task.")]
Cycles = Annotated[str | None, typer.Option(metavar="FIRST:LAST", help="Trace only these cycles.")]
Limit = Annotated[
    float | None,
    typer.Option(metavar="MB", help=f"The trace stops here; {Tracing.megabytes} by default."),
]


def tracing(
    path: Path | None, scope: str | None, task: int | None, cycles: str | None, limit: float | None
) -> Tracing | None:
    if path is None:
        if (scope, task, cycles, limit) != (None,) * 4:
            raise InputError("the --waves-* options say what --waves traces: add it")
        return None
    return Tracing(
        path,
        Tracing.scope if scope is None else scope,
        task=task,
        cycles=Window() if cycles is None else Window.parse(cycles),
        megabytes=Tracing.megabytes if limit is None else limit,
    )
