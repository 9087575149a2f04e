"""Exports a unit's Verilog, and runs test_UNIT.py on it with cocotb's runner."""

import argparse
from pathlib import Path

from cocotb_tools.runner import get_results, get_runner

from ane_fpga import export
from ane_hdl import PRESETS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("unit", choices=["lane", "engine"])
parser.add_argument("--sim", choices=["icarus", "verilator"], default="icarus")
options = parser.parse_args()

folder = Path("build", options.unit)
sources = [path for path in export(folder, PRESETS["tiny"], options.unit) if path.parent == folder]
runner = get_runner(options.sim)
runner.build(
    sources=[path for path in sources if path.suffix == ".v"],
    hdl_toplevel=f"ane_{options.unit}",
    timescale=("1ns", "1ps"),
    build_dir=Path("build", f"{options.unit}-{options.sim}"),
)
results = runner.test(hdl_toplevel=f"ane_{options.unit}", test_module=f"test_{options.unit}")
_, failures = get_results(results)
raise SystemExit(failures > 0)
