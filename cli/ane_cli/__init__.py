"""`anesim`. Each command is a file, and imports what it needs only when it runs."""

import io
import os
import signal
import sys
import warnings
from pathlib import Path
from typing import Annotated, NoReturn, TextIO

import typer

from ane_cli import (
    bench,
    board,
    compile,
    corpus,
    disasm,
    doctor,
    explore,
    export,
    profile,
    regress,
    run,
    signoff,
    synth,
    waves,
)
from ane_cosim.sim.process import lack_of_room
from ane_golden import AneError, InputError, ToolError
from ane_golden.errors import printable
from ane_hdl.config import ConfigError

__all__ = ["app", "main"]

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

app.command()(regress.regress)
app.command()(run.run)
app.command()(disasm.disasm)
app.command()(compile.compile)
app.command()(profile.profile)
app.command()(explore.explore)
app.command()(waves.waves)
app.command()(export.export)
app.command()(synth.synth)
app.add_typer(corpus.app, name="corpus")
app.add_typer(board.app, name="board")
app.add_typer(signoff.app, name="signoff")
app.command()(bench.bench)
app.command()(doctor.doctor)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"anesim {version('ane-cosim')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """An independent, synthesisable model of Apple's Neural Engine.

    Exit status: 0 done, 1 mismatch or failed check, 2 bad input, 3 missing or failed tool.
    """


def main() -> None:
    # Being terminated unwinds as Ctrl-C does, which ends simulators and removes partial files.
    for name in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(name) is signal.SIG_DFL:
            signal.signal(name, signal.default_int_handler)
    warnings.showwarning = _show_warning
    for stream in ("stdout", "stderr"):
        if getattr(sys, stream) is None:  # The caller closed it.
            setattr(sys, stream, Path(os.devnull).open("w"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            app(prog_name="anesim")
        finally:
            sys.stdout.flush()
    except OSError as error:
        _abandon(sys.stdout)
        where = error.filename or "the output"
        _fail(
            lack_of_room() or ToolError(f"{where}: {error.strerror or error}"),
            ToolError.exit_status,
        )
    except AneError as error:
        _fail(error, error.exit_status)
    except ConfigError as error:
        _fail(error, InputError.exit_status)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    _say(f"warning: {message}")


def _fail(error: Exception, status: int) -> NoReturn:
    try:
        _say(str(error))
    except OSError:
        _abandon(sys.stderr)
    sys.exit(status)


def _abandon(stream: TextIO) -> None:
    """Whatever is still buffered would fail again as Python exits, and change the status."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _say(text: str) -> None:
    print("anesim:", "\n".join(map(printable, text.split("\n"))), file=sys.stderr)
