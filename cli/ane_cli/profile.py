"""`anesim profile`."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from ane_cli.files import check_writable, input_paths
from ane_cli.hardware import Chosen, Jobs, Json, Scheduler, Sim, Timeout, Verilog, with_hardware
from ane_cli.models import (
    AllowHost,
    Calibrate,
    Dims,
    Host,
    ModelOptions,
    Rewrite,
    SingleTable,
    Weights,
    open_file,
    parse_share,
    remarks,
)
from ane_cosim import models
from ane_cosim.host import DramTiming
from ane_cosim.models import reports
from ane_cosim.models.accuracy import DEFAULT_MAX_ERROR
from ane_cosim.session import DEFAULT_SECONDS
from ane_cosim.sim.tools import find_simulator
from ane_golden import InputError, MismatchError, Program, write_atomically

_INT8_UTILISATION = 2.0


class Backend(StrEnum):
    COSIM = "cosim"
    GOLDEN = "golden"
    ESTIMATE = "estimate"


@with_hardware
def profile(
    path: Annotated[
        Path, typer.Argument(metavar="MODEL|PROGRAM", help="An .onnx, .mlpackage, .anec or .hwx.")
    ],
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", "-i", metavar="[NAME=]IN.npy", help="To check accuracy on."),
    ] = None,
    hardware: Chosen = Chosen(),
    sim: Sim = None,
    backend: Annotated[
        Backend, typer.Option(help="estimate needs no simulator; golden gives accuracy alone.")
    ] = Backend.COSIM,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    dims: Dims = None,
    allow_host: AllowHost = False,
    host: Host = None,
    calibrate: Calibrate = False,
    rewrite: Rewrite = True,
    single_table: SingleTable = False,
    weights: Weights = None,
    verilog: Verilog = None,
    dram_bytes: Annotated[
        int | None, typer.Option(metavar="N", help="Bytes a cycle, each way; at most the bus's.")
    ] = None,
    min_utilization: Annotated[
        str | None,
        typer.Option(metavar="0.5|50%", help="Exit with 1 if the lanes are less busy overall."),
    ] = None,
    max_error: Annotated[
        str | None,
        typer.Option(metavar="0.05|5%", help="Exit with 1 if a layer overflows or errs by more."),
    ] = None,
    timeout: Timeout = DEFAULT_SECONDS,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a report with a roofline plot.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show each layer's cycles and what bounds them, and where FP16 goes wrong."""
    from ane_cli.terminal import new_table, note_fallback, print_table, show_progress

    estimates = backend is Backend.ESTIMATE and not hardware.sized
    config = hardware.config("m1") if estimates else hardware.config()
    least = parse_share("--min-utilization", min_utilization, _INT8_UTILISATION)
    most = parse_share("--max-error", max_error)
    if least is not None and backend is Backend.GOLDEN:
        raise InputError("--min-utilization needs cycles: use the cosim or estimate backend")
    if most is not None and not inputs:
        raise InputError("--max-error needs inputs: give them with -i")
    check_writable([html], reading=[path, *input_paths(inputs), *(verilog or ())])
    options = ModelOptions(dims, allow_host, host, calibrate, rewrite, single_table, weights)
    subject, arrays = open_file(
        path, inputs, options, config=config, writing=[html], as_json=as_json
    )
    notes, extra = list[str](), {}
    if not isinstance(subject, Program):
        notes, extra = remarks(subject.placement), {"placement": subject.placement.as_json()}
    if backend is Backend.COSIM:
        note_fallback(find_simulator(sim), sim)
    with show_progress() as progress:
        result = models.profile(
            subject,
            arrays or None,
            config,
            backend=backend.value,
            jobs=jobs,
            scheduler=scheduler,
            simulator=sim,
            dram=DramTiming(bytes_per_cycle=dram_bytes),
            max_error=DEFAULT_MAX_ERROR if most is None else most,
            seconds=timeout,
            progress=progress,
            verilog=verilog or (),
        )
    if html:
        write_atomically(html, reports.html_report(result, path.name, notes))
    if as_json:
        print(json.dumps(result.as_json() | extra))
    else:
        titles, rows = reports.table(result)
        table = new_table(*titles)
        for row in rows:
            table.add_row(*row)
        print_table(table)
        print("", *reports.findings(result), *notes, sep="\n")
    busy = result.total.utilisation or 0.0
    if least is not None and busy < least:
        raise MismatchError(f"the lanes are {busy:.2%} busy, below the {least:.2%} required")
    if most is not None and result.first_wrong:
        raise MismatchError(
            f"layer {result.first_wrong.name!r} saturates, overflows, or errs by over {most:g}"
        )
