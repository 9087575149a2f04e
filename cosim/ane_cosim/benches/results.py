"""Adds up pytest's reports, bench by bench, and passes on what is happening."""

import re
from dataclasses import dataclass, field
from pathlib import PurePosixPath

import pytest

from ane_golden import MismatchError

FAILED = "Failed: "
"""Starts a stage that tells of a failure, ahead of its diagnosis."""


@dataclass
class BenchResult:
    passed: int = 0
    failed: int = 0
    skipped: int = 0
    vectors: int = 0
    cycles: int = 0
    seconds: float = 0.0
    skip_reasons: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Failure:
    case: str
    message: str
    exit_status: int


class Watcher:
    """Ignores everything. Subclass it to show a regression's progress."""

    def doing(self, case: str, what: str | None) -> None:
        """A case has begun, or reached a new stage; with None, it has ended."""

    def failed(self, case: str, message: str) -> None:
        """Once for each failure, as soon as it is known."""


def _case(nodeid: str) -> str:
    return nodeid.partition("::")[2]


class Results:
    """A pytest plugin. Under xdist it sees every worker's reports."""

    def __init__(self, watcher: Watcher) -> None:
        self.benches: dict[str, BenchResult] = {}
        self.failures: list[Failure] = []
        self.interrupted = False
        self._watcher = watcher
        self._announced: dict[str, str] = {}

    def pytest_runtest_logstart(self, nodeid: str, location: tuple[str, int | None, str]) -> None:
        """A location without a file is a stage, from `plugin.Relay`."""
        case, (file, _, stage) = _case(nodeid), location
        if not file and stage.startswith(FAILED):
            self._announce(nodeid, stage.removeprefix(FAILED))
        else:
            self._watcher.doing(case, "" if file else stage)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self._watcher.doing(_case(nodeid), None)

    def interrupt(self) -> None:
        """A failure whose diagnosis was cut short has had no report, but counts."""
        self.interrupted = True
        for nodeid, message in self._announced.items():
            if all(failure.case != _case(nodeid) for failure in self.failures):
                self._fail(nodeid, message, MismatchError.exit_status)

    def _announce(self, nodeid: str, message: str) -> None:
        if nodeid not in self._announced:
            self._announced[nodeid] = message
            self._watcher.failed(_case(nodeid), message)

    def _fail(self, nodeid: str, message: str, status: int) -> None:
        self._bench(nodeid).failed += 1
        self.failures.append(Failure(_case(nodeid), message, status))

    def _bench(self, nodeid: str) -> BenchResult:
        unit, file = re.match(r"test_cocotb\[(\w+)", _case(nodeid)), nodeid.partition("::")[0]
        name = f"cocotb {unit[1]}" if unit else PurePosixPath(file).stem.removesuffix("_bench")
        return self.benches.setdefault(name, BenchResult())

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        bench = self._bench(report.nodeid)
        bench.seconds += report.duration
        numbers = [(k, v) for k, v in report.user_properties if isinstance(v, int)]
        if report.failed:
            status = dict(numbers).get("exit_status", MismatchError.exit_status)
            self._fail(report.nodeid, report.longreprtext, status)
            self._announce(report.nodeid, report.longreprtext)
        elif report.skipped and isinstance(report.longrepr, tuple):
            bench.skipped += 1
            bench.skip_reasons.add(report.longrepr[2].removeprefix("Skipped: "))
        elif report.when == "call":
            bench.passed += 1
            bench.vectors += sum(value for key, value in numbers if key == "vectors")
            bench.cycles += sum(value for key, value in numbers if key == "cycles")
