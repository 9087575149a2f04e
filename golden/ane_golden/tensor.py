"""Where a tensor lies in memory, and how its elements are stored."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any, Self

import numpy as np

from ane_golden.errors import InputError
from ane_golden.fp16 import Array
from ane_golden.regmap.modes import DMA_ALIGNMENT, L2_ALIGNMENT, Format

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
    """

    bar: int | None
    offset: int
    shape: Shape
    strides: Strides
    format: Format = Format.FP16
    transposed: bool = False
    zero_point: int = 0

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
    ) -> Self:
        """A tensor with the smallest strides that its memory allows."""
        loose = cls(bar, offset, shape, (0, 0, 0), format, transposed, zero_point)
        _, planes, rows, columns = loose.stored_shape
        row = align(columns * loose.dtype.itemsize, loose.alignment)
        return replace(loose, strides=(planes * rows * row, rows * row, row))

    @property
    def dtype(self) -> np.dtype[Any]:
        return DTYPES[self.format]

    @property
    def in_l2(self) -> bool:
        return self.bar is None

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
    def span(self) -> int:
        """Bytes from the first element to the end of the last."""
        *outer, dense = self.stored_shape
        steps = zip(outer, self.strides, strict=True)
        return sum((length - 1) * stride for length, stride in steps) + dense * self.dtype.itemsize

    @property
    def end(self) -> int:
        return self.offset + self.span

    @property
    def byte_strides(self) -> Shape:
        """The step along each logical axis."""
        group, plane, row = self.strides
        item = self.dtype.itemsize
        return (group, item, row, plane) if self.transposed else (group, plane, row, item)

    def view(self, buffer: Array, base: int = 0) -> Array:
        """The elements within a byte array whose index `base` is this tensor's BAR, or L2's 0."""
        return np.ndarray(self.shape, self.dtype, buffer, base + self.offset, self.byte_strides)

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
        shape, strides = list(self.shape), list(self.strides)
        shape[axis] = len(range(start, stop, step))
        if stored_axis < 3:
            strides[stored_axis] *= step
        elif step > 1 and shape[axis] > 1:
            raise InputError(f"axis {axis} is dense in memory, so it cannot take a step of {step}")
        return replace(
            self,
            offset=self.offset + start * self.byte_strides[axis],
            shape=(shape[0], shape[1], shape[2], shape[3]),
            strides=(strides[0], strides[1], strides[2]),
        )

    def regrouped(self, groups: int) -> Self:
        """The same channels, divided among another number of groups."""
        old_groups, channels, rows, columns = self.shape
        if groups == old_groups:
            return self
        if groups < 1 or old_groups * channels % groups:
            raise InputError(f"{old_groups * channels} channels do not make {groups} groups")
        group_stride, plane, row = self.strides
        new_channels = old_groups * channels // groups
        step = self.byte_strides[1]
        if channels == 1 and not self.transposed:
            step = plane = group_stride
        elif old_groups > 1 and group_stride != channels * step:
            raise InputError("cannot regroup a tensor whose groups have gaps between them")
        shape = (groups, new_channels, rows, columns)
        return replace(self, shape=shape, strides=(new_channels * step, plane, row))
