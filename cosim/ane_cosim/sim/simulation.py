"""A running simulator, in a process of its own, that takes one job after another."""

import os
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from multiprocessing import Pipe
from pathlib import Path
from typing import Any, Self, TypeVar

from cocotb_tools.config import pygpi_entry_point
from find_libpython import find_libpython

from ane_cosim.errors import LimitReached
from ane_cosim.harness import STORAGE_WORDS
from ane_cosim.progress import Progress
from ane_cosim.sim import channel, dump, icarus, verilator
from ane_cosim.sim.design import Design, top_ports
from ane_cosim.sim.pins import reset
from ane_cosim.sim.process import Child
from ane_cosim.sim.tools import Simulator, SimulatorName
from ane_cosim.tracing.recorder import Recorder
from ane_golden import InputError, ToolError
from ane_golden.tools import tool_environment

T = TypeVar("T")

_START_SECONDS = 1800
_CLOSE_SECONDS = 20


class Simulation:
    """Builds `design` if need be, starts it and resets it. `close` writes the trace to `waves`."""

    def __init__(
        self,
        design: Design,
        simulator: Simulator,
        *,
        waves: Recorder | Path | None = None,
        progress: Progress | None = None,
    ) -> None:
        self.simulator = simulator
        self.storage_words = STORAGE_WORDS[simulator.name]
        self._waves = waves
        self.recorder = waves if isinstance(waves, Recorder) else None
        self._progress = progress or Progress()
        command, variables, greeting = self._prepare(design)
        self._progress.stage(f"Starting {simulator.name}")
        self._scratch = tempfile.TemporaryDirectory(prefix="anesim-run-")
        self._folder = Path(self._scratch.name)
        self._channel, far_end = Pipe()
        with far_end:
            variables[channel.DESCRIPTOR_VARIABLE] = str(far_end.fileno())
            variables["PYTHONPATH"] = os.pathsep.join(str(Path(p).resolve()) for p in sys.path)
            self._child = Child(
                command,
                self._folder,
                environment=_without_cocotb_settings(tool_environment()) | variables,
                pass_fds=[far_end.fileno()],
            )
        try:
            self._channel.send(greeting)
            self.call(reset, seconds=_START_SECONDS)
        except BaseException:
            self.close(keep_waves=False)
            raise

    def _prepare(self, design: Design) -> tuple[list[str], dict[str, str], object]:
        """The command, its environment variables, and the first message that it expects."""
        trace, recorder, name = isinstance(self._waves, Path), self.recorder, self.simulator.name
        if name is SimulatorName.AMARANTH:
            if design.edits or design.own_verilog:
                raise InputError("edits to the Verilog need Verilator or Icarus")
            greeting = design, trace, recorder
            return [sys.executable, "-m", "ane_cosim.sim.amaranth_server"], {}, greeting

        def on_build() -> None:
            self._progress.stage(f"Building with {name}; the result is cached")

        self._progress.stage("Generating Verilog")
        modules = recorder.instrument(design.verilog()) if recorder else design.verilog()
        top = next(iter(modules))
        if name is SimulatorName.VERILATOR:
            command = verilator.command(
                self.simulator, design, modules, trace=trace, on_build=on_build
            )
        else:
            command = icarus.command(self.simulator, modules, trace=trace, on_build=on_build)
        command += recorder.plusargs() if recorder else []
        inputs = [port for port, is_input in top_ports(modules).items() if is_input]
        return command, _cocotb_variables(top, name), inputs

    def call(self, job: Callable[..., Awaitable[T]], *arguments: object, seconds: float) -> T:
        """The result of `await job(pins, *arguments)`, run inside the simulator.

        `job` must be importable there. If it takes over `seconds`, the simulator is ended.
        """
        deadline = time.monotonic() + seconds
        try:
            self._channel.send((job, arguments))
            kind, value = self._await_reply(deadline, seconds)
        except (EOFError, ConnectionError):
            self._child.finish(_CLOSE_SECONDS)
            raise self._child.failure(f"{self.simulator.name} stopped") from None
        except BaseException:
            self._child.stop()
            raise
        if kind is channel.MessageKind.RAISED:
            raise value
        result: T = value
        return result

    def _await_reply(self, deadline: float, seconds: float) -> tuple[channel.MessageKind, Any]:
        while (left := deadline - time.monotonic()) > 0:
            if self._channel.poll(min(left, 1.0)):
                kind, value = self._channel.recv()
                if kind is not channel.MessageKind.PROGRESS:
                    return kind, value
                self._progress.cycles(value)
            trace = self._folder / dump.TRACE_FILE
            if trace.exists() and trace.stat().st_size > dump.MAX_TRACE_BYTES:
                limit = dump.MAX_TRACE_BYTES >> 30
                raise LimitReached(f"the waveform passed its limit of {limit} GiB: trace less work")
        raise LimitReached(f"the simulation did not finish within its limit of {seconds:g} s")

    def close(self, *, keep_waves: bool = True) -> None:
        if self._channel.closed:
            return
        self._channel.close()
        try:
            killed = self._child.finish(_CLOSE_SECONDS) != 0
            if keep_waves and isinstance(self._waves, Path):
                dump.save(self._folder, self._waves)
            elif keep_waves and self.recorder:
                self.recorder.save(self._folder, self.simulator.name, killed=killed)
        finally:
            self._scratch.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close(keep_waves=kind is None or issubclass(kind, Exception))


def _without_cocotb_settings(environment: dict[str, str]) -> dict[str, str]:
    """A user's settings for their own benches would select or skip our server."""
    return {k: v for k, v in environment.items() if not k.startswith(("COCOTB_", "GPI_USERS"))}


def libpython() -> str:
    """Python's shared library, which cocotb loads into the simulator."""
    found: str | None = os.environ.get("LIBPYTHON_LOC") or find_libpython()
    if found is None:
        raise ToolError(
            "cocotb needs Python's shared library, which was not found: install it (libpython3 on "
            "Debian), or use --sim amaranth"
        )
    return found


def _cocotb_variables(top: str, name: SimulatorName) -> dict[str, str]:
    return {
        "GPI_USERS": f"{libpython()};{pygpi_entry_point()}",
        "PYGPI_PYTHON_BIN": sys.executable,
        "TOPLEVEL_LANG": "verilog",
        "COCOTB_TOPLEVEL": top,
        "COCOTB_TEST_MODULES": "ane_cosim.sim.cocotb_server",
        "COCOTB_LOG_LEVEL": "WARNING",
        "COCOTB_REWRITE_ASSERTION_FILES": "",
        "COCOTB_TRUST_INERTIAL_WRITES": str(int(name is SimulatorName.VERILATOR)),
    }
