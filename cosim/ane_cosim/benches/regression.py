"""Runs the testbenches and then the benches, through pytest."""

import contextlib
import io
import os
from pathlib import Path

import pytest

from ane_cosim.benches.results import Results, Watcher
from ane_cosim.benches.settings import Settings, Shard
from ane_cosim.tracing.request import Tracing
from ane_golden import InputError, ToolError, atomic_path

_FOLDER = Path(__file__).parent


def run_regression(
    settings: Settings,
    *,
    pattern: str | None = None,
    shard: str = "1/1",
    workers: int = 1,
    junit: Path | None = None,
    failure_traces: Path | None = None,
    waves: Tracing | None = None,
    coverage: Path | None = None,
    watcher: Watcher | None = None,
) -> Results:
    """`pattern` selects cases. `failure_traces`, the path of `waves` and `coverage` are folders."""
    parts = Shard.parse(shard)
    arguments = [str(_FOLDER), f"--config-file={_FOLDER / 'pytest.ini'}", "--capture=no"]
    arguments += ["-o", "python_files=cocotb_testbenches.py *_bench.py"]
    arguments += [*settings.options("--ane-"), f"--ane-shard={shard}"]
    arguments += [f"-k {pattern}"] if pattern else []
    arguments += [f"--ane-diagnose={failure_traces}"] if failure_traces else []
    if waves is not None:
        arguments += [f"--ane-waves={Path(waves)}", f"--ane-waves-scope={waves.scope}"]
        arguments += [f"--ane-waves-task={waves.task}"] if waves.task is not None else []
        last = "" if waves.cycles.last is None else waves.cycles.last
        arguments += [f"--ane-waves-cycles={waves.cycles.first}:{last}"]
    if coverage is not None:
        arguments += ["-p", "ane_cosim.signoff.coverage_plugin", f"--ane-coverage={coverage}"]
    arguments += [f"-n{workers}", "--dist=worksteal"] if workers > 1 else []
    os.environ.pop("PYTEST_ADDOPTS", None)

    results = Results(watcher or Watcher())
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        if junit is not None:
            arguments.append(f"--junit-xml={stack.enter_context(atomic_path(junit))}")
        with contextlib.redirect_stdout(io.StringIO()) as transcript:
            code = pytest.main(arguments, plugins=[results])
        if code == pytest.ExitCode.USAGE_ERROR:
            raise InputError(f"cannot select cases with -k {pattern!r}: use names, and, or, not")
        if code == pytest.ExitCode.NO_TESTS_COLLECTED and parts.count == 1:
            raise InputError(f"no case matches {pattern!r}: try a bench, such as lane or random")
        if code == pytest.ExitCode.INTERRUPTED and "ERROR collecting" not in transcript.getvalue():
            raise KeyboardInterrupt  # so that no partial JUnit file is kept
        if code in (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.INTERNAL_ERROR):
            raise ToolError(f"pytest could not run the benches:\n{transcript.getvalue()}")
        return results
    results.interrupt()
    return results
