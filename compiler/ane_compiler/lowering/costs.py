"""Rough cycle counts at the `m1` preset. They choose between lowerings, and are never reported."""

from ane_golden.regmap.modes import LOGICAL_CORES, MAX_CHUNK_CHANNELS

TASK = 450
REDUCED_OUTPUT = 40
_BEAT_BYTES = 32
_LANES = 128
_CHANNEL = 4


def _ceil(value: int, step: int) -> int:
    return -(-value // step)


def reading(shape: tuple[int, ...], item: int, transposed: bool) -> int:
    """A transposed source loads one element a cycle; any other, a bus beat of one row."""
    groups, channels, rows, columns = shape
    row = columns if transposed else _ceil(columns * item, _BEAT_BYTES)
    return groups * channels * rows * row


def writing(shape: tuple[int, ...], item: int, transposed: bool) -> int:
    groups, channels, rows, columns = shape
    planes, dense = (columns, channels) if transposed else (channels, columns)
    return groups * planes * rows * _ceil(dense * item, _BEAT_BYTES)


def channel_by_channel(shape: tuple[int, ...]) -> int:
    return shape[0] * shape[1] * _CHANNEL


def multiplying(
    result: tuple[int, ...],
    terms: int,
    source_cycles: int,
    cores: int = LOGICAL_CORES,
    chunk: int = MAX_CHUNK_CHANNELS,
) -> int:
    """Each core takes one weight a cycle, and the source is read again in every round."""
    groups, channels, rows, columns = result
    arithmetic = groups * _ceil(rows * columns, _LANES) * terms * _ceil(channels, cores)
    return max(arithmetic, _ceil(channels, cores * chunk) * source_cycles)
