"""`anesim regress`."""

import contextlib
import json
import os
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ane_cli import trace_options
from ane_cli.files import check_writable
from ane_cli.hardware import Chosen, Json, Sim, Verilog, with_hardware
from ane_cosim.benches.settings import Settings, Shard
from ane_cosim.session import check_own_verilog
from ane_cosim.sim.tools import SimulatorName, find_simulator
from ane_cosim.tracing.plan import Plan
from ane_golden import InputError, MismatchError, ToolError, write_atomically

if TYPE_CHECKING:
    from ane_cosim.benches.results import Results

WAVES_FOLDER = Path("anesim-waves")
COVERAGE_FILE = Path("anesim-coverage.txt")
RANDOM_CASES = {SimulatorName.VERILATOR: 200, SimulatorName.ICARUS: 20, SimulatorName.AMARANTH: 5}
_MOST_AUTOMATIC_JOBS = 8


@with_hardware
def regress(
    hardware: Chosen = Chosen(),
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
    waves_scope: trace_options.Scope = None,
    waves_task: trace_options.Task = None,
    waves_cycles: trace_options.Cycles = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")] = None,
    jobs: Annotated[
        str, typer.Option("--jobs", "-j", metavar="N|auto", help="Cases run at once.")
    ] = "1",
    shard: Annotated[str, typer.Option(metavar="I/N", help="Run only part I of N.")] = "1/1",
    verilog: Verilog = None,
    coverage: Annotated[
        bool,
        typer.Option("--coverage", help=f"Measure it; what is missed goes in {COVERAGE_FILE}."),
    ] = False,
    as_json: Json = False,
) -> None:
    """Compare the hardware with the golden model, unit by unit and as a whole."""
    from ane_cli.regress_progress import watch
    from ane_cli.terminal import note_fallback
    from ane_cosim.benches.regression import run_regression

    (preset, config), workers = hardware.preset_and_config(), _workers(jobs)
    Shard.parse(shard)
    check_writable([junit, WAVES_FOLDER / "case.vcd" if waves else None])
    check_writable([COVERAGE_FILE if coverage else None])
    folder = WAVES_FOLDER.resolve()
    tracing = trace_options.tracing(
        folder if waves else None, waves_scope, waves_task, waves_cycles, None
    )
    if (corpus := os.environ.get("ANESIM_CORPUS")) and not Path(corpus).is_dir():
        raise InputError(f"ANESIM_CORPUS names {corpus}, which is not a folder: mend or unset it")
    simulator = find_simulator(sim)
    note_fallback(simulator, sim)
    if simulator.name is not SimulatorName.VERILATOR and not hardware.sized:
        preset, config = hardware.preset_and_config("tiny")
    if tracing:
        Plan.of(tracing, config)  # refuses a core or a lane that this engine lacks
    settings = Settings(
        preset=preset,
        config=config,
        simulator=str(simulator.name),
        seed=seed,
        random_cases=random_cases or RANDOM_CASES[simulator.name],
        own_verilog=tuple(path.absolute() for path in verilog or ()),
    )
    replaced = check_own_verilog(config, simulator, settings.own_verilog)
    backend = f"cosim on {simulator.name} {simulator.version}"
    print(
        f"Backend: {backend}; {config.cores} x {config.lanes} ({settings.preset}); seed {seed}"
        + ("; your " + ", ".join(replaced) if replaced else ""),
        file=sys.stderr if as_json else sys.stdout,
        flush=True,
    )
    with tempfile.TemporaryDirectory(prefix="anesim-counts-") as counts:
        with watch() as watcher:
            results = run_regression(
                settings,
                pattern=pattern,
                shard=shard,
                workers=workers,
                junit=junit,
                failure_traces=folder,
                waves=tracing,
                coverage=Path(counts) if coverage else None,
                watcher=watcher,
            )
        with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
            if results.interrupted:
                print("Interrupted. So far:")
            elif coverage:
                _report_coverage(Path(counts), settings)
    if as_json:
        header = {"backend": backend, "config": asdict(config), "seed": seed, "replaced": replaced}
        benches = {name: asdict(bench) for name, bench in results.benches.items()}
        failures = [asdict(failure) for failure in results.failures]
        print(json.dumps(header | {"benches": benches, "failures": failures}, default=sorted))
    else:
        _report(results)
    sys.stdout.flush()
    if results.interrupted:
        raise KeyboardInterrupt
    if results.failures:
        tool_failed = any(f.exit_status == ToolError.exit_status for f in results.failures)
        raise typer.Exit((ToolError if tool_failed else MismatchError).exit_status)


def _engine_modules(settings: Settings) -> dict[str, str]:
    from ane_cosim.sim.design import Design

    return Design("ane_hdl.engine:Engine", (settings.config,)).verilog()


def _report_coverage(counts: Path, settings: Settings) -> None:
    from ane_cli.terminal import new_table, print_table
    from ane_cosim.signoff.coverage import measure

    measures = measure(counts, _engine_modules(settings))
    table = new_table("Coverage", "Reached>", "Of>", "Share>")
    for each in measures:
        share = f"{1000 * each.reached // each.total / 10}%"
        table.add_row(each.name, f"{each.reached:,}", f"{each.total:,}", share)
    print_table(table)
    missed = "".join(f"{each.name}: {what}\n" for each in measures for what in each.missed)
    write_atomically(COVERAGE_FILE, missed.encode())
    print(f"What was missed is in {COVERAGE_FILE}.")
    if len(measures) == 1:
        print("Lines, branches and toggles need Verilator, and a case that runs the whole engine.")
    print()


def _workers(jobs: str) -> int:
    if jobs == "auto":
        return min(os.cpu_count() or 1, _MOST_AUTOMATIC_JOBS)
    if not jobs.isdecimal() or not 1 <= int(jobs) <= 1024:
        raise InputError(f"--jobs is 1 to 1024, or auto, not {jobs!r}")
    return int(jobs)


def _report(results: "Results") -> None:
    from ane_cli.regress_progress import FAILURES_SHOWN
    from ane_cli.terminal import new_table, print_table

    table = new_table("Bench", "Cases>", "Vectors compared>", "Cycles>", "Seconds>", "Result")
    for name in sorted(results.benches, key=lambda name: (not name.startswith("cocotb"), name)):
        bench = results.benches[name]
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
    for failure in results.failures[:FAILURES_SHOWN]:
        print(f"\nFAILED {failure.case}: {failure.message}")
    if (more := len(results.failures) - FAILURES_SHOWN) > 0:
        print(f"\n{more} more failed; --junit FILE lists them all.")
    passed, failed = sum(bench.passed for bench in benches), len(results.failures)
    print(f"\n{passed} passed, {failed} failed, {sum(b.skipped for b in benches)} skipped")
