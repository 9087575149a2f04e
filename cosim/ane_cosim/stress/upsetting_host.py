"""The host's side of a run that is upset. It runs inside the simulator."""

from dataclasses import dataclass, replace
from enum import StrEnum, auto

from ane_cosim.driver import Driver
from ane_cosim.host import HostJob, PinBus, Record, run_on_system, start_system
from ane_cosim.sim.pins import Pins
from ane_golden import MismatchError


class Upset(StrEnum):
    RESET = auto()
    READ_ERROR = auto()
    WRITE_ERROR = auto()


@dataclass(frozen=True)
class Aftermath:
    """Memory after an upset, and the engine's own account unless it was reset."""

    image: bytes
    record: Record | None


async def count_transfers(pins: Pins) -> tuple[int, ...]:
    """The read beats and the write responses of the last job."""
    return await pins.tick("bus_reads", "bus_writes")


async def run_upset(pins: Pins, job: HostJob, bus_bytes: int, upset: Upset, when: int) -> Aftermath:
    """Reset `when` cycles after the doorbell, or fail that read beat or write response."""
    if upset is not Upset.RESET:
        reading = upset is Upset.READ_ERROR
        failing = replace(job, bad_read=when) if reading else replace(job, bad_write=when)
        record = await run_on_system(pins, failing, bus_bytes)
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
