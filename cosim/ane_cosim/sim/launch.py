"""The command and the environment that start cocotb on a design's Verilog."""

import os
import sys
from pathlib import Path

from cocotb_tools.config import pygpi_entry_point
from find_libpython import find_libpython

from ane_cosim.progress import Progress
from ane_cosim.sim import icarus, verilator
from ane_cosim.sim.design import Design
from ane_cosim.sim.tools import Simulator, SimulatorName
from ane_golden import ToolError
from ane_golden.tools import tool_environment


def verilog_command(
    design: Design, simulator: Simulator, modules: dict[str, str], trace: bool, progress: Progress
) -> list[str]:
    """Builds `modules` first, if the cache does not have them."""

    def on_build() -> None:
        progress.stage(f"Building with {simulator.name}; the result is cached")

    if simulator.name is SimulatorName.VERILATOR:
        return verilator.command(simulator, design, modules, trace=trace, on_build=on_build)
    return icarus.command(simulator, modules, trace=trace, on_build=on_build)


def python_environment() -> dict[str, str]:
    """It imports what we can. A user's cocotb settings would select or skip our tests."""
    ours = {
        k: v for k, v in tool_environment().items() if not k.startswith(("COCOTB_", "GPI_USERS"))
    }
    return ours | {"PYTHONPATH": os.pathsep.join(str(Path(p).resolve()) for p in sys.path)}


def cocotb_environment(top: str, simulator: Simulator, test_modules: str) -> dict[str, str]:
    return python_environment() | {
        "GPI_USERS": f"{libpython()};{pygpi_entry_point()}",
        "PYGPI_PYTHON_BIN": sys.executable,
        "TOPLEVEL_LANG": "verilog",
        "COCOTB_TOPLEVEL": top,
        "COCOTB_TEST_MODULES": test_modules,
        "COCOTB_LOG_LEVEL": "WARNING",
        "COCOTB_REWRITE_ASSERTION_FILES": "",
        "COCOTB_TRUST_INERTIAL_WRITES": str(int(simulator.name is SimulatorName.VERILATOR)),
    }


def libpython() -> str:
    """Python's shared library, which cocotb loads into the simulator."""
    found: str | None = os.environ.get("LIBPYTHON_LOC") or find_libpython()
    if found is None:
        raise ToolError(
            "cocotb needs Python's shared library, which was not found: install it (libpython3 on "
            "Debian), or use --sim amaranth"
        )
    return found
