"""`anesim bench`."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ane_cli.hardware import Chosen, Jobs, Json, Scheduler, Sim, with_hardware
from ane_compiler import require_onnx
from ane_golden import InputError

if TYPE_CHECKING:
    from ane_cosim.performance.figure import Figure
    from ane_cosim.performance.sweep import SweepPoint


class Suite(StrEnum):
    HARDWARE = "hardware"
    NETWORKS = "networks"
    SIMULATION = "simulation"
    STOCK = "stock"


class Backend(StrEnum):
    COSIM = "cosim"
    ESTIMATE = "estimate"


_SWEEP_AXES = {"cores": "cores", "lanes": "lanes", "bandwidth": "bandwidths"}

Suites = Annotated[
    list[Suite] | None,
    typer.Argument(
        metavar="[SUITE]...",
        help="hardware (the default): layers' cycles. networks: whole networks' cycles. "
        "simulation: speed, from a cold build. stock: against the untuned flow.",
    ),
]
Sweeps = Annotated[
    list[str] | None,
    typer.Option(
        metavar="AXIS=N,N", help="Instead, sweep cores, lanes or bandwidth. Give it once for each."
    ),
]


@with_hardware
def bench(
    suites: Suites = None,
    hardware: Chosen = Chosen(),
    sim: Sim = None,
    backend: Annotated[
        Backend, typer.Option(help="For networks and sweeps; an estimate needs no simulator.")
    ] = Backend.COSIM,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    sweep: Sweeps = None,
    workload: Annotated[
        str | None, typer.Option(metavar="NAME", help="What a sweep runs; by default, conv3x3.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw the sweep.")] = None,
    as_json: Json = False,
) -> None:
    """Measure cycle counts and simulation speed. Exits with 1 if a target is missed."""
    from ane_cli.terminal import show_progress
    from ane_cosim.performance import simulation
    from ane_cosim.performance import sweep as sweeping
    from ane_cosim.performance.hardware import hardware_figures
    from ane_cosim.sim.tools import find_simulator
    from ane_waveforms.draw.chart import check_destination

    config = hardware.config("m1")
    if sweep and suites:
        raise InputError("--sweep takes the place of a suite: give one or the other")
    if plot and not sweep:
        raise InputError("--plot draws a sweep: add, for example, --sweep bandwidth=8,16,32")
    if workload is None:
        workload = "conv3x3"
    elif not sweep:
        raise InputError("--workload is what a sweep runs: add, for example, --sweep cores=4,16")
    if sim not in (None, "verilator") and set(suites or ()) - {Suite.HARDWARE, Suite.NETWORKS}:
        raise InputError("the simulation and stock suites measure Verilator: leave out --sim")
    estimate = backend is Backend.ESTIMATE
    if estimate and not sweep and suites != [Suite.NETWORKS]:
        raise InputError("--backend estimate is for the networks suite, or a sweep")
    if (jobs or scheduler) and Suite.NETWORKS not in (suites or ()):
        raise InputError("--jobs and --scheduler are for the networks suite")
    axes: dict[str, list[int]] = {}
    for axis, values in map(_parse_axis, sweep or ()):
        axes.setdefault(axis, []).extend(values)
    if plot:
        check_destination(plot)
    simulator = None if estimate else str(find_simulator(sim).name)
    header = {"simulator": simulator, "estimated": estimate, "config": asdict(config)}
    source = "estimated, with no simulator" if estimate else f"on {simulator}"

    figures: list[Figure] = []
    with show_progress() as progress:
        if sweep:
            points = list(
                sweeping.sweep(
                    workload, config, **axes, simulator=sim, progress=progress, estimate=estimate
                )
            )
        for suite in dict.fromkeys(suites or ([] if sweep else [Suite.HARDWARE])):
            if suite is Suite.HARDWARE:
                figures += hardware_figures(config, simulator=sim, progress=progress)
            elif suite is Suite.NETWORKS:
                require_onnx()
                from ane_cosim.performance.networks.figures import network_figures

                figures += network_figures(
                    config,
                    estimate=estimate,
                    simulator=sim,
                    progress=progress,
                    jobs=jobs,
                    scheduler=scheduler,
                )
            elif suite is Suite.SIMULATION:
                figures += simulation.simulation_figures(config, progress)
            else:
                figures += simulation.stock_figures(progress)

    if plot:
        sweeping.plot(points, sweeping.describe(workload) + " (estimated)" * estimate, plot)
    if as_json and sweep:
        print(json.dumps({**header, "workload": workload, "points": list(map(asdict, points))}))
    elif as_json:
        print(json.dumps({**header, "figures": [figure.as_json() for figure in figures]}))
    elif sweep:
        print(f"{workload}, {source}")
        _print_points(points)
    else:
        print(f"{config.cores} cores of {config.lanes} lanes, {source}")
        _print_figures(figures)
    if any(figure.met is False for figure in figures):
        raise typer.Exit(1)


def _parse_axis(text: str) -> tuple[str, list[int]]:
    name, _, values = text.partition("=")
    try:
        return _SWEEP_AXES[name.strip()], [int(value) for value in values.split(",")]
    except (KeyError, ValueError):
        axes = ", ".join(_SWEEP_AXES)
        raise InputError(f"--sweep {text!r} is not AXIS=N,N,... with one of {axes}") from None


def _print_figures(figures: Sequence["Figure"]) -> None:
    from ane_cli.terminal import new_table, print_table

    table = new_table("Measure", "Cycles>", "Floor>", "Value>", "", "Target", "Result")
    for figure in figures:
        counts = [figure.details.get(name) for name in ("cycles", "floor")]
        target = f">= {figure.at_least:g}" if figure.at_least is not None else ""
        table.add_row(
            figure.what,
            *("" if count is None else f"{count:,.0f}" for count in counts),
            f"{figure.value:,.{0 if figure.value >= 100 else 3}f}",
            figure.unit,
            f"<= {figure.at_most:,.10g}" if figure.at_most is not None else target,
            {None: "", True: "met", False: "MISSED"}[figure.met],
        )
    print_table(table)


def _print_points(points: Sequence["SweepPoint"]) -> None:
    from ane_cli.terminal import new_table, print_table

    table = new_table("Cores>", "Lanes>", "Bytes a cycle>", "Cycles>", "Utilisation>")
    for point in points:
        sizes = (point.cores, point.lanes, point.bandwidth)
        table.add_row(*map(str, sizes), f"{point.cycles:,}", f"{point.utilisation:.1%}")
    print_table(table)
