"""A progress bar for a run whose length is roughly known."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as rich
from rich.console import Console

from ane_cli.terminal import TerminalProgress
from ane_cosim import Progress


class _Bar(Progress):
    def __init__(self, display: rich.Progress, expected: int) -> None:
        self._display, self._expected = display, expected
        self._task = display.add_task("", total=expected)

    def stage(self, description: str) -> None:
        self._display.update(self._task, description=description)

    def cycles(self, count: int) -> None:
        self._display.update(self._task, completed=count, total=max(self._expected, count + 1))


@contextmanager
def progress_bar(expected_cycles: int) -> Iterator[Progress]:
    """Away from a terminal, a line every few seconds instead."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield TerminalProgress(None)
        return
    columns = (
        "{task.description}",
        rich.BarColumn(),
        "{task.completed:,} of about {task.total:,} cycles",
        rich.TimeRemainingColumn(),
    )
    with rich.Progress(*columns, console=console, transient=True) as display:
        yield _Bar(display, expected_cycles)
