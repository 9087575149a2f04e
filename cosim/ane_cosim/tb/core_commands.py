"""What the sequencer would tell one core, to work through a decoded convolution."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from ane_cosim.tb import wires
from ane_cosim.tb.decoded import Convolution
from ane_cosim.tb.unit import Expected
from ane_golden import Format, Task
from ane_golden.coefficients import channel_map, stored_taps
from ane_golden.fp16 import Array
from ane_golden.regmap.modes import SPARSE_CHANNEL_MULTIPLE
from ane_hdl.config import Config
from ane_hdl.core.commands import Command, Op
from ane_hdl.core.mac_array import read_layout
from ane_hdl.job import CoefficientBlock, KernelSettings, Share
from ane_hdl.lib.formats import Operand


@dataclass(frozen=True, kw_only=True, eq=False)
class CoreTile:
    """One chunk of channels for one tile of pixels, as the bits for a core's ports."""

    block: int
    commands: list[tuple[int, int]]
    """Each command, and the activations that go with it."""
    reads: list[int]
    """They fetch the sums, channel by channel."""


def kernel_settings(task: Task) -> int:
    stored = task.stores_weights
    settings = wires.pack(
        KernelSettings,
        on_cores=1,
        streamed=_is_streamed(task),
        stored=stored,
        integer=task.integer_mode,
        signed=task.kernel_format == Format.INT8,
        sparse=stored and task.sparse,
        mask_only=stored and task.mask_only,
        bias=task.bias_mode,
        scales=task.channel_scales,
        palette=task.palette,
        table=task.has_table,
        acc_bias=task.acc_bias,
    )
    return int(settings)


def _is_streamed(task: Task) -> bool:
    return bool(task.stores_weights or task.bias_mode or task.channel_scales)


class CoreWork:
    """A convolution for a core of `config`'s size, which stands for each logical core in turn.

    A tile that the pixels do not fill repeats the first of them.
    """

    def __init__(self, case: Convolution, config: Config) -> None:
        self.case, self.settings, self.tiles = case, kernel_settings(case.task), list[CoreTile]()
        self._config, self._slot = config, 0
        task, (pixels, _, _) = case.task, case.total.shape
        by_tile = np.resize(np.arange(pixels), (-(-pixels // config.lanes), config.lanes))
        places = []
        for core, chunks in enumerate(channel_map(task)):
            opening = [(_command(Op.OPEN), 0)] * _is_streamed(task)
            for group, (round_, chunk) in product(range(task.groups), enumerate(chunks)):
                channels = group * task.out_channels + np.array(chunk)
                for tile, own in enumerate(by_tile):
                    flags = {"first": tile == 0, "last": tile == len(by_tile) - 1}
                    share = wires.pack(Share, cores=1, each=len(chunk))
                    opening.append(
                        (_command(Op.CHUNK, share=share, new_group=round_ == 0, **flags), 0)
                    )
                    self._add_tile(core, opening, own, channels)
                    places.append(np.reshape(np.meshgrid(own, channels), (2, -1)))
                    opening = []
        self.pixel, self.channel = np.concatenate(places, axis=1)
        """Of each sum, in the order in which they are read."""

    def _add_tile(
        self, core: int, opening: list[tuple[int, int]], pixels: Array, channels: Array
    ) -> None:
        case, config = self.case, self._config
        task, integer = case.task, case.task.integer_mode
        operands = wires.operands(case.activation[pixels, :, channels[0]], integer=integer)
        vectors = [wires.join(step, Operand.size) for step in operands.T.tolist()]
        commands = [(bits, vectors[at]) for bits, at in _commands(task, len(channels), self._slot)]
        channel, lane = np.mgrid[: len(channels), : config.lanes : config.drain]
        slot = self._slot + (channel >> integer)
        reads = wires.pack(
            read_layout(config), slot=slot, second=channel & integer, first_lane=lane
        )
        self._slot = int(slot.max()) + 1
        address = case.image.submission.bars[task.kernel_bar] + task.per_core("coeff_base")[core]
        block = CoefficientBlock.const(
            {"address": address, "size": task.per_core("coeff_size")[core]}
        )
        self.tiles.append(
            CoreTile(
                block=block.as_bits(), commands=opening + commands, reads=reads.ravel().tolist()
            )
        )

    @property
    def sums(self) -> Expected:
        case = self.case
        return Expected(
            case.total[self.pixel, -1, self.channel],
            lambda at: case.element(int(self.pixel[at]), int(self.channel[at])),
            partial(wires.show_total, integer=case.task.integer_mode),
        )

    @property
    def scales(self) -> Expected | None:
        """One comes with each read, if the task has a scale for each channel."""
        if (scales := self.case.coefficients.scales) is None:
            return None
        channel = self.channel[:: self._config.drain]
        values = scales.view("<u2").take(channel)
        return Expected(values, lambda at: f"the scale of channel {channel[at]}", wires.show_half)


def _command(op: Any, **fields: Any) -> int:
    return int(wires.pack(Command, op=op.value, **fields))


def _commands(task: Task, count: int, slot: int) -> Iterator[tuple[int, int]]:
    """A chunk's commands after CHUNK, each with the step whose activations go with it."""
    integer, sparse, step = task.integer_mode, task.stores_weights and task.sparse, 0
    for op, present in ((Op.BIAS, task.bias_mode), (Op.ACC_BIAS, task.acc_bias)):
        for channel, upper in product(range(count if present else 0), range(1 + integer)):
            yield _command(op, channel=channel, upper=upper, first=step == 0), step
        step += bool(present)
    for channel in range(count * task.channel_scales):
        yield _command(Op.SCALE, channel=channel, result_slot=slot + (channel >> integer)), 0
    for upper in range(2 * sparse):
        yield _command(Op.LENGTH, upper=upper), 0

    rows, columns = stored_taps(task)
    inside = (rows < task.kernel_height) & (columns < task.kernel_width)
    inside = np.tile(inside, task.kernel_shape[2])
    last_tap = np.flatnonzero(inside)[-1]
    for tap, is_inside in enumerate(inside):
        channel = 0
        while is_inside and channel < count:
            flags = {"first": step == 0, "last": tap == last_tap}
            result_slot = slot + (channel >> integer)
            yield _command(Op.WEIGHT, channel=channel, result_slot=result_slot, **flags), step
            channel += 1 + integer
        while sparse and (channel < count or channel % SPARSE_CHANNEL_MULTIPLE):
            yield _command(Op.SKIP, channel=channel), 0
            channel += SPARSE_CHANNEL_MULTIPLE - channel % SPARSE_CHANNEL_MULTIPLE
        if not sparse and not is_inside:
            yield _command(Op.SKIP), 0
        step += int(is_inside)
