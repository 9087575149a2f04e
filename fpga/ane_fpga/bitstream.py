"""Builds a board design to a bitstream."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from ane_cosim.progress import Progress
from ane_fpga.synthesis import flow
from ane_fpga.synthesis.measure import check_seed
from ane_fpga.synthesis.resources import LARGEST, Ecp5Resources, device_named
from ane_fpga.synthesis.toolchain import Toolchain, toolchain
from ane_golden import InputError, MismatchError, write_atomically
from ane_golden.tools import missing_extra
from ane_hdl.config import Config

TOOLS = ["yosys", "nextpnr-ecp5", "ecppack"]
_MOST_REROUTED_MHZ = 60
"""Routing late wires again gains a crowded device about 1%. Past this, it would try for hours."""


@dataclass(frozen=True, kw_only=True)
class BoardReport:
    """Of the whole board design: engine, memory and bridge."""

    ecp5: Ecp5Resources
    fmax_mhz: float
    critical_path: tuple[str, str]


def build_bitstream(
    path: str | os.PathLike[str],
    config: Config,
    *,
    memory_bytes: int | None = None,
    mhz: int,
    device: str = LARGEST,
    seed: int = 1,
    keep: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
) -> BoardReport:
    """For a ULX3S: the SoC with SDRAM, or with `memory_bytes`, the design with block RAM.

    A design that does not fit, or that misses `mhz`, gets no bitstream.
    """
    check_seed(seed)
    device = device_named(device)
    _require_fit(Ecp5Resources.floor(config, memory_bytes or 0), device, "at least ")
    with toolchain(TOOLS, None if keep is None else Path(keep), progress) as tools:
        files = _files(config, memory_bytes, mhz, device)
        return implement(tools, files, path, mhz=mhz, seed=seed, device=device)


def _files(
    config: Config, memory_bytes: int | None, mhz: int, device: str
) -> dict[str, str | bytes]:
    try:
        if memory_bytes is None:
            from ane_fpga.soc.ulx3s import soc_files

            return soc_files(config, mhz, device)
        from ane_fpga.board.gateware.ulx3s import build_files
    except ModuleNotFoundError as error:
        extra = "litex" if memory_bytes is None else "board"
        raise missing_extra("Building a bitstream", extra, error) from None
    return build_files(config, memory_bytes, mhz, device)


def implement(
    tools: Toolchain,
    files: dict[str, str | bytes],
    path: str | os.PathLike[str],
    *,
    mhz: int,
    seed: int,
    device: str = LARGEST,
) -> BoardReport:
    """Run the tools on a platform's files. Its own script would neither check fit nor report."""
    for name, content in files.items():
        write_atomically(tools.folder / name, content)
    tools.run("yosys", "-q", "-l", "ecp5.log", "top.ys")
    resources = Ecp5Resources.from_cells(flow.counted_cells(tools, "top", "top"))
    _require_fit(resources, device)
    options = ["--lpf", "top.lpf", "--textcfg", "top.config"]
    if resources.crowded and mhz <= _MOST_REROUTED_MHZ:
        options.append("--tmg-ripup")
    routed = flow.route(
        tools, *options, mhz=mhz, seed=seed, crowded=resources.crowded, device=device
    )
    if routed.fmax_mhz < mhz:
        raise MismatchError(
            f"the design routed at {routed.fmax_mhz} MHz, short of its {mhz} MHz clock, so no "
            "bitstream was written: use a lower --mhz, or another --seed"
        )
    tools.run("ecppack", "--compress", "--input", "top.config", "--bit", "top.bit")
    write_atomically(path, (tools.folder / "top.bit").read_bytes())
    return BoardReport(
        ecp5=replace(resources, lut4=routed.lut4),
        fmax_mhz=routed.fmax_mhz,
        critical_path=routed.critical_path,
    )


def _require_fit(resources: Ecp5Resources, device: str, qualifier: str = "") -> None:
    if resources.excess(device):
        raise InputError(
            f"the design does not fit the ULX3S {device}: it needs {qualifier}"
            f"{resources.describe_excess(device)}.\nUse fewer cores or lanes, or less --memory"
        )
