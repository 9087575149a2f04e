"""`anesim regress`."""

import contextlib
import io
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ane_cosim.benches.settings import Settings, Shard
from ane_cosim.cli.hardware import DEFAULT_PRESET, Cores, Lanes, Preset, Sim, configure
from ane_cosim.cli.run import check_writable
from ane_cosim.sim.tools import SimulatorName, find_simulator
from ane_golden import InputError, MismatchError, ToolError, atomic_path

if TYPE_CHECKING:
    from ane_cosim.benches.results import Results

WAVES_FOLDER = Path("anesim-waves")
_BENCHES = Path(__file__).parent.parent / "benches"
_RANDOM_CASES = {SimulatorName.VERILATOR: 200, SimulatorName.ICARUS: 20, SimulatorName.AMARANTH: 5}
_FAILURES_SHOWN = 10
_MOST_AUTOMATIC_JOBS = 8


def regress(
    preset: Preset = None,
    cores: Cores = None,
    lanes: Lanes = None,
    sim: Sim = None,
    seed: Annotated[int, typer.Option(metavar="N", min=0, help="Seeds every case's data.")] = 0,
    pattern: Annotated[
        str | None, typer.Option("-k", metavar="PATTERN", help="Selects cases, as pytest's does.")
    ] = None,
    random_cases: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=10**6, help="Random programs; 200 on Verilator."),
    ] = None,
    waves: Annotated[
        bool, typer.Option("--waves", help=f"Write a VCD for each case, in {WAVES_FOLDER}/.")
    ] = False,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")] = None,
    jobs: Annotated[
        str, typer.Option("--jobs", "-j", metavar="N|auto", help="Cases run at once.")
    ] = "1",
    shard: Annotated[str, typer.Option(metavar="I/N", help="Run only part I of N.")] = "1/1",
) -> None:
    """Compare the hardware with the golden model, unit by unit and as a whole."""
    import pytest

    from ane_cosim.benches.results import Results
    from ane_cosim.cli.terminal import note_fallback, show_progress

    config, parts, workers = configure(preset, cores, lanes), Shard.parse(shard), _workers(jobs)
    check_writable([junit, WAVES_FOLDER / "case.vcd" if waves else None])
    simulator = find_simulator(sim)
    note_fallback(simulator, sim)
    if simulator.name is not SimulatorName.VERILATOR and (preset, cores, lanes) == (None,) * 3:
        preset, config = "tiny", configure("tiny", None, None)
    settings = Settings(
        preset=preset or DEFAULT_PRESET,
        config=config,
        simulator=str(simulator.name),
        seed=seed,
        random_cases=random_cases or _RANDOM_CASES[simulator.name],
    )
    arguments = [str(_BENCHES), f"--config-file={_BENCHES / 'pytest.ini'}", "--capture=no"]
    arguments += [*settings.options("--ane-"), f"--ane-shard={shard}"]
    arguments += [f"-k{' ' + pattern}"] if pattern else []
    arguments += [f"--ane-waves={WAVES_FOLDER.resolve()}"] if waves else []
    arguments += [f"-n{workers}", "--dist=worksteal"] if workers > 1 else []
    os.environ.pop("PYTEST_ADDOPTS", None)

    print(
        f"Backend: cosim on {simulator.name} {simulator.version}; "
        f"{config.cores} x {config.lanes} ({settings.preset}); seed {seed}",
        flush=True,
    )
    with contextlib.ExitStack() as stack:
        if junit is not None:
            arguments.append(f"--junit-xml={stack.enter_context(atomic_path(junit))}")
        progress = stack.enter_context(show_progress())
        results = Results(lambda count, case: progress.show(f"Case {count}: {case}"))
        with contextlib.redirect_stdout(io.StringIO()) as transcript:
            code = pytest.main(arguments, plugins=[results])
        if code == pytest.ExitCode.USAGE_ERROR:
            raise InputError(f"cannot select cases with -k {pattern!r}: use names, and, or, not")
        if code == pytest.ExitCode.NO_TESTS_COLLECTED and parts.count == 1:
            raise InputError(f"no case matches {pattern!r}: try a bench, such as lane or random")
        if code == pytest.ExitCode.INTERRUPTED and "ERROR collecting" not in transcript.getvalue():
            raise KeyboardInterrupt
        if code in (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.INTERNAL_ERROR):
            raise ToolError(f"pytest could not run the benches:\n{transcript.getvalue()}")
    _report(results)


def _workers(jobs: str) -> int:
    if jobs == "auto":
        return min(os.cpu_count() or 1, _MOST_AUTOMATIC_JOBS)
    if not jobs.isdecimal() or not 1 <= int(jobs) <= 1024:
        raise InputError(f"--jobs is 1 to 1024, or auto, not {jobs!r}")
    return int(jobs)


def _report(results: "Results") -> None:
    from ane_cosim.cli.terminal import new_table, print_table

    table = new_table("Bench", "Cases>", "Vectors compared>", "Cycles>", "Seconds>", "Result")
    for name, bench in sorted(results.benches.items()):
        verdicts = [f"{bench.failed} FAILED"] if bench.failed else ["pass"] * bool(bench.passed)
        verdicts += [f"{bench.skipped} skipped"] * bool(bench.skipped)
        counts = (bench.passed + bench.failed + bench.skipped, bench.vectors, bench.cycles)
        table.add_row(
            name, *(f"{n:,}" for n in counts), f"{bench.seconds:.1f}", ", ".join(verdicts)
        )
    print_table(table)
    benches = results.benches.values()
    for reason in sorted({reason for bench in benches for reason in bench.skip_reasons}):
        print(f"Skipped: {reason}")
    for failure in results.failures[:_FAILURES_SHOWN]:
        print(f"\nFAILED {failure.case}: {failure.message}")
    passed, failed = sum(bench.passed for bench in benches), len(results.failures)
    print(f"\n{passed} passed, {failed} failed, {sum(b.skipped for b in benches)} skipped")
    sys.stdout.flush()
    if failed:
        tool_failed = any(f.exit_status == ToolError.exit_status for f in results.failures)
        raise typer.Exit((ToolError if tool_failed else MismatchError).exit_status)
