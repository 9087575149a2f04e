"""Progress on stderr, and tables on stdout."""

import contextlib
import sys
import time
from collections.abc import Iterator

from rich import box
from rich.console import Console
from rich.status import Status
from rich.table import Table
from rich.text import Text

from ane_cosim.progress import Progress
from ane_cosim.sim.tools import Simulator, SimulatorName, why_not_verilator

_LOG_SECONDS = 10
_PIPE_COLUMNS = 160


class TerminalProgress(Progress):
    """A spinner on a terminal. Elsewhere, a line for each build and every few seconds."""

    def __init__(self, status: Status | None) -> None:
        self._status = status
        self._stage = ""
        self._started = self._logged = time.monotonic()

    def stage(self, description: str) -> None:
        self._stage, self._started = description, time.monotonic()
        self.show(description, urgent=description.startswith("Building"))

    def cycles(self, count: int) -> None:
        rate = count / max(time.monotonic() - self._started, 1e-3)
        self.show(f"{self._stage}: {count:,} cycles, {rate:,.0f} a second")

    def show(self, text: str, *, urgent: bool = False) -> None:
        if self._status is not None:
            self._status.update(Text(text))
        elif urgent or time.monotonic() - self._logged > _LOG_SECONDS:
            self._logged = time.monotonic()
            print(text, file=sys.stderr, flush=True)


@contextlib.contextmanager
def show_progress() -> Iterator[TerminalProgress]:
    console = Console(stderr=True)
    with console.status("") if console.is_terminal else contextlib.nullcontext() as status:
        yield TerminalProgress(status)


def note_fallback(simulator: Simulator, requested: str | None) -> None:
    """Say so if the automatic choice had to settle for a slow simulator."""
    if requested is None and simulator.name is not SimulatorName.VERILATOR:
        print(f"Using {simulator.name}, which is much slower than Verilator.", file=sys.stderr)
        print(why_not_verilator(), file=sys.stderr)


def new_table(*columns: str) -> Table:
    """A column whose title ends in `>` is aligned right."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in columns:
        justify = "right" if title.endswith(">") else "left"
        table.add_column(title.rstrip(">"), justify=justify, overflow="fold")  # type: ignore[arg-type]
    return table


def print_table(table: Table) -> None:
    """Cells are plain text, whatever brackets they hold."""
    width = None if sys.stdout.isatty() else _PIPE_COLUMNS
    Console(markup=False, highlight=False, emoji=False, width=width).print(table)
