"""The flow that Amaranth and cocotb give untuned: Yosys's Verilog, all public, a Python clock."""

import os
import pickle
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cocotb
from cocotb.clock import Clock

from ane_cosim.host import HostJob, Record
from ane_cosim.performance.timing import Duration, run_timed, stopwatch
from ane_cosim.sim.cocotb_server import CocotbPins
from ane_cosim.sim.design import STORAGE_VERILOG
from ane_cosim.sim.pins import CLOCK_NS
from ane_cosim.sim.process import run_tool
from ane_hdl.config import Config
from ane_hdl.lib.block import Block

_JOB, _BUILD, _RECORD = Path("job.pickle"), Path("build.pickle"), Path("record.pickle")
# The one favour to the stock flow: at the default length, single functions take GCC ten minutes.
_SHORT_FUNCTIONS = ("--output-split-cfuncs", "500")


def run_stock(config: Config, job: HostJob) -> tuple[Duration, Record]:
    """The time to emit and build, and the run."""
    with TemporaryDirectory(prefix="anesim-stock-") as name:
        folder = Path(name)
        (folder / _JOB).write_bytes(pickle.dumps((config, job)))
        # cocotb's runner has no time limit of its own, so it gets a process that has one.
        run_tool([sys.executable, "-c", f"import {__name__} as flow; flow.main()"], folder)
        build, record = (pickle.loads((folder / file).read_bytes()) for file in (_BUILD, _RECORD))
    return build, record


class _PlainPlatform:
    """Elaborates every block in place, as Amaranth would; only the storage is an instance."""

    def instantiate(self, block: Block) -> Any:
        return block.elaborate(None) if block.clear is not None else None


def main() -> None:
    from amaranth.back import verilog
    from cocotb_tools.runner import get_runner

    from ane_cosim.harness.system import System

    os.environ.pop("PYTEST_CURRENT_TEST", None)
    os.environ["MAKEFLAGS"] = f"-j{os.cpu_count() or 1}"
    config, _ = pickle.loads(_JOB.read_bytes())
    runner = get_runner("verilator")
    with stopwatch() as build:
        Path("top.v").write_text(verilog.convert(System(config), platform=_PlainPlatform()))
        runner.build(
            sources=["top.v", STORAGE_VERILOG],
            hdl_toplevel="top",
            build_args=["-Wno-fatal", "-Wno-lint", *_SHORT_FUNCTIONS],
            timescale=("1ns", "1ns"),
        )
    _BUILD.write_bytes(pickle.dumps(build))
    runner.test(hdl_toplevel="top", test_module=__name__, test_dir=Path.cwd())


class _QuietPins(CocotbPins):
    def report(self, cycles: int) -> None:
        """Nobody is listening."""


@cocotb.test()
async def run_job(dut: Any) -> None:
    config, job = pickle.loads(_JOB.read_bytes())
    Clock(dut.clk, CLOCK_NS, "ns", impl="py").start(start_high=False)
    pins = _QuietPins(dut, None)  # type: ignore[arg-type]
    _RECORD.write_bytes(pickle.dumps(await run_timed(pins, job, config.bus_bytes)))
