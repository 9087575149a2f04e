"""One core: it decodes a real coefficient block out of KMem, for tile after tile of pixels."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pytest

from ane_cosim.benches import stimulus, wires
from ane_cosim.benches.plugin import CASE_SECONDS, SimulatorPool, Tally, require
from ane_cosim.benches.settings import Settings
from ane_cosim.errors import LimitReached
from ane_cosim.sim.design import Design
from ane_cosim.sim.pins import Pins, reset
from ane_golden import Format, Task
from ane_golden.coefficients import stored_taps
from ane_golden.fp16 import Array
from ane_golden.regmap.modes import SPARSE_CHANNEL_MULTIPLE
from ane_hdl.config import KIB, Config
from ane_hdl.core import core, mac_array
from ane_hdl.core.commands import Command, Op
from ane_hdl.job import CoefficientBlock, KernelSettings, Share
from ane_hdl.lib.formats import Operand, Sum

TILES = 2
_MOST_LANES = 16
_STALL_CYCLES = 1000
_BLOCK_ADDRESS = 128

Tile = list[tuple[int, int]]
"""Each command's bits, and those of the activations that go with it."""


def _command(op: Any, **fields: int) -> int:
    return int(wires.pack(Command, op=op.value, **fields))


def _commands(task: Task, tile: int) -> Iterator[tuple[int, int]]:
    """What the sequencer would send for one tile: each command, and the step that it belongs to."""
    count, integer = task.out_channels, task.integer_mode
    share = int(wires.pack(Share, cores=1, each=count))
    yield _command(Op.CHUNK, first=tile == 0, last=tile == TILES - 1, share=share), 0
    for channel in range(count):
        for upper in range(1 + integer):
            yield _command(Op.BIAS, channel=channel, upper=upper, first=1), 0
    for channel in range(count):
        op = Op.SCALE if integer else Op.ACC_BIAS
        yield _command(op, channel=channel, result_slot=channel >> integer), 1
    for upper in range(2 * task.sparse):
        yield _command(Op.LENGTH, upper=upper), 0

    rows, columns = stored_taps(task)
    inside = np.tile((rows < task.kernel_height) & (columns < task.kernel_width), task.in_channels)
    step, last_tap = 1 - integer, np.flatnonzero(inside)[-1]
    for tap, is_inside in enumerate(inside):
        step += int(is_inside)
        channel = 0
        while is_inside and channel < count:
            slot, last = channel >> integer, tap == last_tap
            yield _command(Op.WEIGHT, channel=channel, last=last, result_slot=slot), step
            channel += 1 + integer
        while task.sparse and (channel < count or channel % SPARSE_CHANNEL_MULTIPLE):
            yield _command(Op.SKIP, channel=channel), step
            channel += SPARSE_CHANNEL_MULTIPLE - channel % SPARSE_CHANNEL_MULTIPLE
        if not task.sparse and not is_inside:
            yield _command(Op.SKIP), step


async def _offer(pins: Pins, command: int, activations: int = 0) -> None:
    pins.set(offer=1, command=command, activations=activations)
    for _ in range(_STALL_CYCLES):
        if await pins.tick("ready") == (1,):
            pins.set(offer=0)
            return
    raise LimitReached(f"the core was not ready for {_STALL_CYCLES} cycles")


async def _drive(
    pins: Pins, config: Config, block: bytes, settings: int, tiles: list[Tile], reads: list[int]
) -> tuple[list[tuple[int, ...]], bool, int]:
    """Each tile's answers to `reads`, whether the stream overran, and the cycles taken."""
    await reset(pins)
    await pins.load(bytes(_BLOCK_ADDRESS) + block, config.bus_bytes)
    start, answers = pins.cycle, []
    extent = CoefficientBlock.const({"address": _BLOCK_ADDRESS, "size": len(block)})
    pins.set(settings=settings, block=extent.as_bits())
    await _offer(pins, _command(Op.OPEN))
    for tile in tiles:
        for command, activations in tile:
            await _offer(pins, command, activations)
        await pins.run(core.RESULT_LATENCY - 1)
        sampled = []
        for read in [*reads, *[None] * core.READ_LATENCY]:
            pins.set(read_valid=int(read is not None), read=read or 0)
            sampled.append(await pins.tick("sums", "scale"))
        answers += sampled[core.READ_LATENCY :]
    return answers, await pins.tick("overrun") == (1,), pins.cycle - start


