"""`anesim waves`."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

import ane_waveforms
from ane_cli import waves_output as output
from ane_cli.files import check_writable
from ane_cli.hardware import Json
from ane_cli.terminal import show_progress
from ane_golden import InputError, MismatchError, tables, write_atomically
from ane_waveforms import Summary, Trace, Window

TRACED_TABLE = "task"


def waves(
    file: Annotated[
        Path | None, typer.Argument(metavar="FILE", help="A .vcd, .vcd.gz or .fst.")
    ] = None,
    listed: Annotated[
        str | None, typer.Option("--list", metavar="PATTERN", help="List signals; '*' for all.")
    ] = None,
    show: Annotated[
        list[str] | None,
        typer.Option(
            "--show",
            "-s",
            metavar="PATTERN[N]:RADIX",
            help="Print these signals cycle by cycle; or choose those of --svg or --diff.",
        ),
    ] = None,
    cycles: Annotated[
        str | None, typer.Option(metavar="FIRST:LAST", help="Only these cycles.")
    ] = None,
    task: Annotated[int | None, typer.Option(metavar="N", min=0, help="Only this task.")] = None,
    follow: Annotated[
        str | None,
        typer.Option(metavar="N,C,H,W", help="Print how one output of --task (or 0) was made."),
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Find the first difference from the golden model.")
    ] = False,
    diff: Annotated[
        Path | None, typer.Option(metavar="OTHER", help="Compare with another trace.")
    ] = None,
    svg: Annotated[
        Path | None, typer.Option(metavar="OUT.svg", help="Draw a timing diagram, or --table.")
    ] = None,
    html: Annotated[Path | None, typer.Option(metavar="OUT.html", help="Draw a timeline.")] = None,
    table: Annotated[
        str | None,
        typer.Option(
            metavar=f"NAME|{TRACED_TABLE}",
            help="Plot an activation table, such as tanh, or that of --task in FILE.",
        ),
    ] = None,
    against: Annotated[
        str | None, typer.Option(metavar="NAME", help="The function that --table stands for.")
    ] = None,
    gtkw: Annotated[
        bool, typer.Option("--gtkw", help="Write the GTKWave save file again, as after a move.")
    ] = False,
    clock: Annotated[
        str | None,
        typer.Option(metavar="SIGNAL|none", help="The clock of another design's trace."),
    ] = None,
    stimulus: Annotated[
        Path | None, typer.Option(metavar="FILE.npz", help="If it is no longer beside the trace.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Summarise a waveform; or list, print, follow, check, compare or draw it."""
    window = None if cycles is None else Window.parse(cycles)
    signals = [name for names in show or [] for name in names.split(",")]
    actions = {
        "--list": listed is not None,
        "--follow": follow is not None,
        "--check": check,
        "--diff": diff,
        "--table": table,
        "--gtkw": gtkw,
        "--show": signals and not (svg or diff),
    }
    chosen = [name for name, given in actions.items() if given]
    _refuse_conflicts(chosen, svg=svg, html=html, cycles=window, task=task, against=against)
    check_writable([svg, html], reading=[path for path in (file, diff, stimulus) if path])
    if table and table != TRACED_TABLE and svg:
        if table not in tables.NAMED:
            raise InputError(f"--table is {TRACED_TABLE}, or one of {', '.join(tables.NAMED)}")
        if task is not None:
            raise InputError(f"--table {table} takes no --task: give --table {TRACED_TABLE}")
        title = f"The {table} table"
        plot = ane_waveforms.table_plot(tables.NAMED[table](), against or table, title=title)
        _write({svg: plot}, as_json)()
        return
    if file is None:
        raise InputError("name a trace to read; `anesim run --waves FILE.vcd` writes one")

    # Results are printed once the progress display has gone.
    report: Callable[[], None]
    failed = False
    with show_progress() as progress:

        def open_trace(path: Path) -> Trace:
            def read(share: float) -> None:
                progress.show(f"Reading {path.name}: {share:.0%}")

            return Trace(path, clock=clock, progress=read if chosen != ["--show"] else None)

        trace = open_trace(file)
        if listed is not None:
            report = output.signals(trace, trace.search(listed), as_json)
        elif follow is not None:
            derivation = ane_waveforms.follow(trace, task or 0, _element(follow), stimulus)
            report, failed = output.derivation(derivation, as_json), derivation.differs
        elif check:
            verdict = ane_waveforms.check(trace, stimulus)
            report, failed = output.verdict(trace, verdict, as_json), not verdict.match
        elif diff:
            other = open_trace(diff)
            compared = ane_waveforms.diff(trace, other, signals)
            report, failed = output.comparison(trace, other, compared, as_json), not compared.equal
        elif gtkw:
            report = output.written([ane_waveforms.write_save_file(trace)], as_json)
        elif table and svg:
            found, points = ane_waveforms.traced_table(trace, task or 0, stimulus)
            title = f"The table of task {task or 0} in {file.name}"
            plot = ane_waveforms.table_plot(found, against, measured=points, title=title)
            report = _write({svg: plot}, as_json)
        elif svg or html:
            pictures = {}
            if svg:
                pictures[svg] = ane_waveforms.timing_diagram(trace, signals, window, task=task)
            if html:
                pictures[html] = ane_waveforms.timeline(_summarise(trace, window, task), file.name)
            report = _write(pictures, as_json)
        elif signals:
            report = output.rows(trace, trace.columns(signals), window, task, as_json)
        elif trace.origin:
            summary = _summarise(trace, window, task)
            report = output.summary(trace, summary, as_json, fields=task is not None)
        else:
            report = output.foreign(trace, as_json)
    report()
    if failed:
        raise typer.Exit(MismatchError.exit_status)


_GOES_WITH = {
    "svg": ("--table",),
    "html": (),
    "cycles": ("--show",),
    "task": ("--show", "--follow", "--table"),
    "against": ("--table",),
}


def _refuse_conflicts(chosen: list[str], **options: object) -> None:
    """An option that would be ignored is an error."""
    if len(chosen) > 1:
        raise InputError(f"{' and '.join(chosen)} do not go together: give one at a time")
    for name in (name for name, value in options.items() if value is not None):
        if chosen and chosen[0] not in _GOES_WITH[name]:
            raise InputError(f"{chosen[0]} takes no --{name}: leave it out")
    if options["against"] and not chosen:
        raise InputError("--against needs --table")
    if chosen == ["--table"] and not options["svg"]:
        raise InputError("--table needs a file to draw in: add --svg OUT.svg")


def _summarise(trace: Trace, window: Window | None, task: int | None) -> Summary:
    summary = ane_waveforms.summarise(trace, window, task)
    if not summary.tasks and (window or task is not None):
        raise InputError(f"{trace.path} has no task in that window")
    return summary


def _element(text: str) -> list[int]:
    if not re.fullmatch(r"[\[(]? *[0-9]{1,9}( *, *[0-9]{1,9}){0,3} *[\])]?", text):
        raise InputError(f"an element is N,C,H,W, such as 0,3,1,2, not {text!r}")
    return [int(index) for index in re.findall(r"[0-9]+", text)]


def _write(pictures: dict[Path, str], as_json: bool) -> Callable[[], None]:
    for path, text in pictures.items():
        write_atomically(path, text)
    return output.written(list(pictures), as_json)
