"""Traces an engine from inside a cocotb test, through the simulator's handles.

It needs no change to the Verilog, and so sees the user's own modules and bus timing.
"""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, reduce
from itertools import count
from pathlib import Path
from typing import Any

import cocotb
from cocotb.triggers import FallingEdge, ReadOnly

from ane_cosim.driver import Hardware, Request
from ane_cosim.tracing import probes
from ane_cosim.tracing.datapath_probes import READOUT
from ane_cosim.tracing.plan import BODY_FILE
from ane_cosim.tracing.recorder import Recorder, as_request
from ane_cosim.tracing.sampler import Sampler
from ane_golden import InputError, Memory
from ane_golden.fp16 import Array


class EngineTracer:
    """Samples the probes of `dut`, an `ane_engine`, until `close`. Make it while that is idle.

    `l2` is what L2 holds by then, if a program will read it before writing it.
    """

    def __init__(
        self, dut: Any, waves: str | os.PathLike[str], hardware: Hardware, l2: Array | None = None
    ) -> None:
        request = as_request(waves)
        if request.scope == "rtl":
            raise InputError("in a cocotb test, the simulator's own dump comes from WAVES=1")
        self._dut, self._find = dut, cache(self._handle)
        if self._find(probes.RUNNING.sources[0]) is None:
            raise InputError(
                f"cannot see inside {dut._path}: trace the instance of {probes.ENGINE_MODULE}, "
                "and give Verilator --public-flat-rw"
            )
        drain = next(n for n in count(1) if self._find(READOUT.format(n)) is None)
        config = replace(hardware.config, max_drain=drain)
        self._recorder = Recorder(request, config, l2)
        self._recorder.keep_only(lambda source: self._find(source) is not None)
        self._folder = tempfile.TemporaryDirectory(prefix="anesim-trace-")
        self._file = Path(self._folder.name, BODY_FILE).open("w")  # noqa: SIM115
        self._task = cocotb.start_soon(self._sample())

    def _handle(self, path: str) -> Any:
        return reduce(lambda scope, name: getattr(scope, name, None), path.split("."), self._dut)

    def _read(self, source: str) -> int | None:
        bits = str(self._find(source).value)
        return None if bits.strip("01") else int(bits, 2)

    async def _sample(self) -> None:
        sampler = Sampler(self._recorder.probes, self._recorder.plan, self._file)
        for cycle in count(1):
            await FallingEdge(self._dut.clk)
            await ReadOnly()
            sampler.sample(cycle, cache(self._read))

    def note(self, memory: Memory, requests: Sequence[Request], *, reset: bool) -> None:
        """Call it before each job, with its requests in the order in which they will run."""
        self._recorder.note(memory, requests, reset=reset)

    def save(self) -> Path:
        """Writes the trace so far, with its stimulus and GTKWave files."""
        self._file.flush()
        simulator = (cocotb.SIM_NAME or "cocotb").split()[0].lower()
        self._recorder.save(Path(self._folder.name), simulator, killed=False)
        return self._recorder.path

    def close(self) -> Path:
        """Stops sampling, and saves."""
        self._task.cancel()
        try:
            return self.save()
        finally:
            self._file.close()
            self._folder.cleanup()
