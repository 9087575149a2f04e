"""Where a tensor lies in memory, and how its elements are stored."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ane_golden.errors import InputError
from ane_golden.fp16 import Array
from ane_golden.regmap.modes import DMA_ALIGNMENT, L2_ALIGNMENT, L2_RING_BYTES, Format

Shape = tuple[int, int, int, int]
Strides = tuple[int, int, int]

DTYPES: dict[Format, np.dtype[Any]] = {
    Format.UINT8: np.dtype("u1"),
    Format.INT8: np.dtype("i1"),
    Format.FP16: np.dtype("<f2"),
}


def align(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


@dataclass(frozen=True)
class Tensor:
    """A view of DRAM, `offset` bytes from BAR `bar`, or of L2 if `bar` is None.

    `shape` is logical: groups, channels, rows, columns. `strides` are the group, channel and row
    stride registers, in bytes. If `transposed`, the channel stride steps columns and channels are
    dense. An 8-bit element stands for its value minus `zero_point`.

    In DRAM, `interleave` stored channels lie side by side in each column, and the channel stride
    steps that many; an `fp32` tensor is FP16 to the engine; and a result's stored columns begin
    at `first_column`. In L2, a tensor that `wraps` passes 2 MiB and goes on from address 0. A
    `chained` tensor is in no memory: one task hands it to the next.
    """

    bar: int | None
    offset: int
    shape: Shape
    strides: Strides
    format: Format = Format.FP16
    transposed: bool = False
    zero_point: int = 0
    interleave: int = 1
    fp32: bool = False
    first_column: int = 0
    wraps: bool = False
    chained: bool = False

    @classmethod
    def packed(
        cls,
        bar: int | None,
        offset: int,
        shape: Shape,
        format: Format = Format.FP16,
        *,
        transposed: bool = False,
        zero_point: int = 0,
        interleave: int = 1,
        fp32: bool = False,
    ) -> Self:
        """A tensor with the smallest strides that its memory allows."""
        loose = cls(bar, offset, shape, (0, 0, 0), format, transposed, zero_point, interleave, fp32)
        _, planes, rows = loose.steps
        row = align(loose.stored_shape[3] * interleave * loose.dtype.itemsize, loose.alignment)
        return replace(loose, strides=(planes * rows * row, rows * row, row))

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype("<f4") if self.fp32 else DTYPES[self.format]

    @property
    def in_l2(self) -> bool:
        return self.bar is None and not self.chained

    @property
    def alignment(self) -> int:
        return L2_ALIGNMENT if self.in_l2 else DMA_ALIGNMENT

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def stored_shape(self) -> Shape:
        groups, channels, rows, columns = self.shape
        return (groups, columns, rows, channels) if self.transposed else self.shape

    @property
    def steps(self) -> Strides:
        """How many places each of the three strides reaches."""
        groups, channels, rows, _ = self.stored_shape
        return groups, -(-channels // self.interleave), rows

    @property
    def start(self) -> int:
        """The offset of the first element."""
        return self.offset + self.first_column * self.interleave * self.dtype.itemsize

    @property
    def span(self) -> int:
        """Bytes from `offset` to the end of the last element."""
        return self.end - self.offset

    @property
    def end(self) -> int:
        """Before any wrapping."""
        return self.dtype.itemsize + max(
            start + sum((n - 1) * step for n, step in zip(shape, self.byte_strides, strict=True))
            for _, start, shape in self._lanes()
        )

    @property
    def byte_strides(self) -> Shape:
        """The step along each logical axis; along stored channels, for `interleave` of them."""
        group, plane, row = self.strides
        item = self.dtype.itemsize * self.interleave
        return (group, item, row, plane) if self.transposed else (group, plane, row, item)

    def view(self, buffer: Array, base: int = 0) -> Array:
        """The elements within a byte array whose index `base` is this tensor's BAR, or L2's 0."""
        if self.interleave > 1 or self.wraps or self.chained:
            raise InputError("an interleaved, wrapping or chained tensor has no view; use `read`")
        return np.ndarray(self.shape, self.dtype, buffer, base + self.start, self.byte_strides)

    def read(self, buffer: Array, base: int = 0) -> Array:
        """A copy of the elements, in any layout. The arguments are those of `view`."""
        if self.wraps:
            return self._unwrapped().read(np.roll(buffer[:L2_RING_BYTES], -self.offset))
        values = np.empty(self.shape, self.dtype)
        for index, start, shape in self._lanes():
            values[index] = np.ndarray(shape, self.dtype, buffer, base + start, self.byte_strides)
        return values

    def write(self, values: Array, buffer: Array, base: int = 0) -> None:
        """Store the elements, and leave the bytes between them alone."""
        if self.wraps:
            turned = np.roll(buffer[:L2_RING_BYTES], -self.offset)
            self._unwrapped().write(values, turned)
            buffer[:L2_RING_BYTES] = np.roll(turned, self.offset)
            return
        values = np.broadcast_to(values, self.shape)
        for index, start, shape in self._lanes():
            lane = np.ndarray(shape, self.dtype, buffer, base + start, self.byte_strides)
            lane[...] = values[index]

    def offset_of(self, *element: ArrayLike) -> Array:
        """Where an element, given as four numbers or arrays, starts: from the BAR, or L2's 0."""
        index = [np.asarray(at, np.int64) for at in element]
        axis = 3 if self.transposed else 1
        index[axis], lane = np.divmod(index[axis], self.interleave)
        steps = (at * stride for at, stride in zip(index, self.byte_strides, strict=True))
        offsets = sum(steps, self.start + lane * self.dtype.itemsize)
        return np.asarray(offsets % L2_RING_BYTES if self.wraps else offsets)

    def offsets(self) -> Array:
        """`offset_of` every element."""
        return self.offset_of(*np.indices(self.shape, sparse=True))

    def _unwrapped(self) -> Self:
        return replace(self, offset=0, wraps=False)

    def _lanes(self) -> Iterator[tuple[Any, int, list[int]]]:
        """Each set of stored channels that `byte_strides` describes: index, offset and shape."""
        axis = 3 if self.transposed else 1
        for lane in range(max(1, min(self.interleave, self.shape[axis]))):
            shape, own = list(self.shape), np.s_[lane :: self.interleave]
            shape[axis] = len(range(shape[axis])[own])
            yield (*[np.s_[:]] * axis, own), self.start + lane * self.dtype.itemsize, shape

    def swapped(self) -> Self:
        """The same bytes, with the roles of channels and columns exchanged."""
        groups, channels, rows, columns = self.shape
        shape = (groups, columns, rows, channels)
        return replace(self, shape=shape, transposed=not self.transposed)

    def slice(self, axis: int, start: int, stop: int, step: int = 1) -> Self:
        """Part of one logical axis. Only an axis that has a stride register can take a step."""
        if not (0 <= axis < 4 and 0 <= start < stop <= self.shape[axis] and step > 0):
            raise InputError(f"cannot take {start}:{stop}:{step} of axis {axis} of {self.shape}")
        stored_axis = (0, 3, 2, 1)[axis] if self.transposed else axis
        together = self.interleave if stored_axis == 1 else 1
        if self.chained or start % together or (step > 1 and together > 1):
            raise InputError("a slice cannot part interleaved channels, or a chained tensor")
        shape, strides = list(self.shape), list(self.strides)
        shape[axis] = len(range(start, stop, step))
        if stored_axis < 3:
            strides[stored_axis] *= step
        elif step > 1 and shape[axis] > 1:
            raise InputError(f"axis {axis} is dense in memory, so it cannot take a step of {step}")
        return replace(
            self,
            offset=self.offset + start // together * self.byte_strides[axis],
            shape=(shape[0], shape[1], shape[2], shape[3]),
            strides=(strides[0], strides[1], strides[2]),
        )

    def from_column(self, start: int, stop: int) -> Self:
        """M4 only: part of the dense axis, at any alignment, for a task to write by DMA."""
        part = self.slice(1 if self.transposed else 3, start, stop)
        return replace(part, offset=self.offset, first_column=self.first_column + start)

    def regrouped(self, groups: int) -> Self:
        """The same channels, divided among another number of groups."""
        old_groups, channels, rows, columns = self.shape
        if groups == old_groups:
            return self
        if groups < 1 or old_groups * channels % groups:
            raise InputError(f"{old_groups * channels} channels do not make {groups} groups")
        group_stride, plane, row = self.strides
        new_channels = old_groups * channels // groups
        if self.chained:
            raise InputError("a chained tensor cannot be regrouped")
        together = 1 if self.transposed else self.interleave
        if channels % together or new_channels % together:
            raise InputError(f"groups cannot part channels that are interleaved by {together}")
        step = self.byte_strides[1]
        if channels == 1 and not self.transposed:
            step = plane = group_stride
        elif old_groups > 1 and group_stride != channels // together * step:
            raise InputError("cannot regroup a tensor whose groups have gaps between them")
        shape = (groups, new_channels, rows, columns)
        return replace(self, shape=shape, strides=(new_channels // together * step, plane, row))
