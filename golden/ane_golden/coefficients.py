"""The layout of a core's block: palette, table, then chunks of biases, scales and weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ane_golden.activation import Table
from ane_golden.errors import InputError, TaskFault
from ane_golden.fp16 import Array
from ane_golden.regmap.modes import (
    DMA_ALIGNMENT,
    PALETTE_BYTES,
    SPARSE_CHANNEL_MULTIPLE,
    SPARSE_LENGTH_BYTES,
    TABLE_BYTES,
    Fault,
    Format,
)
from ane_golden.task import Task
from ane_golden.tensor import DTYPES, align

_FP16 = DTYPES[Format.FP16]


@dataclass(frozen=True)
class Coefficients:
    """What a task's blocks hold, in the types that they are stored in; None if they do not.

    `weights` has the task's `kernel_shape`; `biases` and `scales` are `[group, channel]`;
    `tables` has one entry for each logical core in use.
    """

    weights: Array | None = None
    biases: Array | None = None
    scales: Array | None = None
    tables: Sequence[Table] = ()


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


def stored_taps(task: Task) -> tuple[Array, Array]:
    """The kernel row and column of each stored tap, in order. Some lie outside the kernel."""
    sy, sx = task.stride_y, task.stride_x
    counts = (sy, sx, -(-task.kernel_height // sy), -(-task.kernel_width // sx))
    py, px, jy, jx = np.indices(counts).reshape(4, -1)
    return jy * sy + py, jx * sx + px


def kernel_taps(task: Task) -> tuple[Array, Array]:
    """The row and column of each tap inside the kernel, in stream order."""
    rows, columns = stored_taps(task)
    inside = (rows < task.kernel_height) & (columns < task.kernel_width)
    return rows[inside], columns[inside]


def bias_dtype(task: Task) -> np.dtype[Any]:
    return np.dtype("<i4") if task.integer_mode else _FP16


class _Layout:
    """What packing and unpacking both need to know about a task's chunks."""

    def __init__(self, task: Task) -> None:
        self.stored = task.stores_weights
        self.sparse = self.stored and bool(task.sparse)
        self.mask_only = self.stored and bool(task.mask_only)
        self.bias_dtype = bias_dtype(task)
        self.dtype = DTYPES[Format(task.kernel_format)] if self.stored else _FP16
        self.raw = np.dtype(f"<u{self.dtype.itemsize}")
        self.inputs = task.kernel_shape[2]
        rows, columns = stored_taps(task)
        self.inside = (rows < task.kernel_height) & (columns < task.kernel_width)
        self.rows, self.columns = rows[self.inside], columns[self.inside]
        self.value_bytes = 0 if self.mask_only else self.dtype.itemsize
        self.mask_steps = [1 + mask.bit_count() * self.value_bytes for mask in range(256)]

    def slots(self, channels: int) -> tuple[int, int, int]:
        width = align(channels, SPARSE_CHANNEL_MULTIPLE) if self.sparse else channels
        return self.inputs, len(self.inside), width


class _Reader:
    """A position in one core's block."""

    def __init__(self, block: Array, core: int) -> None:
        self.block = block
        self.core = core
        self.position = 0

    def take(self, size: int, what: str) -> Array:
        start, self.position = self.position, self.position + size
        if self.position > len(self.block):
            raise TaskFault(
                Fault.COEFFICIENT_OVERRUN,
                f"core {self.core}'s {what} ends at byte {self.position}, "
                f"past coeff_size = {len(self.block)}",
            )
        return self.block[start : self.position]


def unpack_coefficients(task: Task, blocks: Sequence[Array | bytes]) -> Coefficients:
    """Decode the blocks of the logical cores in use."""
    layout = _Layout(task)
    per_channel = task.kernel_shape[:2]
    weights = np.zeros(task.kernel_shape, layout.raw) if layout.stored else None
    biases = np.zeros(per_channel, layout.bias_dtype) if task.bias_mode else None
    scales = np.zeros(per_channel, _FP16) if task.channel_scales else None
    tables = []
    for core, chunks in enumerate(channel_map(task)):
        reader = _Reader(np.frombuffer(blocks[core], np.uint8), core)
        palette = reader.take(PALETTE_BYTES * task.palette, "palette").view("<u2")
        if task.has_table:
            tables.append(Table(reader.take(TABLE_BYTES, "table").tobytes()))
        if weights is None and biases is None and scales is None:
            continue
        for group in range(task.groups):
            for chunk in chunks:
                own = slice(chunk.start, chunk.stop)
                for values in (biases, scales):
                    if values is not None:
                        data = reader.take(len(chunk) * values.itemsize, "chunk")
                        values[group, own] = data.view(values.dtype)
                if weights is not None:
                    slots = _read_slots(reader, layout, len(chunk), palette)
                    taps = slots[:, layout.inside, : len(chunk)].transpose(2, 0, 1)
                    weights[group, own][:, :, layout.rows, layout.columns] = taps
            reader.position = align(reader.position, DMA_ALIGNMENT)
    typed = None if weights is None else weights.view(layout.dtype)
    return Coefficients(typed, biases, scales, tuple(tables))


