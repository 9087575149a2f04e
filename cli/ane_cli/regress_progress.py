"""What `anesim regress` says on stderr while it runs."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterator

from ane_cli.terminal import TerminalProgress, show_progress
from ane_cosim.benches.results import Watcher

FAILURES_SHOWN = 10


class TerminalWatcher(Watcher):
    """Each failure at once, and what each running case is waiting for."""

    def __init__(self, progress: TerminalProgress) -> None:
        self._progress = progress
        self._running: dict[str, tuple[str, float]] = {}
        self._done = self._failed = 0

    def doing(self, case: str, what: str | None) -> None:
        if what is None:
            self._running.pop(case, None)
            self._done += 1
        else:
            self._running[case] = what, time.monotonic()
            self.show(urgent=what.startswith(("Building", "Running the failure")))

    def failed(self, case: str, message: str) -> None:
        self._failed += 1
        if self._failed <= FAILURES_SHOWN:
            print(f"FAILED {case}: {message.splitlines()[0]}", file=sys.stderr, flush=True)

    def show(self, *, urgent: bool = False) -> None:
        parts = [f"{self._done} done, {self._failed} failed"]
        for case, (what, since) in self._running.copy().items():
            seconds = int(time.monotonic() - since)
            parts.append(case + f": {what}" * bool(what) + f" ({seconds} s)" * bool(seconds))
        self._progress.show(". ".join(parts), urgent=urgent)


@contextlib.contextmanager
def watch() -> Iterator[Watcher]:
    """A thread keeps it talking through a long build."""
    with show_progress() as progress:
        watcher, finished = TerminalWatcher(progress), threading.Event()

        def keep_talking() -> None:
            while not finished.wait(1):
                watcher.show()

        thread = threading.Thread(target=keep_talking)
        thread.start()
        try:
            yield watcher
        finally:
            finished.set()
            thread.join()
