"""`anesim synth`."""

import json
from collections.abc import Sequence
from dataclasses import astuple
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ane_cli.hardware import Chosen, Json, UnusedSim, Verilog, with_hardware
from ane_cosim.sim.units import Unit
from ane_golden import InputError

if TYPE_CHECKING:
    from ane_fpga.synthesis.flow import ModuleArea
    from ane_fpga.synthesis.resources import Ecp5Resources, XilinxResources

Seed = Annotated[int, typer.Option(metavar="N", help="For placement.")]
Device = Annotated[str, typer.Option(metavar="25F|45F|85F", help="Which ECP5.")]
Keep = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Keep scripts and logs in a new folder there.")
]


@with_hardware
def synth(
    hardware: Chosen = Chosen(),
    sim: UnusedSim = None,
    unit: Annotated[
        str, typer.Option(metavar="NAME", help=f"{', '.join(Unit)}, or any module of the engine.")
    ] = Unit.ENGINE.value,
    device: Device = "85F",
    breakdown: Annotated[
        bool, typer.Option("--breakdown", help="Also each module's area.")
    ] = False,
    route: Annotated[bool, typer.Option(help="Without it: a quick count, and no Fmax.")] = True,
    xilinx: Annotated[bool, typer.Option(help="Also count for Xilinx 7-series.")] = True,
    verilog: Verilog = None,
    seed: Seed = 1,
    keep: Keep = None,
    as_json: Json = False,
) -> None:
    """Measure area and clock rate on an ECP5, with Yosys and nextpnr."""
    from ane_cli.terminal import show_progress
    from ane_fpga.synthesis.measure import synthesise

    config = hardware.config()
    with show_progress() as progress:
        report = synthesise(
            config,
            unit,
            device=device,
            breakdown=breakdown,
            route=route,
            xilinx=xilinx,
            verilog=verilog or (),
            seed=seed,
            keep=keep,
            progress=progress,
        )
    if as_json:
        print(json.dumps(report.as_json()))
    else:
        yours = f"; your {', '.join(report.replaced)}" if report.replaced else ""
        whole = Unit.ENGINE.describe(config)
        what = (
            report.unit.describe(config) if isinstance(report.unit, Unit) else f"{unit} of {whole}"
        )
        print(f"Synthesised {what}{yours}")
        if report.modules:
            _print_breakdown(report.modules)
        print_resources(
            report.ecp5, report.fmax_mhz, report.critical_path, report.xilinx, report.device
        )
        print(f"Tools: {', '.join(report.tools.values())}")
        if report.folder:
            print(f"Scripts and logs are in {report.folder}")
    if route and report.ecp5.excess(report.device):
        raise InputError(
            f"it does not fit an ECP5-{report.device}: it needs "
            f"{report.ecp5.describe_excess(report.device)}.\n"
            "Use fewer cores, lanes or features, or the preset fpga or nano"
        )


def _print_breakdown(modules: Sequence["ModuleArea"]) -> None:
    from ane_cli.terminal import new_table, print_table

    table = new_table("Module", "Copies>", "LUTs>", "Flip-flops>", "DSPs>", "18 kbit RAMs>")
    for each in modules:
        table.add_row(each.module, *(f"{n:,}" for n in (each.copies, *astuple(each.ecp5))))
    print_table(table)
    print("Each module is mapped by itself, with logic that the whole design may not need.\n")


def print_resources(
    ecp5: "Ecp5Resources",
    fmax_mhz: float | None,
    critical_path: tuple[str, str] | None,
    xilinx: "XilinxResources | None" = None,
    device: str = "85F",
) -> None:
    from ane_cli.terminal import new_table, print_table
    from ane_fpga.synthesis.resources import DEVICES

    table = new_table("Target", "LUTs>", "Flip-flops>", "DSPs>", "18 kbit RAMs>", "Fmax>")
    shares = zip(astuple(ecp5), astuple(DEVICES[device]), strict=True)
    fmax = "not routed" if fmax_mhz is None else f"{fmax_mhz:.1f} MHz"
    table.add_row(
        f"ECP5-{device}, LUT4", *(f"{used:,} ({used / has:.0%})" for used, has in shares), fmax
    )
    if xilinx:
        table.add_row("7-series, LUT6", *(f"{used:,}" for used in astuple(xilinx)), "not routed")
    print_table(table)
    if critical_path:
        print("Critical path: {} to {}".format(*critical_path))
    if ecp5.excess(device):
        print(f"Too large for an ECP5-{device}: {ecp5.describe_excess(device)}")