def _read_slots(reader: _Reader, layout: _Layout, channels: int, palette: Array) -> Array:
    shape = layout.slots(channels)
    count = shape[0] * shape[1] * shape[2]
    if not layout.sparse:
        return reader.take(count * layout.raw.itemsize, "chunk").view(layout.raw).reshape(shape)

    length = int.from_bytes(reader.take(SPARSE_LENGTH_BYTES, "chunk").tobytes(), "little")
    body = reader.take(length, "sparse body")
    overrun = TaskFault(
        Fault.COEFFICIENT_OVERRUN,
        f"a sparse chunk of core {reader.core} needs more than its stored length of {length}",
    )
    data, steps = body.tobytes(), layout.mask_steps
    masks, position = [], 0
    for _ in range(-(-count // 8)):
        if position >= length:
            raise overrun
        masks.append(position)
        position += steps[data[position]]
    present = np.unpackbits(body[masks], count=count, bitorder="little").view(bool)
    needed = len(masks) + int(present.sum()) * layout.value_bytes
    if needed > length:
        raise overrun
    slots = np.zeros(count, layout.raw)
    values = np.delete(body[:needed], masks)
    slots[present] = palette[0] if layout.mask_only else values.view(layout.raw)
    return slots.reshape(shape)


def pack_coefficients(
    task: Task, coefficients: Coefficients, junk: np.random.Generator | None = None
) -> list[bytes]:
    """The block of each logical core in use, padded to a multiple of 64 bytes.

    With `junk`, everything that the engine must skip is random: taps outside the kernel, padding
    channels, spare bytes after sparse bodies, and the padding between groups.
    """
    layout = _Layout(task)
    weights = coefficients.weights if layout.stored else None
    if weights is not None:
        weights = np.asarray(weights, layout.dtype).view(layout.raw)
    prefixes = [
        np.asarray(values, dtype)
        for values, dtype in (
            (coefficients.biases, layout.bias_dtype),
            (coefficients.scales, _FP16),
        )
        if values is not None
    ]

    def filler(size: int) -> bytes:
        return junk.bytes(size) if junk and size else bytes(size)

    blocks = []
    for core, chunks in enumerate(channel_map(task)):
        block = bytearray(filler(PALETTE_BYTES * task.palette))
        if layout.mask_only and weights is not None:
            block[:2] = _only_value(weights[:, [c for chunk in chunks for c in chunk]])
        if task.has_table:
            block += coefficients.tables[core].data
        for group in range(task.groups):
            for chunk in chunks:
                own = slice(chunk.start, chunk.stop)
                block += b"".join(values[group, own].tobytes() for values in prefixes)
                if weights is not None:
                    shape = layout.slots(len(chunk))
                    size = shape[0] * shape[1] * shape[2] * layout.raw.itemsize
                    slots = np.frombuffer(bytearray(filler(size)), layout.raw).reshape(shape)
                    if junk:
                        slots[junk.random(shape) < 0.5] = 0
                    taps = weights[group, own][:, :, layout.rows, layout.columns]
                    slots[:, layout.inside, : len(chunk)] = taps.transpose(1, 2, 0)
                    spare = filler(int(junk.choice([0, 0, 0, 1, 7, 70])) if junk else 0)
                    block += _sparse(slots, layout, spare) if layout.sparse else slots.tobytes()
            block += filler(-len(block) % DMA_ALIGNMENT)
        blocks.append(bytes(block))
    return blocks


def _only_value(weights: Array) -> bytes:
    values = np.unique(weights[weights != 0])
    if len(values) > 1:
        raise InputError("a mask-only kernel can have only one non-zero value for each core")
    return values.tobytes() or bytes(2)


def _sparse(slots: Array, layout: _Layout, spare: bytes) -> bytes:
    flat = slots.reshape(-1)
    masks = np.packbits(flat != 0, bitorder="little")
    body = masks
    if not layout.mask_only:
        value_bytes = np.bitwise_count(masks).astype(np.intp) * layout.value_bytes
        body = np.insert(flat[flat != 0].view(np.uint8), value_bytes.cumsum() - value_bytes, masks)
    length = len(body) + len(spare)
    if length >= 1 << 8 * SPARSE_LENGTH_BYTES:
        raise InputError(f"a sparse chunk of {length} bytes is too long; use a smaller ocg_size")
    return length.to_bytes(SPARSE_LENGTH_BYTES, "little") + body.tobytes() + spare
