"""Times simulations by the processor time that they take, which other work disturbs least."""

import os
import resource
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from tempfile import TemporaryDirectory

from ane_cosim.driver import Driver
from ane_cosim.host import HostJob, PinBus, Record, read_back, start_system, submit_and_wait
from ane_cosim.sim.pins import Pins

_MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


async def run_timed(pins: Pins, job: HostJob, bus_bytes: int) -> Record:
    """As `run_on_system`, but the record's seconds are the simulator's processor time."""
    await start_system(pins, job, bus_bytes)
    driver, start = Driver(PinBus(pins, job.cycle_limit)), time.process_time()
    await submit_and_wait(driver, job)
    seconds = time.process_time() - start
    return replace(await read_back(pins, driver, await pins.dump(), 0), seconds=seconds)


async def time_cycles(pins: Pins, cycles: int) -> float:
    start = time.process_time()
    await pins.run(cycles)
    return time.process_time() - start


async def peak_bytes(pins: Pins) -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _MAXRSS_BYTES


@dataclass
class Duration:
    wall: float = 0.0
    processor: float = 0.0
    """Of this process, and of the children that ended meanwhile."""


@contextmanager
def stopwatch() -> Iterator[Duration]:
    duration, start = Duration(), os.times()
    yield duration
    end = os.times()
    duration.wall, duration.processor = end.elapsed - start.elapsed, sum(end[:4]) - sum(start[:4])


@contextmanager
def empty_cache() -> Iterator[None]:
    """Every build inside is a cold one."""
    previous = os.environ.get("ANESIM_CACHE")
    with TemporaryDirectory(prefix="anesim-cold-") as folder:
        os.environ["ANESIM_CACHE"] = folder
        try:
            yield
        finally:
            del os.environ["ANESIM_CACHE"]
            os.environ.update({} if previous is None else {"ANESIM_CACHE": previous})