def _run_core(
    pool: SimulatorPool, config: Config, case: stimulus.Convolution, block: bytes
) -> tuple[Array, Array, bool, int]:
    """The sums and the scales, as `[pixel, channel]`; whether it overran; the cycles."""
    task, integer = case.task, case.task.integer_mode
    flags = {"streamed": 1, "stored": 1, "bias": 1, "integer": integer, "scales": integer}
    flags |= {"signed": task.kernel_format == Format.INT8, "sparse": task.sparse}
    kernel = int(wires.pack(KernelSettings, acc_bias=task.acc_bias, **flags))

    operands = wires.operands(case.steps.activation[..., 0], integer=integer)
    tiles = []
    for tile, by_lane in enumerate(np.split(operands, TILES)):
        vectors = [
            sum(bits << Operand.size * lane for lane, bits in enumerate(step))
            for step in by_lane.T.tolist()
        ]
        tiles.append([(command, vectors[step]) for command, step in _commands(task, tile)])
    channel, lane = np.mgrid[: task.out_channels, : config.lanes : config.drain]
    reads = wires.pack(
        mac_array.read_layout(config),
        slot=channel >> integer,
        second=channel & integer,
        first_lane=lane,
    )

    simulation = pool.simulation(Design("ane_cosim.harness.core_rig:CoreRig", (config,)))
    answers, overran, cycles = simulation.call(
        _drive, config, block, kernel, tiles, reads.ravel().tolist(), seconds=CASE_SECONDS
    )
    fields = [
        (sums >> Sum.size * position & (1 << Sum.size) - 1, scale)
        for sums, scale in answers
        for position in range(config.drain)
    ]
    by_tile = np.array(fields).reshape(TILES, task.out_channels, config.lanes, 2)
    words, scales = by_tile.transpose(3, 0, 2, 1).reshape(2, -1, task.out_channels)
    return wires.totals(words), scales, overran, cycles


@pytest.fixture
def config(settings: Settings) -> Config:
    """A small KMem, so that short chunks outgrow it; engine benches cover the full width."""
    lanes = min(settings.config.lanes, _MOST_LANES)
    return replace(settings.config, cores=1, lanes=lanes, kmem_bytes=KIB)


_KERNELS: dict[str, dict[str, Any]] = {
    "dense": {"channels": 5},
    "past_kmem": {"channels": 32, "inputs": 4},
    "strided": {"channels": 3, "stride": 2},
    "sparse": {"channels": 7, "stride": 2, "sparse": True},
}
_CASES = [("dense", data) for data in stimulus.DATA]
_CASES += [(kernel, data) for kernel in list(_KERNELS)[1:] for data in ("any_bits", "int8")]


@pytest.mark.parametrize(("kernel", "data"), _CASES)
def test_core(
    kernel: str,
    data: str,
    pool: SimulatorPool,
    config: Config,
    rng: np.random.Generator,
    tally: Tally,
) -> None:
    case = stimulus.convolution(rng, data, pixels=TILES * config.lanes, **_KERNELS[kernel])
    totals, scales, overran, cycles = _run_core(pool, config, case, case.block)
    show = partial(wires.show_total, integer=case.task.integer_mode)
    wires.require_equal(totals, case.steps.total[:, -1], ("pixel", "channel"), show)
    if (stored := case.golden.coefficients.scales) is not None:
        golden = np.broadcast_to(stored.view("<u2"), scales.shape)
        wires.require_equal(scales, golden, ("pixel", "scale of channel"), wires.show_half)
    require(not overran, "the core reported an overrun in a block that is whole")
    tally.add(vectors=totals.size, cycles=cycles)


def test_core_overrun(
    pool: SimulatorPool, config: Config, rng: np.random.Generator, tally: Tally
) -> None:
    case = stimulus.convolution(rng, "ordinary", pixels=TILES * config.lanes, channels=5)
    _, _, overran, cycles = _run_core(pool, config, case, case.block[:-64])
    require(overran, "the core read past the end of its block and did not report it")
    tally.add(vectors=1, cycles=cycles)
