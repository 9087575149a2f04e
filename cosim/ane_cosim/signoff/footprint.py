"""The bytes that a task touches, and whether its result is then defined."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ane_golden import Memory, Task, Tensor
from ane_golden.checks import ADDRESS_SPACE, address_of
from ane_golden.coefficients import channel_map
from ane_golden.regmap.modes import OpMode

Addresses = NDArray[np.int64]


def byte_addresses(tensor: Tensor, bars: Sequence[int]) -> Addresses:
    """In the order of its elements. L2's are negative, to keep them apart from DRAM's."""
    start = address_of(tensor, bars) - ADDRESS_SPACE * tensor.in_l2
    axes = np.indices((*tensor.shape, tensor.dtype.itemsize), sparse=True)
    steps = (axis * stride for axis, stride in zip(axes, (*tensor.byte_strides, 1), strict=True))
    return np.ravel(sum(steps, np.int64(start)))


def destination(tasks: Sequence[Task], bars: Sequence[int], memory: Memory) -> NDArray[np.bool_]:
    """For each byte of `memory`, whether one of `tasks` may write it."""
    written = np.zeros(len(memory.data), bool)
    for task in tasks:
        offsets = byte_addresses(task.result, bars) - memory.base
        written[offsets[(offsets >= 0) & (offsets < len(written))]] = True
    return written


def is_well_defined(task: Task, bars: Sequence[int]) -> bool:
    """False if the result depends on the order of reads and writes, which is the hardware's own."""
    result = byte_addresses(task.result, bars)
    written = [result, *(byte_addresses(t, bars) for t in [task.kept_source1] if t is not None)]
    if any(len(np.unique(addresses)) < len(addresses) for addresses in written):
        return False
    for source in filter(None, (task.source1, task.source2)):
        read = byte_addresses(source, bars)
        in_place = _is_pointwise(task) and np.array_equal(read, result)
        if not in_place and np.isin(read, result).any():
            return False
    if task.reads_coefficients:
        blocks = zip(*map(task.per_core, ("coeff_base", "coeff_size")), strict=True)
        for base, size in list(blocks)[: len(channel_map(task))]:
            offsets = (result[result >= 0] - bars[task.kernel_bar] - base) % ADDRESS_SPACE
            if (offsets < size).any():
                return False
    return True


def _is_pointwise(task: Task) -> bool:
    if not task.on_cores:
        return not task.reduces
    moves = task.pad_x or task.pad_y or task.stride_x * task.stride_y > 1
    return task.op_mode == OpMode.COPY and not moves
