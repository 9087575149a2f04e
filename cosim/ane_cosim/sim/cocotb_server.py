"""The cocotb test that runs inside Verilator or Icarus, and serves jobs."""

from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import cocotb
from cocotb.clock import Clock
from cocotb.simtime import get_sim_time
from cocotb.triggers import First, RisingEdge, Timer

from ane_cosim.sim import channel
from ane_cosim.sim.pins import CLOCK_NS
from ane_golden import MismatchError

# The names that storage.v opens.
_LOAD_FILE = Path("load.bin")
_DUMP_FILE = Path("dump.bin")


class CocotbPins:
    """`Pins` on a cocotb handle. `dut` is there for bus models that are written for cocotb."""

    def __init__(self, dut: Any, parent: Connection) -> None:
        self.dut = dut
        self._parent = parent
        self._edge = RisingEdge(dut.clk)

    @property
    def cycle(self) -> int:
        return int(get_sim_time("ns")) // CLOCK_NS

    def set(self, **values: int) -> None:
        for name, value in values.items():
            self.dut[name].value = value

    async def tick(self, *names: str) -> tuple[int, ...]:
        await self._edge
        return tuple(map(self._sample, names))

    def _sample(self, name: str) -> int:
        value = self.dut[name].value
        try:
            return int(value)
        except ValueError:
            raise MismatchError(f"{name} is {value} in cycle {self.cycle}") from None

    async def run(self, cycles: int, until: str | None = None) -> None:
        # The timer stops short of the last edge, so that it never races with the clock.
        timer = Timer(cycles * CLOCK_NS - 1, "ns")
        if until is None:
            await timer
        elif self.dut[until].value != 1:
            await First(timer, RisingEdge(self.dut[until]))
        await self._edge

    async def load(self, image: bytes, word_bytes: int) -> None:
        # $fread fills a word from its top byte, so the file is the whole image backwards.
        _LOAD_FILE.write_bytes(image[::-1])
        self.set(storage_words=len(image) // word_bytes)
        await self._pulse("storage_load")

    async def dump(self) -> bytes:
        await self._pulse("storage_dump")
        return _DUMP_FILE.read_bytes()

    async def _pulse(self, name: str) -> None:
        for level in (1, 0):
            self.set(**{name: level})
            await self._edge

    def report(self, cycles: int) -> None:
        self._parent.send((channel.MessageKind.PROGRESS, cycles))


@cocotb.test()
async def serve_jobs(dut: Any) -> None:
    parent = channel.connect()
    pins = CocotbPins(dut, parent)
    pins.set(**dict.fromkeys(parent.recv(), 0))
    pins.set(rst=1)
    Clock(dut.clk, CLOCK_NS, "ns", impl="gpi").start(start_high=False)
    await pins.tick()
    await channel.serve(parent, pins)
