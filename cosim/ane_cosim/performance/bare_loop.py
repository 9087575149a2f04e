"""Runs a program on the Verilated engine with neither cocotb nor Python in the process."""

import asyncio
from pathlib import Path
from tempfile import TemporaryDirectory

from ane_cosim.driver import Driver, Request
from ane_cosim.host import DramTiming
from ane_cosim.session import request_for
from ane_cosim.sim.process import run_tool
from ane_golden import Image

BARE_MAIN = Path(__file__).with_suffix(".cpp")


class _Recorder:
    """A bus that notes the driver's writes, for the C++ loop to repeat."""

    def __init__(self) -> None:
        self.writes: list[tuple[int, int]] = []

    async def read(self, address: int) -> int:
        return dict(self.writes).get(address, 0)

    async def write(self, address: int, value: int) -> None:
        self.writes.append((address, value))

    async def pause(self) -> None:
        raise RuntimeError("nothing runs behind a recording")

    async def submit(self, request: Request) -> None:
        driver = Driver(self)
        await driver.enable()
        await driver.enqueue(request)
        await driver.push(request)


def bare_rate(executable: str, image: Image, *, bus_bytes: int, cycle_limit: int) -> float:
    """Cycles a second. `executable` must have been built with BARE_MAIN."""
    recorder, contents = _Recorder(), image.memory.data.tobytes()
    asyncio.run(recorder.submit(request_for(image)))
    words = len(contents) // bus_bytes
    lines = [(image.memory.base, DramTiming().latency, bus_bytes, words, cycle_limit)]
    with TemporaryDirectory(prefix="anesim-bare-") as name:
        folder = Path(name)
        (folder / "load.bin").write_bytes(contents[::-1])
        text = "\n".join(" ".join(map(str, line)) for line in [*lines, *recorder.writes])
        (folder / "job.txt").write_text(text)
        run_tool([executable, "--bare"], folder)
        cycles, seconds = (folder / "output.log").read_text().split()[-2:]
    return int(cycles) / float(seconds)
