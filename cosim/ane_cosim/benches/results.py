"""Adds up pytest's reports, bench by bench."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import PurePosixPath

import pytest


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


class Results:
    """A pytest plugin. Under xdist it sees every worker's reports."""

    def __init__(self, on_case: Callable[[int, str], None]) -> None:
        self.benches: dict[str, BenchResult] = {}
        self.failures: list[Failure] = []
        self._on_case = on_case
        self._started = 0

    def pytest_runtest_logstart(self, nodeid: str) -> None:
        self._started += 1
        self._on_case(self._started, nodeid.partition("::")[2])

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        path, _, case = report.nodeid.partition("::")
        name = PurePosixPath(path).stem.removesuffix("_bench")
        bench = self.benches.setdefault(name, BenchResult())
        bench.seconds += report.duration
        numbers = [(k, v) for k, v in report.user_properties if isinstance(v, int)]
        if report.failed:
            bench.failed += 1
            status = dict(numbers).get("exit_status", 1)
            self.failures.append(Failure(case, report.longreprtext, status))
        elif report.skipped and isinstance(report.longrepr, tuple):
            bench.skipped += 1
            bench.skip_reasons.add(report.longrepr[2].removeprefix("Skipped: "))
        elif report.when == "call":
            bench.passed += 1
            bench.vectors += sum(value for key, value in numbers if key == "vectors")
            bench.cycles += sum(value for key, value in numbers if key == "cycles")
