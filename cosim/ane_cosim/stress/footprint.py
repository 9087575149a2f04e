"""The bytes that a task touches, and whether its result is then defined."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ane_golden import Image, Memory, Task, Tensor
from ane_golden.checks import ADDRESS_SPACE, address_of
from ane_golden.coefficients import blocks_of
from ane_golden.regmap.modes import TABLE_BYTES

Addresses = NDArray[np.int64]


def byte_addresses(tensor: Tensor, bars: Sequence[int]) -> Addresses:
    """In the order of its elements. L2's are negative, to keep them apart from DRAM's."""
    if tensor.chained:
        return np.zeros(0, np.int64)
    origin = -ADDRESS_SPACE if tensor.in_l2 else address_of(tensor, bars) - tensor.offset
    return np.ravel(origin + tensor.offsets()[..., None] + np.arange(tensor.dtype.itemsize))


def stray_writes(image: Image, tasks: Sequence[Task], before: Memory, after: bytes) -> str | None:
    """Describes the bytes that have changed outside the destinations of `tasks`, if any have."""
    changed = np.frombuffer(after, np.uint8) != before.data
    for task in tasks:
        offsets = byte_addresses(task.result, image.submission.bars) - before.base
        changed[offsets[(offsets >= 0) & (offsets < len(changed))]] = False
    if not changed.any():
        return None
    first = image.describe(before.base + int(changed.argmax()))
    return f"{changed.sum()} byte(s) outside the destination are wrong, from {first}"


def is_well_defined(task: Task, bars: Sequence[int], producer: Task | None = None) -> bool:
    """False if the result depends on the order of reads and writes, which is the hardware's own.

    `producer` is the task that is chained into this one, and so runs with it.
    """
    result = byte_addresses(task.result, bars)
    kept = [byte_addresses(t, bars) for t in (task.kept_source1, task.kept_source2) if t]
    if any(len(np.unique(addresses)) < len(addresses) for addresses in (result, *kept)):
        return False
    for reader in filter(None, (task, producer)):
        for source in filter(None, (reader.source1, reader.source2)):
            read = byte_addresses(source, bars)
            in_place = reader.is_pointwise and np.array_equal(read, result)
            written = [*([] if in_place else [result]), *(kept if reader is producer else [])]
            if any(np.isin(read, addresses).any() for addresses in written):
                return False
        for bar, offset, size in _coefficient_ranges(reader):
            if ((result[result >= 0] - bars[bar] - offset) % ADDRESS_SPACE < size).any():
                return False
    return True


def _coefficient_ranges(task: Task) -> Iterator[tuple[int, int, int]]:
    yield from ((task.kernel_bar, block.offset, block.size) for block in blocks_of(task))
    if task.shares_table:
        yield task.table_bar, task.table_base, TABLE_BYTES
