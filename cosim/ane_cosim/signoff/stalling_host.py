"""The host's side of a run on the stalling bus. It runs inside the simulator."""

import random
from dataclasses import dataclass
from enum import StrEnum, auto

from ane_cosim.driver import Driver
from ane_cosim.host import HostJob, PinBus, Record, run_on_system, start_system
from ane_cosim.session import engine_design
from ane_cosim.signoff.stalling_bus import CHANNELS
from ane_cosim.sim.design import Design
from ane_cosim.sim.pins import Pins, reset
from ane_golden import MismatchError
from ane_hdl.config import Config

# The chances that a channel opens and shuts: never stalled, jittery, mostly shut, long outages.
_MOODS = ((64, 0), (64, 0), (32, 32), (16, 48), (2, 2))


class Upset(StrEnum):
    RESET = auto()
    READ_ERROR = auto()
    WRITE_ERROR = auto()


@dataclass(frozen=True)
class Aftermath:
    """Memory after an upset, and the engine's own account unless it was reset."""

    image: bytes
    record: Record | None


def stalling_design(config: Config) -> Design:
    return engine_design(config, "ane_cosim.signoff.stalling_bus:StallingSystem")


async def _set_stalls(pins: Pins, job: HostJob, *, bad_read: int = 0, bad_write: int = 0) -> None:
    # Seeded by the job, so that a case stalls in the same way when it is run alone.
    source = random.Random(job.image)
    for channel in CHANNELS:
        opens, shuts = source.choice(_MOODS)
        pins.set(**{f"bus_{channel}_opens": opens, f"bus_{channel}_shuts": shuts})
    pins.set(bus_bad_read=bad_read, bus_bad_write=bad_write)
    if job.reset:
        await reset(pins)
    pins.set(bus_seed=source.getrandbits(32), bus_load=1)
    await pins.tick()
    pins.set(bus_load=0)


async def _require_rules_kept(pins: Pins) -> None:
    if await pins.tick("bus_violation") != (0,):
        raise MismatchError("the engine changed an AXI request before it was taken")


async def run_with_stalls(pins: Pins, job: HostJob, bus_bytes: int) -> Record:
    await _set_stalls(pins, job)
    record = await run_on_system(pins, job, bus_bytes)
    await _require_rules_kept(pins)
    return record


async def count_transfers(pins: Pins) -> tuple[int, ...]:
    """The read beats and the write responses of the last job."""
    return await pins.tick("bus_reads", "bus_writes")


async def run_upset(pins: Pins, job: HostJob, bus_bytes: int, upset: Upset, when: int) -> Aftermath:
    """Reset `when` cycles after the doorbell, or fail that read beat or write response."""
    await _set_stalls(
        pins,
        job,
        bad_read=when * (upset is Upset.READ_ERROR),
        bad_write=when * (upset is Upset.WRITE_ERROR),
    )
    if upset is not Upset.RESET:
        record = await run_on_system(pins, job, bus_bytes)
        await _require_rules_kept(pins)
        return Aftermath(record.image, record)

    await start_system(pins, job, bus_bytes)
    driver = Driver(PinBus(pins, job.cycle_limit))
    await driver.enable()
    await driver.enqueue(job.requests[0])
    await driver.push(job.requests[0])
    await pins.run(when)
    pins.set(rst=1)
    await pins.tick()
    pins.set(rst=0)
    image = await pins.dump()
    await pins.run(200)
    quiet = await pins.tick("irq", "dram_idle", "bus_reads", "bus_writes") == (0, 1, 0, 0)
    if not quiet or await pins.dump() != image or await driver.collect() != ([], []):
        raise MismatchError("the engine carried on after a reset")
    await driver.enable()
    return Aftermath(image, None)
