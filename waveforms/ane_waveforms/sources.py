"""The tensors that a task reads: where each operand lies, and what it should be."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ane_golden import Format, Task, Tensor
from ane_golden.checks import ADDRESS_SPACE
from ane_golden.coefficients import kernel_taps
from ane_golden.fp16 import Array, operand
from ane_golden.regmap.modes import FP16_LOWEST, OpMode, Padding
from ane_waveforms.findings import Element


@dataclass(frozen=True, eq=False)
class Source:
    """`values` are operand values, in the tensor's shape. `base` is its BAR's address."""

    name: str
    tensor: Tensor
    base: int
    values: Array
    relu: bool = False
    row: int | None = None
    """The only one that is read: a type-4 task has its operands in one, and its gains in one."""

    def index(self, at: Sequence[int]) -> Element:
        """The element that stands at `at` once the tensor is broadcast."""
        group, channel, row, column = (
            0 if size == 1 else index for index, size in zip(at, self.tensor.shape, strict=True)
        )
        return group, channel, row if self.row is None else self.row, column

    def has(self, index: Element) -> bool:
        return all(at < size for at, size in zip(index, self.tensor.shape, strict=True))

    def address(self, index: Sequence[int]) -> int:
        return (self.base + int(self.tensor.offset_of(*index))) % ADDRESS_SPACE

    def word_address(self, index: Element, bus_bytes: int) -> int:
        """That of the bus word with this element. In L2, words count from the start of a row."""
        address = self.address(index)
        if not self.tensor.in_l2:
            return address & -bus_bytes
        dense = 1 if self.tensor.transposed else 3
        per_word = bus_bytes // self.tensor.dtype.itemsize
        return self.address([*index[:dense], index[dense] & -per_word, *index[dense + 1 :]])

    def place(self, address: int) -> str:
        return f"{'L2' if self.tensor.in_l2 else 'DRAM'} {address:#x}"

    def label(self, index: Sequence[int]) -> str:
        return f"{self.name} {list(index)}"

    def element_at(self, address: int) -> Element | None:
        return _first(self._addresses == address)

    def nearest_with(self, value: float, index: Element) -> Element | None:
        """Of the elements with this value, the one that lies nearest to `index` in memory."""
        distance = np.where(
            self.values == value, abs(self._addresses - self.address(index)), ADDRESS_SPACE
        )
        return _first((distance == distance.min()) & (distance < ADDRESS_SPACE))

    @cached_property
    def _addresses(self) -> Array:
        return np.asarray((self.base + self.tensor.offsets()) % ADDRESS_SPACE)

    @property
    def element_bytes(self) -> int:
        """In the window buffer, where FP32 is already FP16."""
        return 2 if self.tensor.format == Format.FP16 else 1

    @property
    def scattered(self) -> bool:
        """The source DMA loads it an element at a time."""
        return self.tensor.transposed or self.tensor.interleave > 1 or self.tensor.fp32

    def decode(self, stored: bytes) -> float:
        """The operand that an element in the window buffer stands for."""
        if self.tensor.format == Format.FP16:
            value = float(operand(int.from_bytes(stored, "little")))
        else:
            signed = self.tensor.format == Format.INT8
            value = int.from_bytes(stored, signed=signed) - self.tensor.zero_point
        return max(value, 0) if self.relu else value

    def as_stored(self) -> "Source":
        """As the copy into L2 reads it, which leaves a transposed tensor the way it lies."""
        tensor = self.tensor.swapped() if self.tensor.transposed else self.tensor
        return replace(self, tensor=tensor, row=None)


def _first(flags: Array) -> Element | None:
    if not flags.any():
        return None
    group, channel, row, column = map(int, np.unravel_index(flags.argmax(), flags.shape))
    return group, channel, row, column


@dataclass(frozen=True, slots=True)
class SourceOperand:
    """`index` is None for padding."""

    source: Source
    index: Element | None
    value: float

    @classmethod
    def at(cls, source: Source, place: Sequence[int]) -> "SourceOperand":
        index = source.index(place)
        return cls(source, index, float(source.values[index]))

    @property
    def label(self) -> str:
        return "padding" if self.index is None else self.source.label(self.index)

    @property
    def address(self) -> str:
        if self.index is None or self.source.tensor.chained:
            return ""
        return self.source.place(self.source.address(self.index))


def tap_operand(task: Task, source: Source, element: Element, tap: Sequence[int]) -> SourceOperand:
    """What one output reads at `tap`: an input channel, a kernel row and a kernel column."""
    (group, _, row, column), (channel, ky, kx) = element, tap
    y = row // task.upsample[0] * task.stride_y + ky - task.pad_y
    x = column // task.upsample[1] * task.stride_x + kx - task.pad_x
    inside = min(max(y, 0), task.in_height - 1), min(max(x, 0), task.in_width - 1)
    if inside == (y, x) or task.padding_mode == Padding.EDGE:
        return SourceOperand.at(source, (group, channel, *inside))
    maximum = task.on_cores and task.op_mode == OpMode.MAXIMUM
    never_wins = maximum or task.padding_mode == Padding.LOWEST
    return SourceOperand(source, None, float(operand(FP16_LOWEST)) if never_wins else 0.0)


def input_channels(task: Task, channel: int) -> range:
    """Those that one output channel of a type-0 or a pooling task reads."""
    if task.pools:
        return range(channel, channel + 1)
    inputs = task.kernel_shape[2]
    return range(channel * inputs, (channel + 1) * inputs) if task.unicast else range(inputs)


def window(task: Task, source: Source, element: Element) -> list[SourceOperand]:
    """The operands of a maximum, a copy or a product, in the order in which they are gathered."""
    taps = list(zip(*(axis.tolist() for axis in kernel_taps(task)), strict=True))
    channels = input_channels(task, element[1])
    return [tap_operand(task, source, element, (c, *tap)) for c in channels for tap in taps]
