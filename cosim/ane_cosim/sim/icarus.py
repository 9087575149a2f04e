"""Builds a design with Icarus Verilog."""

import shutil
from collections.abc import Callable
from pathlib import Path

from cocotb_tools import config as cocotb_config

from ane_cosim.sim import cache, dump
from ane_cosim.sim.process import build_folder, run_tool
from ane_cosim.sim.tools import Simulator

_COMPILED = "simulator.vvp"


def command(
    simulator: Simulator, modules: dict[str, str], *, trace: bool, on_build: Callable[[], None]
) -> list[str]:
    """The command that runs `modules`, built first if the cache does not have them."""
    top = next(iter(modules))
    tracers = dump.icarus_modules(top) if trace else {}
    text = "\n".join(["`timescale 1ns/1ns", *modules.values(), *tracers.values()])
    # Under SystemVerilog's rules, the outputs of Amaranth's `always @*` blocks start as X.
    flags = ["-g2005", "-o", _COMPILED, *(f"-s{name}" for name in (top, *tracers))]

    def build(entry: Path) -> None:
        on_build()
        with build_folder() as name:
            Path(name, "design.v").write_text(text)
            run_tool([simulator.path, *flags, "design.v"], Path(name))
            shutil.move(Path(name, _COMPILED), entry)

    entry = cache.ensure(cache.entry_path("icarus", simulator, text, flags), build)
    library = cocotb_config.lib_entry("vpi", "icarus")
    return ["vvp", "-n", "-m", library, str(entry / _COMPILED)]
