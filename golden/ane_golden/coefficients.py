"""The layout of a core's block: palette, table, then chunks of biases, scales and weights."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np

from ane_golden.activation import Table, table_bytes
from ane_golden.chunks import BlockReader, WeightFormat, stored_taps
from ane_golden.fp16 import Array
from ane_golden.regmap.modes import DMA_ALIGNMENT, PALETTE_BYTES, Format
from ane_golden.regmap.numerics import Numerics
from ane_golden.task import Task
from ane_golden.tensor import DTYPES, align

__all__ = [
    "Coefficients",
    "CoreBlock",
    "bias_dtype",
    "blocks_of",
    "channel_map",
    "kernel_taps",
    "pack_coefficients",
    "stored_taps",
    "unpack_coefficients",
]

_FP16 = DTYPES[Format.FP16]


@dataclass(frozen=True)
class Coefficients:
    """What a task's blocks hold, in the types that they are stored in; None if they do not.

    `weights` has the task's `kernel_shape`; `biases` and `scales` are `[group, kernel]`; `tables`
    has one entry for each logical core in use. A stride rounds the stored kernel up: `all_taps`
    has the task's `stored_kernel_shape`, and supplies the taps outside `weights`, else zero.
    """

    weights: Array | None = None
    biases: Array | None = None
    scales: Array | None = None
    tables: Sequence[Table] = ()
    all_taps: Array | None = None


@dataclass(frozen=True)
class CoreBlock:
    """`size` bytes at `offset` from the kernel BAR, which hold `chunks` for each of `groups`."""

    core: int
    offset: int
    size: int
    groups: range
    chunks: Sequence[range]


def channel_map(task: Task) -> list[list[range]]:
    """For each logical core in use, the output channels of each of its chunks in one group."""
    cores, total = 1 << task.active_ne, task.out_channels
    chunks: list[list[range]] = [[] for _ in range(min(cores, total))]
    for start in range(0, total, cores << task.ocg_size):
        share, extra = divmod(min(total - start, cores << task.ocg_size), cores)
        for core, own in enumerate(chunks):
            first = start + core * share + min(core, extra)
            if count := share + (core < extra):
                own.append(range(first, first + count))
    return chunks


def blocks_of(task: Task) -> Iterator[CoreBlock]:
    """The blocks that a task reads: one a logical core, or in a strided kernel one a chunk."""
    if not task.reads_blocks:
        return
    enabled, bases, sizes = (task.per_core(f"coeff_{n}") for n in ("enable", "base", "size"))
    cores = channel_map(task)

    def block(core: int, offset: int, groups: range, chunks: Sequence[range]) -> CoreBlock:
        offset += task.kernel_base + bases[core]
        return CoreBlock(core, offset, sizes[core] * enabled[core], groups, chunks)

    if not task.strided_kernel:
        yield from (block(core, 0, range(task.groups), own) for core, own in enumerate(cores))
        return
    for group in range(task.groups):
        for number, chunks in enumerate(zip_longest(*cores)):
            offset = group * task.kernel_group_stride + number * task.kernel_chunk_stride
            for core, chunk in enumerate(chunks):
                if chunk is not None:
                    yield block(core, offset, range(group, group + 1), [chunk])


def kernel_taps(task: Task) -> tuple[Array, Array]:
    """The row and column of each tap inside the kernel, in stream order."""
    rows, columns = stored_taps(task)
    inside = (rows < task.kernel_height) & (columns < task.kernel_width)
    return rows[inside], columns[inside]


def bias_dtype(task: Task) -> np.dtype[Any]:
    return np.dtype("<i4") if task.integer_mode else _FP16


def _kernels(task: Task, block: CoreBlock) -> list[slice]:
    spread = task.spread
    return [slice(chunk.start * spread, chunk.stop * spread) for chunk in block.chunks]


def _blank_taps(task: Task, raw: np.dtype[Any]) -> Array:
    """In memory the kernels run fastest, as in a chunk, so that chunks are quick to copy in."""
    groups, kernels, *rest = task.stored_kernel_shape
    return np.moveaxis(np.zeros((groups, *rest, kernels), raw), -1, 1)


def unpack_coefficients(
    task: Task, blocks: Sequence[Array | bytes], shared_table: Table | None, numerics: Numerics
) -> Coefficients:
    """Decode the contents of `blocks_of(task)`."""
    format = WeightFormat(task) if task.stores_weights else None
    per_kernel = task.kernel_shape[:2]
    taps = _blank_taps(task, format.raw) if format else None
    biases = np.zeros(per_kernel, bias_dtype(task)) if task.bias_mode else None
    scales = np.zeros(per_kernel, _FP16) if task.channel_scales else None
    tables = [shared_table] * len(channel_map(task)) if shared_table else []
    for block, data in zip(blocks_of(task), blocks, strict=False):
        reader = BlockReader(data, block.core)
        palette = reader.take(PALETTE_BYTES * task.has_palette, "palette").view("<u2")
        if task.has_table and not task.strided_kernel:
            stored = reader.take(table_bytes(numerics), "table")
            tables.append(Table(stored.tobytes(), numerics=numerics))
        owned = _kernels(task, block)
        for group in block.groups if task.has_chunks else ():
            for own in owned:
                count = own.stop - own.start
                for values in (biases, scales):
                    if values is not None:
                        stored = reader.take(count * values.itemsize, "chunk")
                        values[group, own] = stored.view(values.dtype)
                if format and taps is not None:
                    taps[group, own] = format.read(reader, count, palette)
            reader.position = align(reader.position, DMA_ALIGNMENT)
    if format is None or taps is None:
        return Coefficients(None, biases, scales, tuple(tables))
    if task.nominal_taps:
        taps[..., task.kernel_height :, :] = taps[..., task.kernel_width :] = 0
    typed = taps.view(format.dtype)
    weights = typed[..., : task.kernel_height, : task.kernel_width]
    return Coefficients(weights, biases, scales, tuple(tables), typed)


def pack_coefficients(
    task: Task,
    coefficients: Coefficients,
    junk: np.random.Generator | None = None,
    *,
    padded: bool = True,
) -> list[bytes]:
    """The contents of `blocks_of(task)`, each `padded` to a multiple of 64 bytes.

    With `junk`, everything that the engine must skip is random: unused palette entries, padding
    kernels, spare bytes after sparse bodies, and the padding between groups.
    """
    format = WeightFormat(task) if task.stores_weights else None
    taps = _raw_taps(task, coefficients, format) if format else np.zeros(0)
    typed = ((coefficients.biases, bias_dtype(task)), (coefficients.scales, _FP16))
    prefixes = [np.asarray(values, dtype) for values, dtype in typed if values is not None]

    def filler(size: int) -> bytes:
        return junk.bytes(size) if junk and size else bytes(size)

    packed = []
    for block in blocks_of(task):
        data, palette = bytearray(), np.zeros(0, "<u2")
        owned = _kernels(task, block)
        if task.has_palette:
            if format:
                palette = format.palette(np.concatenate([taps[:, own] for own in owned], axis=1))
            data += palette.tobytes() + filler(PALETTE_BYTES - palette.nbytes)
        if task.has_table and not task.strided_kernel:
            data += coefficients.tables[block.core].data
        for group in block.groups:
            data += filler(-len(data) % DMA_ALIGNMENT)
            for own in owned:
                data += b"".join(values[group, own].tobytes() for values in prefixes)
                if format:
                    data += format.write(taps[group, own], palette, junk)
        packed.append(bytes(data + filler(-len(data) % DMA_ALIGNMENT * padded)))
    return packed


def _raw_taps(task: Task, coefficients: Coefficients, format: WeightFormat) -> Array:
    taps = np.zeros(task.stored_kernel_shape, format.dtype)
    if coefficients.all_taps is not None:
        taps[...] = coefficients.all_taps
    if coefficients.weights is not None:
        taps[..., : task.kernel_height, : task.kernel_width] = coefficients.weights
    return taps.view(format.raw)
