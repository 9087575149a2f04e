"""One task: its register fields by name, and what follows from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Self

from ane_golden.descriptor import (
    FIELDS,
    RESET_WORDS,
    apply_descriptor,
    encode_descriptor,
    with_fields,
)
from ane_golden.regmap.modes import (
    Format,
    Nonlinear,
    OpMode,
    ResultMode,
    SourceMode,
    TaskType,
)
from ane_golden.tensor import Shape, Tensor

_SCALARS = {
    name: (slot, field.lsb, (1 << field.width) - 1)
    for name, (register, field, slot) in FIELDS.items()
    if register.count == 1
}
_BAR_FIELDS = ("source1_bar", "source2_bar", "result_bar", "kernel_bar")
_TWO_SOURCES = (TaskType.BINARY, TaskType.OFFSET_GAIN, TaskType.REDUCE_BINARY)
_REDUCING = (TaskType.REDUCE_UNARY, TaskType.REDUCE_BINARY)


@dataclass(frozen=True, repr=False)
class Task:
    """The header and the registers once a descriptor is applied.

    Every field in `ane_golden.regmap.task` is an attribute: `task.kernel_width`. The tensors are
    meaningful only for a task whose modes `check_task` accepts.
    """

    words: tuple[int, ...] = RESET_WORDS

    @classmethod
    def decode(cls, descriptor: bytes, previous: "Task | None" = None) -> Self:
        """Apply a descriptor to the registers that `previous` left, or to those after reset."""
        state = list(RESET_WORDS if previous is None else previous.words)
        apply_descriptor(descriptor, state)
        return cls(tuple(state))

    def encode(self) -> bytes:
        """A descriptor with Apple's packets, which writes every register that the task uses."""
        return encode_descriptor(self.words, coefficients=self.reads_coefficients)

    def replace(self, **fields: int | Sequence[int]) -> Self:
        if "source2_dma" in fields:
            fields["source2_mode"] = SourceMode.DMA if fields.pop("source2_dma") else SourceMode.L2
        return type(self)(with_fields(self.words, fields))

    def with_bars(self, bars: Mapping[int, int]) -> Self:
        """The same task, with each BAR number that `bars` has replaced by its entry."""
        numbers = {name: getattr(self, name) for name in _BAR_FIELDS}
        return self.replace(**{name: bars.get(bar, bar) for name, bar in numbers.items()})

    def __getattr__(self, name: str) -> int:
        if name not in _SCALARS:
            raise AttributeError(f"a task has no single field named {name!r}")
        slot, lsb, mask = _SCALARS[name]
        return self.words[slot] >> lsb & mask

    def per_core(self, name: str) -> list[int]:
        """A field that each logical core has, such as `coeff_base`."""
        register, field, slot = FIELDS[name]
        return [field.extract(word) for word in self.words[slot : slot + register.count]]

    def fields(self) -> dict[str, int | list[int]]:
        return {n: getattr(self, n) if n in _SCALARS else self.per_core(n) for n in FIELDS}

    def nonzero_fields(self) -> dict[str, int | list[int]]:
        return {n: v for n, v in self.fields().items() if (any(v) if isinstance(v, list) else v)}

    def __repr__(self) -> str:
        shown = (f"{name}={value}" for name, value in self.nonzero_fields().items())
        return f"Task({', '.join(shown)})"

    @property
    def source2_dma(self) -> int:
        """1 if source 2's mode is one of the two that use DMA. `replace` takes this name too."""
        return int(self.source2_mode in (SourceMode.DMA_AND_KEEP, SourceMode.DMA))

    @property
    def on_cores(self) -> bool:
        return self.task_type == TaskType.CORES

    @property
    def reduces(self) -> bool:
        return self.task_type in _REDUCING

    @property
    def has_source2(self) -> bool:
        return self.task_type in _TWO_SOURCES

    @property
    def accumulates(self) -> bool:
        return self.on_cores and self.op_mode == OpMode.CONVOLUTION

    @property
    def integer_mode(self) -> bool:
        return self.accumulates and self.source1_format != Format.FP16

    @property
    def stores_weights(self) -> bool:
        return self.on_cores and not self.kernel_mode

    @property
    def has_table(self) -> bool:
        return self.on_cores and self.nonlinear_mode == Nonlinear.TABLE

    @property
    def reads_coefficients(self) -> bool:
        per_channel = self.on_cores and bool(self.bias_mode or self.channel_scales)
        return self.stores_weights or self.has_table or per_channel

    @property
    def kernel_shape(self) -> tuple[int, int, int, int, int]:
        """Groups, output channels, the inputs that each of them reads, rows and columns."""
        inputs = self.unicast_channels if self.unicast else self.in_channels
        return self.groups, self.out_channels, inputs, self.kernel_height, self.kernel_width

    @property
    def out_shape(self) -> Shape:
        """Before any reduction."""
        return self.groups, self.out_channels, self.out_height, self.out_width

    @property
    def in_shape(self) -> Shape:
        """Source 1, once it is broadcast."""
        if self.on_cores:
            return self.groups, self.in_channels, self.in_height, self.in_width
        return self.out_shape

    @property
    def operations(self) -> int:
        """Elements that the task combines: outputs times the window of each."""
        return prod(self.out_shape) * (prod(self.kernel_shape[2:]) if self.on_cores else 1)

    @property
    def macs(self) -> int:
        """Useful MACs. Padding counts; stored zero taps, biases, copies and maxima do not."""
        return self.operations if self.accumulates else 0

    @property
    def source1(self) -> Tensor:
        return self._source("source1", self.in_shape, self.source1_mode != SourceMode.L2)

    @property
    def kept_source1(self) -> Tensor | None:
        """The copy of source 1 that the task leaves in L2."""
        if self.source1_mode != SourceMode.DMA_AND_KEEP:
            return None
        return self._source("source1", self.in_shape, dma=False)

    @property
    def source2(self) -> Tensor | None:
        if not self.has_source2:
            return None
        if self.task_type == TaskType.OFFSET_GAIN:
            shape = (self.groups, 1 if self.source2_broadcast_c else self.out_channels, 2, 1)
            return self._tensor("source2", shape, self.source2_dma, self.source2_transposed)
        return self._source("source2", self.out_shape, self.source2_dma)

    @property
    def result(self) -> Tensor:
        shape = (self.groups, self.out_channels, 1, 1) if self.reduces else self.out_shape
        transposed = self.cores_transposed if self.on_cores else self.planar_transposed
        return self._tensor("result", shape, self.result_mode != ResultMode.L2, transposed)

    def tensors(self) -> dict[str, Tensor]:
        """Every tensor in use, by the prefix of its address registers, such as `dma_source1`."""
        roles = [("source1", self.source1), ("source1", self.kept_source1)]
        roles += [("source2", self.source2), ("result", self.result)]
        return {f"{'l2' if t.in_l2 else 'dma'}_{role}": t for role, t in roles if t is not None}

    @property
    def l2_bytes(self) -> int:
        return max((t.end for t in self.tensors().values() if t.in_l2), default=0)

    def _source(self, role: str, shape: Shape, dma: int) -> Tensor:
        channels, rows, columns = (
            1 if getattr(self, f"{role}_broadcast_{axis}") else length
            for axis, length in zip("chw", shape[1:], strict=True)
        )
        transposed = getattr(self, f"{role}_transposed")
        return self._tensor(role, (shape[0], channels, rows, columns), dma, transposed)

    def _tensor(self, role: str, shape: Shape, dma: int, transposed: int) -> Tensor:
        base, group, channel, row = (
            getattr(self, f"{'dma' if dma else 'l2'}_{role}_{part}")
            for part in ("base", "group_stride", "channel_stride", "row_stride")
        )
        format = Format(getattr(self, f"{role}_format"))
        zero_point = 0 if format == Format.FP16 else getattr(self, f"{role}_zero_point")
        if format == Format.INT8 and zero_point > 127:
            zero_point -= 256
        bar = getattr(self, f"{role}_bar") if dma else None
        return Tensor(bar, base, shape, (group, channel, row), format, bool(transposed), zero_point)
