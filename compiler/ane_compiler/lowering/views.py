"""Where a tensor's elements lie: strided views of buffers that have no address yet.

A view is a list of modes, (size, stride in bytes), outermost first, that walk the tensor in
row-major order. Modes need not line up with axes, so a reshape changes nothing but `shape`, and
a transpose or a slice only reorders or trims modes. No data moves until a task needs it to.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ane_compiler.graph.ops import Shape
from ane_golden.regmap.modes import DMA_ALIGNMENT

ALIGNMENT = DMA_ALIGNMENT
"""Every buffer follows the DMA's rule, so that it may go in L2 or in DRAM."""


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class Use(Enum):
    INTERMEDIATE = "intermediate"
    KERNEL = "kernel"
    """Computed coefficients. Kernels load only from DRAM, so these never go in L2."""
    CHAINED = "chained"
    """Handed straight from one task to the next."""
    CONSTANT = "constant"
    PORT = "port"


@dataclass(eq=False)
class Buffer:
    size: int
    dtype: np.dtype[Any]
    use: Use = Use.INTERMEDIATE
    contents: "tuple[View, NDArray[Any]] | None" = field(default=None, repr=False)
    """A constant's values, and where they go."""


class Mode(NamedTuple):
    size: int
    stride: int


def split(modes: Sequence[Mode], sizes: Sequence[int]) -> list[list[Mode]] | None:
    """The modes of each axis of shape `sizes`, or None if an axis cuts a mode unevenly."""
    remaining, axes = list(modes), []
    for wanted in reversed(sizes):
        axis: list[Mode] = []
        while wanted > 1:
            size, stride = remaining.pop()
            taken = min(size, wanted)
            if max(size, wanted) % taken:
                return None
            if taken < size:
                remaining.append(Mode(size // taken, stride * taken))
            axis.insert(0, Mode(taken, stride))
            wanted //= taken
        axes.append(axis)
    return axes[::-1]


def _merged(modes: Sequence[Mode]) -> tuple[Mode, ...]:
    merged: list[Mode] = []
    for size, stride in modes:
        if merged and size > 1 and merged[-1].stride == size * stride:
            merged[-1] = Mode(merged[-1].size * size, stride)
        elif size > 1:
            merged.append(Mode(size, stride))
    return tuple(merged)


@dataclass(frozen=True)
class View:
    """Methods that return None do so when strides cannot express the result."""

    buffer: Buffer
    shape: Shape
    modes: tuple[Mode, ...]
    offset: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "modes", _merged(self.modes))

    @property
    def item(self) -> int:
        return self.buffer.dtype.itemsize

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def axes(self) -> list[list[Mode]] | None:
        return split(self.modes, self.shape)

    @property
    def dense_axis(self) -> int | None:
        """The axis along which neighbours are adjacent in memory."""
        for axis, modes in enumerate(self.axes or ()):
            if any(mode.stride == self.item for mode in modes):
                return axis
        return None

    @property
    def addressable(self) -> bool:
        """Whether, taken in memory order, it is aligned rows of adjacent elements."""
        modes = _merged(sorted(self.modes, key=lambda mode: -mode.stride))
        loose = [mode.stride for mode in modes if mode.stride % ALIGNMENT]
        return self.offset % ALIGNMENT == 0 and loose in ([], [self.item])

    def reshape(self, shape: Sequence[int]) -> "View":
        return replace(self, shape=tuple(shape))

    def transpose(self, order: Sequence[int]) -> "View | None":
        if (axes := self.axes) is None:
            return None
        return self._from_axes([axes[axis] for axis in order])

    def expand(self, shape: Shape) -> "View | None":
        if shape == self.shape:
            return self
        if (axes := self.axes) is None:
            return None
        return self._from_axes([axis or [Mode(n, 0)] for axis, n in zip(axes, shape, strict=True)])

    def slice(self, axis: int, start: int, count: int, step: int = 1) -> "View | None":
        if count == self.shape[axis]:
            return self
        if (axes := self.axes) is None:
            return None
        outer, *inner = axes[axis]
        block = math.prod(mode.size for mode in inner)
        if count == 1:
            places = np.unravel_index(start, [mode.size for mode in axes[axis]])
            skipped = sum(int(i) * mode.stride for i, mode in zip(places, axes[axis], strict=True))
            axes[axis] = []
        elif block == 1 or (step == 1 and start % block == count % block == 0):
            skipped = start // block * outer.stride
            axes[axis] = [Mode(count // block, outer.stride * step), *inner]
        else:
            return None
        view = replace(self._from_axes(axes), offset=self.offset + skipped)
        return view if view.addressable else None

    def array(self, memory: NDArray[np.uint8], base: int) -> NDArray[Any]:
        """The elements, mode by mode, if the buffer is at `base` of `memory`. Shares the bytes."""
        sizes, strides = [m.size for m in self.modes], [m.stride for m in self.modes]
        return np.ndarray(sizes, self.buffer.dtype, memory.data, base + self.offset, strides)

    def _from_axes(self, axes: Sequence[Sequence[Mode]]) -> "View":
        shape = tuple(math.prod(mode.size for mode in axis) for axis in axes)
        return replace(self, shape=shape, modes=tuple(mode for axis in axes for mode in axis))


def pack(
    sizes: Sequence[int], row: Sequence[int], others: Sequence[int], dtype: np.dtype[Any]
) -> View:
    """A new buffer: axes `row` make an aligned row, and `others` step rows; outermost first."""
    strides, stride = [0] * len(sizes), dtype.itemsize
    for group in (row, others):
        for axis in reversed(group):
            strides[axis], stride = stride, stride * sizes[axis]
        stride = aligned(stride)
    return View(Buffer(stride, dtype), tuple(sizes), tuple(map(Mode, sizes, strides)))


def allocate(shape: Shape, dense: int | None, dtype: np.dtype[Any]) -> View:
    """A new buffer whose rows run along axis `dense`. With None, each element has its own row."""
    others = [axis for axis in range(len(shape)) if axis != dense]
    return pack(shape, [] if dense is None else [dense], others, dtype)


def broadcast_shape(views: Sequence[View]) -> Shape:
    return tuple(map(max, zip(*(view.shape for view in views), strict=True)))


def memory_order(view: View) -> list[int]:
    """The view's modes from outermost to innermost in memory, broadcast ones first."""
    return sorted(range(len(view.modes)), key=lambda i: -(view.modes[i].stride or math.inf))


def allocate_like(view: View, dtype: np.dtype[Any]) -> View:
    """A new buffer with the same rows as `view`."""
    others, row, length = memory_order(view), list[int](), view.item
    while others and view.modes[others[-1]].stride == length:
        # Rows that only happen to touch stay rows, whatever the new element's size.
        if row and length % ALIGNMENT == 0:
            break
        row.insert(0, others.pop())
        length *= view.modes[row[0]].size
    return pack([mode.size for mode in view.modes], row, others, dtype).reshape(view.shape)


def constant_view(data: NDArray[Any], dense: int | None, dtype: np.dtype[Any]) -> View:
    view = allocate(data.shape, dense, dtype)
    view.buffer.use, view.buffer.contents = Use.CONSTANT, (view, data)
    return view
