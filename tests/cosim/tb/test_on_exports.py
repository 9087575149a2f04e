"""The library on exported Verilog, under cocotb's own runner."""

import subprocess
import sys
from pathlib import Path

import pytest
from cocotb_tools.runner import get_results, get_runner

from ane_fpga import export
from ane_golden.tools import tool_environment
from ane_hdl import PRESETS


@pytest.mark.parametrize(
    ("unit", "preset", "module"),
    [
        ("activation", "small", "ane_cosim.testbenches.activation"),  # the regression's is 1 wide
        ("lane", "tiny", "lane_misuse"),
        ("engine", "tiny", "engine_misuse"),
    ],
)
def test_passes(unit, preset, module, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    monkeypatch.setenv("PATH", tool_environment()["PATH"])
    export(tmp_path / "rtl", PRESETS[preset], unit, prefix="my_")
    runner, top = get_runner("icarus"), f"my_{unit}"
    sources = list(tmp_path.glob("rtl/*.v"))
    runner.build(sources=sources, hdl_toplevel=top, timescale=("1ns", "1ps"), build_dir=tmp_path)
    tests, failures = get_results(runner.test(hdl_toplevel=top, test_module=module))
    assert tests and not failures


@pytest.mark.parametrize("unit", ["lane", "engine"])
def test_example(unit, tmp_path, request):
    done = subprocess.run(
        [sys.executable, request.config.rootpath / "examples/cocotb/run.py", unit],
        cwd=tmp_path,
        env=tool_environment(),
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0 and " FAIL=0 " in done.stdout, done.stdout + done.stderr
