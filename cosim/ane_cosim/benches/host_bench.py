"""The host's registers, in the ways that the driver's usual sequence leaves untried."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

import numpy as np
import pytest

from ane_cosim.benches.engine import EngineBench, random_inputs
from ane_cosim.benches.plugin import CASE_SECONDS, require
from ane_cosim.driver import Driver, Request
from ane_cosim.host import DramTiming, HostJob, PinBus, start_system
from ane_cosim.session import request_for
from ane_cosim.sim.pins import Pins
from ane_golden import Fault, place
from ane_golden.regmap import host
from ane_golden.regmap.schema import Register

_CYCLE_LIMIT = 50_000
_ONES = 0xFFFF_FFFF
_PLAIN = (host.ADDR, host.INFO, host.TQ_EN, host.IRQ_EN1, host.IRQ_EN2, host.LOG_INDEX)


class _Host:
    """A driver on a freshly reset engine, and requests of each outcome."""

    def __init__(self, pins: Pins, job: HostJob) -> None:
        self.pins, self.bus = pins, PinBus(pins, job.cycle_limit)
        self.driver = Driver(self.bus)
        [self.working] = job.requests
        self.empty = replace(self.working, tasks=0)
        self.faulting = replace(self.working, address=self.working.address + 1)
        self.compared = 0

    def expect(self, what: str, found: object, wanted: object) -> None:
        self.compared += 1
        require(found == wanted, f"{what}: {found}, expected {wanted}")

    async def read(self, register: Register) -> dict[str, int]:
        return register.unpack(await self.bus.read(register.address))

    async def write(self, register: Register, **fields: int) -> None:
        await self.bus.write(register.address, register.pack(**fields))

    async def finish(self, request: Request) -> None:
        await self.driver.push(request)
        await self.driver.wait()

    async def expect_irq(self, what: str, wanted: bool) -> None:
        self.expect(f"irq {what}", await self.pins.tick("irq"), (int(wanted),))


async def _read_back(h: _Host) -> None:
    """Each register holds its own fields, and an unlisted address holds nothing."""
    masks = {r.address: sum(field.mask for field in r.fields) for r in _PLAIN}
    for queue in (0, 3, host.QUEUES - 1):
        masks[host.queue_address(queue, host.QUEUE_ADDR)] = _ONES
        masks[host.queue_address(queue, host.QUEUE_BAR, queue)] = _ONES
    past_queues = host.QUEUE_BASE + host.QUEUES * host.QUEUE_STRIDE
    masks |= dict.fromkeys((0, host.QUEUE_BASE - 4, past_queues, past_queues + 4096), 0)
    masks[host.ADDR.address ^ 1 << host.ADDRESS_BITS - 2] = 0
    for flip in (0, _ONES):
        values = {at: (0x9E37_79B9 * (at + 1) & _ONES) ^ flip for at in masks}
        for address, value in values.items():
            await h.bus.write(address, value)
        for address, value in values.items():
            h.expect(f"register {address:#x}", await h.bus.read(address), value & masks[address])


async def _interrupt_enables(h: _Host) -> None:
    for request, own, other in (
        (h.empty, "on_done", "on_fault"),
        (h.faulting, "on_fault", "on_done"),
    ):
        await h.driver.enqueue(request)
        for enable in (other, own):
            await h.write(host.IRQ_EN2, **{enable: 1})
            await h.finish(request)
            await h.expect_irq(f"with only {enable}", enable == own)
        await h.write(host.IRQ_EN1, enable=0)
        await h.expect_irq("while disabled", False)
        await h.write(host.IRQ_EN1, enable=1)
        await h.write(host.IRQ_ACK, acknowledge=1)
        await h.expect_irq("acknowledged with events waiting", True)
        for _ in range(2):
            await h.read(host.EVENT_POP)
        await h.write(host.IRQ_ACK, acknowledge=0)
        await h.bus.write(host.LOG_INDEX.address, _ONES)
        await h.expect_irq("before it is acknowledged", True)
        await h.write(host.IRQ_ACK, acknowledge=1)
        await h.expect_irq("once acknowledged", False)


async def _event_overflow(h: _Host) -> None:
    """A full line forgets its oldest event, and an empty one cannot be popped."""
    await h.read(host.EVENT_POP)
    h.expect("an empty line's count", await h.bus.read(host.EVENT_COUNT.address), 0)
    await h.driver.enqueue(h.empty)
    extra, identity = 2, host.queue_address(h.empty.queue, host.QUEUE_NID)
    for network in range(host.EVENT_DEPTH + extra):
        await h.bus.write(identity, host.QUEUE_NID.pack(valid=1, network_id=network))
        await h.finish(h.empty)
    events, _ = await h.driver.collect()
    kept = [event.network_id for event in events]
    h.expect("the events' networks", kept, list(range(extra, extra + host.EVENT_DEPTH)))
    for register in host.EVENT_REGISTERS:
        h.expect(f"an empty line's {register.name}", await h.bus.read(register.address), 0)


async def _status_and_errors(h: _Host) -> None:
    await h.driver.set_running(False)
    for queue, request in ((1, h.faulting), (6, h.working)):
        await h.driver.enqueue(replace(request, queue=queue))
        await h.driver.push(replace(request, queue=queue))
    await h.pins.run(100)
    h.expect("STATUS", await h.read(host.STATUS), {"idle": 0, "busy_queues": 0b0100_0010})
    await h.driver.set_running(True)
    await h.driver.wait()
    events, _ = await h.driver.collect()
    h.expect("the events' places in the log", [e.log_end for e in events], [0, h.working.tasks])
    h.expect("ERROR_CAUSE", await h.read(host.ERROR_CAUSE), {"fault": Fault.MISALIGNED, "queue": 1})

    # No header is read before this fault, so the id is that of the last task that ran.
    for register in (host.ERROR_TASK, host.ERROR_ADDRESS, host.ERROR_CAUSE):
        await h.driver.enqueue(h.faulting)
        await h.finish(h.faulting)
        last = {"index": 0, "task_id": h.working.tasks - 1}
        h.expect("ERROR_TASK", await h.read(host.ERROR_TASK), last)
        await h.write(register)
        for cleared in (host.ERROR_TASK, host.ERROR_ADDRESS, host.ERROR_CAUSE):
            h.expect(f"{cleared.name} once cleared", await h.bus.read(cleared.address), 0)


async def _reads_and_writes_take_turns(h: _Host) -> None:
    h.pins.set(s_axil_araddr=0, s_axil_awaddr=0, s_axil_rready=1, s_axil_bready=1)
    h.pins.set(s_axil_awvalid=1)
    for _ in range(8):
        h.expect("an answer to half a write", await h.pins.tick("s_axil_bvalid"), (0,))
    h.pins.set(s_axil_wvalid=1, s_axil_arvalid=1)
    answers = [await h.pins.tick("s_axil_bvalid", "s_axil_rvalid") for _ in range(40)]
    h.pins.set(s_axil_awvalid=0, s_axil_wvalid=0, s_axil_arvalid=0)
    order = "".join("w" * write + "r" * read for write, read in answers)
    h.expect("the first answers", order[:6] in ("wrwrwr", "rwrwrw"), True)


_SEQUENCES: dict[str, Callable[[_Host], Awaitable[None]]] = {
    sequence.__name__.lstrip("_"): sequence
    for sequence in (
        _read_back,
        _interrupt_enables,
        _event_overflow,
        _status_and_errors,
        _reads_and_writes_take_turns,
    )
}


async def _follow(pins: Pins, job: HostJob, bus_bytes: int, name: str) -> tuple[int, int]:
    start, sequence_host = pins.cycle, _Host(pins, job)
    await start_system(pins, job, bus_bytes)
    await sequence_host.driver.enable()
    await _SEQUENCES[name](sequence_host)
    return sequence_host.compared, pins.cycle - start


@pytest.mark.parametrize("name", _SEQUENCES)
def test_host(name: str, engine: EngineBench, rng: np.random.Generator) -> None:
    if name == "status_and_errors":
        engine.needs("extra_queues", "counters")
    program = engine.program("read_after_write", rng)
    image = place(program, random_inputs(program, rng))
    job = HostJob(
        image=image.memory.data.tobytes(),
        base=0,
        requests=(request_for(image),),
        cycle_limit=_CYCLE_LIMIT,
        dram=DramTiming(),
    )
    compared, cycles = engine.session.simulation.call(
        _follow, job, engine.session.config.bus_bytes, name, seconds=CASE_SECONDS
    )
    engine.tally.add(vectors=compared, cycles=cycles)
