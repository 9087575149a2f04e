"""The weights of one chunk as bytes: dense, sparse, or indices into a palette."""

import numpy as np

from ane_golden.errors import InputError, TaskFault
from ane_golden.fp16 import Array
from ane_golden.regmap.modes import (
    PALETTE_INDEX_BITS,
    SPARSE_CHANNEL_MULTIPLE,
    SPARSE_LENGTH_BYTES,
    SPARSE_NARROW_MULTIPLE,
    Fault,
    Format,
)
from ane_golden.task import Task
from ane_golden.tensor import DTYPES, align

PALETTE_ENTRIES = 1 << PALETTE_INDEX_BITS
_INDICES_IN_BYTE = np.stack(np.divmod(np.arange(256), PALETTE_ENTRIES)[::-1], axis=1)


def stored_taps(task: Task) -> tuple[Array, Array]:
    """The kernel row and column of each stored tap, in order. Some lie outside the kernel."""
    sy, sx = task.stride_y, task.stride_x
    counts = (sy, sx, -(-task.kernel_height // sy), -(-task.kernel_width // sx))
    py, px, jy, jx = np.indices(counts).reshape(4, -1)
    return jy * sy + py, jx * sx + px


def sparse_multiple(task: Task) -> int:
    """What a sparse chunk's kernels are padded to."""
    return SPARSE_CHANNEL_MULTIPLE if task.small_source else SPARSE_NARROW_MULTIPLE


class BlockReader:
    """A position in one core's block."""

    def __init__(self, block: Array | bytes, core: int) -> None:
        self.block = np.frombuffer(block, np.uint8)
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


class WeightFormat:
    """How a task stores weights. They come and go as raw bits: `[kernel, input, row, column]`."""

    def __init__(self, task: Task) -> None:
        self.dtype = DTYPES[Format(task.kernel_format)]
        self.raw = np.dtype(f"<u{self.dtype.itemsize}")
        self._sparse, self._mask_only = bool(task.sparse), bool(task.mask_only)
        self._indexed = bool(task.palette) and not self._mask_only
        self._kernel = task.stored_kernel_shape[2:]
        self._rows, self._columns = stored_taps(task)
        self._multiple = sparse_multiple(task)
        self._mask_bytes = 2 if task.wide_masks else 1
        self._value_bytes = 0 if self._mask_only else self.dtype.itemsize

    def palette(self, weights: Array) -> Array:
        """The entries that one core's weights need."""
        if self._mask_only:
            values = np.unique(weights[weights != 0])
            if len(values) > 1:
                raise InputError(
                    "a mask-only kernel can have only one non-zero value for each core"
                )
            return values
        values = np.unique(weights) if self._indexed else np.zeros(0, self.raw)
        if len(values) > PALETTE_ENTRIES:
            raise InputError(
                f"a palette holds {PALETTE_ENTRIES} values, but one core's weights have "
                f"{len(values)} (zero counts, if a stride adds taps to the kernel)"
            )
        return values

    def read(self, reader: BlockReader, kernels: int, palette: Array) -> Array:
        shape = self._slots(kernels)
        count = shape[0] * shape[1] * shape[2]
        if self._sparse:
            slots = self._read_sparse(reader, count, palette)
        elif self._indexed:
            pairs = reader.take(-(-count // 2), "chunk")
            slots = palette.take(_INDICES_IN_BYTE).take(pairs, axis=0).ravel()[:count]
        else:
            slots = reader.take(count * self.raw.itemsize, "chunk").view(self.raw)
        taps = slots.reshape(shape)[..., :kernels].transpose(2, 0, 1)
        if len(self._rows) == 1:
            return taps[..., None]
        weights = np.empty((kernels, *self._kernel), self.raw)
        weights[:, :, self._rows, self._columns] = taps
        return weights

    def write(self, weights: Array, palette: Array, junk: np.random.Generator | None) -> bytes:
        """With `junk`, padding slots and the bytes after a sparse body are random."""
        slots = np.zeros(self._slots(len(weights)), self.raw)
        if junk and self._sparse:
            noise = junk.integers(1 << 8 * self.raw.itemsize, size=slots.shape)
            slots[...] = noise * (junk.random(slots.shape) < 0.5)
        slots[..., : len(weights)] = weights[:, :, self._rows, self._columns].transpose(1, 2, 0)
        flat = slots.ravel()
        if self._sparse:
            spare = junk.bytes(70)[: junk.choice([0, 0, 0, 1, 7, 70])] if junk else b""
            return self._write_sparse(flat, spare)
        if self._indexed:
            spare_index = np.full(len(flat) % 2, junk.integers(PALETTE_ENTRIES) if junk else 0)
            indices = np.append(np.searchsorted(palette, flat), spare_index).astype(np.uint8)
            return bytes(indices[::2] | indices[1::2] << PALETTE_INDEX_BITS)
        return flat.tobytes()

    def _slots(self, kernels: int) -> tuple[int, int, int]:
        width = align(kernels, self._multiple) if self._sparse else kernels
        return self._kernel[0], len(self._rows), width

    def _read_sparse(self, reader: BlockReader, count: int, palette: Array) -> Array:
        length = int.from_bytes(reader.take(SPARSE_LENGTH_BYTES, "chunk").tobytes(), "little")
        body = reader.take(length, "sparse body")
        overrun = TaskFault(
            Fault.COEFFICIENT_OVERRUN,
            f"a sparse chunk of core {reader.core} needs more than its stored length of {length}",
        )
        # The distance to the next mask, were there a mask at each byte.
        width, ones = self._mask_bytes, np.bitwise_count(body)
        ones = ones[:-1] + ones[1:] if width == 2 else ones
        steps = (width + ones * self._value_bytes).tobytes()
        starts, position = [], 0
        for _ in range(-(-count // (8 * width))):
            if position >= len(steps):
                raise overrun
            starts.append(position)
            position += steps[position]
        masks = np.add.outer(starts, range(width)).ravel()
        present = np.unpackbits(body[masks], count=count, bitorder="little").view(bool)
        needed = len(masks) + int(present.sum()) * self._value_bytes
        if needed > length:
            raise overrun
        slots = np.zeros(count, self.raw)
        values = np.delete(body[:needed], masks)
        slots[present] = palette[0] if self._mask_only else values.view(self.raw)
        return slots

    def _write_sparse(self, slots: Array, spare: bytes) -> bytes:
        width = self._mask_bytes
        present = np.pad(slots != 0, (0, -len(slots) % (8 * width)))
        body = masks = np.packbits(present, bitorder="little")
        if not self._mask_only:
            sizes = present.reshape(-1, 8 * width).sum(axis=1) * self._value_bytes
            places = np.repeat(sizes.cumsum() - sizes, width)
            body = np.insert(slots[slots != 0].view(np.uint8), places, masks)
        length = len(body) + len(spare)
        if length >= 1 << 8 * SPARSE_LENGTH_BYTES:
            raise InputError(
                f"a sparse chunk of {length} bytes is too long; use a smaller ocg_size"
            )
        return length.to_bytes(SPARSE_LENGTH_BYTES, "little") + body.tobytes() + spare
