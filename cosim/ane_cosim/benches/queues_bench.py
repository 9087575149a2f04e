"""The task manager: queues, priorities, events, BARs and counters."""

from dataclasses import replace

import numpy as np
import pytest

from ane_cosim.benches.engine import EngineBench, random_inputs
from ane_cosim.benches.plugin import CASE_SECONDS, require
from ane_cosim.driver import BusError, Driver, Hardware, Request
from ane_cosim.host import DramTiming, HostJob, PinBus, start_system
from ane_cosim.session import request_for
from ane_cosim.sim.pins import Pins
from ane_golden import Memory, Program, place
from ane_golden.regmap import host
from ane_golden.regmap.modes import DMA_ALIGNMENT

_CYCLE_LIMIT = 100_000
_TIMING_SLACK = 8
"""Cycles of AXI4-Lite handshake around the doorbell, which only the host sees."""


def _side_by_side(
    programs: list[Program], rng: np.random.Generator
) -> tuple[Memory, list[Request]]:
    """One memory with every program in it, and a request for each on a queue of its own."""
    images, end = [], 0
    for program in programs:
        images.append(place(program, random_inputs(program, rng), base=end))
        end = images[-1].memory.end
    queues = rng.permutation(host.QUEUES).tolist()
    requests = [
        replace(request_for(image), queue=queue, network_id=int(rng.integers(256)))
        for image, queue in zip(images, queues, strict=False)
    ]
    return Memory(np.concatenate([image.memory.data for image in images])), requests


@pytest.mark.parametrize("priorities", ["drivers", "random", "equal"])
def test_eight_queues(priorities: str, engine: EngineBench, rng: np.random.Generator) -> None:
    """The scoreboard requires the events in order of priority, then of queue."""
    engine.needs("extra_queues")
    memory, requests = _side_by_side(engine.short_programs(host.QUEUES, rng), rng)
    if priorities != "drivers":
        highest = 256 if priorities == "random" else 1
        requests = [replace(each, priority=int(rng.integers(highest))) for each in requests]
    engine.check(memory, requests, held=True)


def test_work_arrives_while_busy(engine: EngineBench, rng: np.random.Generator) -> None:
    """More urgent work waits for the whole of the running submission, which has L2."""
    engine.needs("extra_queues", "l2")
    builder = engine.builder()
    source = builder.input("x", (2, 2, 3))
    for result in [*(builder.l2(source.shape) for _ in range(7)), builder.output("y", (2, 2, 3))]:
        builder.convolve(source, result, rng.normal(size=(2, 2, 1, 1)))
        source = result
    memory, requests = _side_by_side([builder.program(), *engine.short_programs(7, rng)], rng)
    requests[0] = replace(requests[0], priority=255)
    first, *others = engine.check(memory, requests).record.events
    pushed = [event.time - event.cycles for event in others]
    require(max(pushed) < first.time, "the first submission ended before the others were pushed")


def test_a_fault_spares_other_queues(engine: EngineBench, rng: np.random.Generator) -> None:
    engine.needs("extra_queues")
    memory, requests = _side_by_side(engine.short_programs(4, rng), rng)
    requests = [replace(request, priority=index) for index, request in enumerate(requests)]
    requests[1] = replace(requests[1], address=memory.end)
    require(engine.check(memory, requests, held=True).record.fault, "nothing faulted")


def test_no_tasks(engine: EngineBench, rng: np.random.Generator) -> None:
    memory, [request] = _side_by_side(engine.short_programs(1, rng), rng)
    engine.check(memory, [replace(request, tasks=0)])


@pytest.mark.parametrize("name", ["conv3x3", "read_after_write", "elementwise"])
def test_moved_bars(name: str, engine: EngineBench, rng: np.random.Generator) -> None:
    """The same descriptor bytes, with every buffer somewhere else: low, midway and high."""
    program = engine.program(name, rng)
    inputs = random_inputs(program, rng)
    first = engine.run(program, inputs)
    reach = 1 << engine.session.config.features.address_bits
    for base in (DMA_ALIGNMENT, reach // 2 - 8192, reach - (1 << 18)):
        moved = engine.run(program, inputs, base=base, seed=int(rng.integers(1 << 32)), reset=False)
        same = all(moved[port].tobytes() == first[port].tobytes() for port in first)
        require(same, f"moving the buffers to {base:#x} changed a result")


def test_counters(engine: EngineBench, rng: np.random.Generator) -> None:
    """The scoreboard checks MACs and saturation. The others have bounds that any engine meets."""
    engine.needs("counters")
    program = engine.program("read_after_write", rng)
    memory, requests = _side_by_side([program], rng)
    record = engine.check(memory, requests).record
    require(len(record.counters) == program.task_count, "a task is missing from the log")
    for counted, (_, size, task) in zip(record.counters, program.chain(), strict=True):
        waits = counted.source_stalls + counted.kernel_stalls + counted.drain_stalls
        bounds = {
            "descriptor_bytes": size,
            "kernel_bytes": 2 * int(np.prod(task.kernel_shape)),
            "source_bytes": 2 * task.source1.size,
            "result_bytes": 2 * task.result.size,
            "setup_cycles": engine.session.dram.latency,
            "cycles": counted.setup_cycles + waits,
        }
        for name, least in bounds.items():
            require(getattr(counted, name) >= least, f"{name} is under {least} in {counted}")
    total = sum(counted.cycles for counted in record.counters)
    require(total <= record.events[0].cycles, "the tasks took longer than their submission")


async def _observe(pins: Pins, job: HostJob, bus_bytes: int) -> tuple[Hardware, bool, int, int]:
    """The engine's size; whether it refused a second push; its cycle count, and the bench's."""
    await start_system(pins, job, bus_bytes)
    driver, [request] = Driver(PinBus(pins, job.cycle_limit)), job.requests
    await driver.enable()
    await driver.enqueue(request)
    await driver.push(request)
    start, refused = pins.cycle, False
    try:
        # Any queue counts as busy on an engine that has only one.
        several = (await driver.identify()).features.extra_queues
        await driver.push(request if several else replace(request, queue=request.queue ^ 1))
    except BusError:
        refused = True
    await pins.run(job.cycle_limit, until="irq")
    seen = pins.cycle - start
    events, _ = await driver.collect()
    return await driver.identify(), refused, sum(event.cycles for event in events), seen


def test_host_registers(engine: EngineBench, rng: np.random.Generator) -> None:
    memory, requests = _side_by_side([engine.program("conv1x1", rng)], rng)
    config = engine.session.config
    job = HostJob(
        image=memory.data.tobytes(),
        base=0,
        requests=tuple(requests),
        cycle_limit=_CYCLE_LIMIT,
        dram=DramTiming(),
    )
    hardware, refused, counted, seen = engine.session.simulation.call(
        _observe, job, config.bus_bytes, seconds=CASE_SECONDS
    )
    present = {"l2_bytes": config.features.l2, "log_depth": config.features.counters}
    for name, value in vars(hardware).items():
        wanted = getattr(config, name) if present.get(name, True) else 0
        require(value == wanted, f"the engine reports {name} = {value}")
    require(refused, "a queue that had work took more")
    require(abs(counted - seen) <= _TIMING_SLACK, f"the event says {counted} cycles, not {seen}")
    engine.tally.add(vectors=len(vars(hardware)) + 2, cycles=seen)
