"""One task: its register fields by name, and what follows from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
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
    L2_RING_BYTES,
    Format,
    Nonlinear,
    OpMode,
    ResultMode,
    SourceMode,
    TaskType,
)
from ane_golden.tensor import Shape, Tensor, align

_SCALARS = {
    name: (slot, field.lsb, (1 << field.width) - 1)
    for name, (register, field, slot) in FIELDS.items()
    if register.count == 1
}
_BAR_FIELDS = ("source1_bar", "source2_bar", "result_bar", "kernel_bar")
_BY_DMA = (SourceMode.DMA_AND_KEEP, SourceMode.DMA)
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
        names = (*_BAR_FIELDS, "table_bar") if self.table_bar_enable else _BAR_FIELDS
        numbers = {name: getattr(self, name) for name in names}
        return self.replace(**{name: bars.get(bar, bar) for name, bar in numbers.items()})

    def __getattr__(self, name: str) -> int:
        if name not in _SCALARS:
            raise AttributeError(f"a task has no single field named {name!r}")
        slot, lsb, mask = _SCALARS[name]
        value = self.__dict__[name] = self.words[slot] >> lsb & mask
        return value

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

    @cached_property
    def source2_dma(self) -> int:
        """1 if source 2's mode is one of the two that use DMA. `replace` takes this name too."""
        return int(self.source2_mode in _BY_DMA)

    @cached_property
    def on_cores(self) -> bool:
        return self.task_type == TaskType.CORES

    @cached_property
    def pools(self) -> bool:
        return self.task_type == TaskType.POOL

    @cached_property
    def reduces(self) -> bool:
        return self.task_type in _REDUCING

    @cached_property
    def has_source2(self) -> bool:
        return self.task_type in _TWO_SOURCES

    @cached_property
    def is_pointwise(self) -> bool:
        """Each result depends on its own place in the sources alone, so it can work in place."""
        if not self.on_cores:
            return not self.reduces and not self.pools
        moves = self.pad_x or self.pad_y or self.stride_x * self.stride_y > 1
        return self.op_mode == OpMode.COPY and not moves

    @cached_property
    def accumulates(self) -> bool:
        return self.on_cores and self.op_mode == OpMode.CONVOLUTION

    @cached_property
    def integer_mode(self) -> bool:
        return self.accumulates and self.source1_format != Format.FP16

    @cached_property
    def stores_weights(self) -> bool:
        return self.on_cores and not self.kernel_mode

    @cached_property
    def has_table(self) -> bool:
        return self.on_cores and self.nonlinear_mode == Nonlinear.TABLE

    @cached_property
    def shares_table(self) -> bool:
        """The table lies at `table_base`, and not in each block."""
        return self.has_table and bool(self.strided_kernel)

    @cached_property
    def has_palette(self) -> bool:
        return bool(self.palette) and not self.strided_kernel

    @cached_property
    def has_chunks(self) -> bool:
        per_channel = self.on_cores and bool(self.bias_mode or self.channel_scales)
        return self.stores_weights or per_channel

    @cached_property
    def reads_blocks(self) -> bool:
        """The task reads from the kernel BAR."""
        return self.has_chunks or (self.has_table and not self.shares_table)

    @cached_property
    def reads_coefficients(self) -> bool:
        return self.has_chunks or self.has_table

    @cached_property
    def chains_result(self) -> bool:
        return self.result_mode == ResultMode.CHAINED

    @cached_property
    def source_roles(self) -> tuple[str, ...]:
        return ("source1", "source2") if self.has_source2 else ("source1",)

    @cached_property
    def chained_sources(self) -> list[str]:
        """The sources, `source1` or `source2`, that the previous task hands over."""
        return [r for r in self.source_roles if getattr(self, f"{r}_mode") == SourceMode.CHAINED]

    @cached_property
    def dma_roles(self) -> list[str]:
        """Which of `source1`, `source2` and `result` go by DMA. Results number modes alike."""
        return [r for r in (*self.source_roles, "result") if getattr(self, f"{r}_mode") in _BY_DMA]

    def interleave_field(self, role: str) -> str:
        """The name of the field that gives a DMA tensor's interleave."""
        if role == "source2" and self.source2_interleave:
            return "source2_interleave"
        return "result_interleave" if role == "result" else "source_interleave"

    @cached_property
    def upsample(self) -> tuple[int, int]:
        """Oy and Ox."""
        return (self.upsample_y or 1, self.upsample_x or 1) if self.on_cores else (1, 1)

    @cached_property
    def spread(self) -> int:
        """Kernels for each output channel, in the order `[oy][ox]`."""
        return prod(self.upsample)

    @cached_property
    def kernel_shape(self) -> tuple[int, int, int, int, int]:
        """Groups, kernels (`spread` an output channel), the inputs of each, rows and columns."""
        inputs = self.unicast_channels if self.unicast else self.in_channels
        kernels = self.out_channels * self.spread
        return self.groups, kernels, inputs, self.kernel_height, self.kernel_width

    @cached_property
    def stored_kernel_shape(self) -> tuple[int, int, int, int, int]:
        """With rows and columns rounded up to multiples of the strides."""
        *outer, rows, columns = self.kernel_shape
        rows, columns = align(rows, self.stride_y or 1), align(columns, self.stride_x or 1)
        return outer[0], outer[1], outer[2], rows, columns

    @cached_property
    def out_shape(self) -> Shape:
        """Before any reduction or spreading."""
        return self.groups, self.out_channels, self.out_height, self.out_width

    @cached_property
    def result_shape(self) -> Shape:
        groups, channels, rows, columns = self.out_shape
        if self.reduces:
            return groups, channels, 1, 1
        return groups, channels, rows * self.upsample[0], columns * self.upsample[1]

    @cached_property
    def in_shape(self) -> Shape:
        """Source 1, once it is broadcast."""
        if not self.on_cores and not self.pools:
            return self.out_shape
        channels = self.out_channels if self.pools else self.in_channels
        return self.groups, channels, self.in_height, self.in_width

    @cached_property
    def operations(self) -> int:
        """Elements that the task combines: outputs times the window of each."""
        if self.on_cores:
            return prod(self.result_shape) * prod(self.kernel_shape[2:])
        return prod(self.out_shape) * (prod(self.kernel_shape[3:]) if self.pools else 1)

    @cached_property
    def macs(self) -> int:
        """Useful MACs. Padding counts; taps outside the kernel, biases and other modes do not."""
        return self.operations if self.accumulates else 0

    @cached_property
    def source1(self) -> Tensor:
        return self._source("source1", self.source1_mode)

    @cached_property
    def source2(self) -> Tensor | None:
        return self._source("source2", self.source2_mode) if self.has_source2 else None

    @cached_property
    def kept_source1(self) -> Tensor | None:
        """The copy of source 1 that the task leaves in L2."""
        kept = self.source1_mode == SourceMode.DMA_AND_KEEP
        return self._source("source1", SourceMode.L2) if kept else None

    @cached_property
    def kept_source2(self) -> Tensor | None:
        kept = self.has_source2 and self.source2_mode == SourceMode.DMA_AND_KEEP
        return self._source("source2", SourceMode.L2) if kept else None

    @cached_property
    def result(self) -> Tensor:
        transposed = self.cores_transposed if self.on_cores else self.planar_transposed
        return self._tensor("result", self.result_shape, self.result_mode, transposed)

    def tensors(self) -> dict[str, Tensor]:
        """Every tensor in memory, by the prefix of its address registers, such as `dma_source1`."""
        roles = [("source1", self.source1), ("source1", self.kept_source1)]
        roles += [("source2", self.source2), ("source2", self.kept_source2)]
        roles += [("result", self.result)]
        return {f"{'l2' if t.in_l2 else 'dma'}_{r}": t for r, t in roles if t and not t.chained}

    @cached_property
    def l2_bytes(self) -> int:
        in_l2 = (tensor for tensor in self.tensors().values() if tensor.in_l2)
        return max((L2_RING_BYTES if t.wraps else t.end for t in in_l2), default=0)

    def _source(self, role: str, mode: int) -> Tensor:
        groups, *full = self.in_shape
        channels, rows, columns = (
            1 if getattr(self, f"{role}_broadcast_{axis}") else length
            for axis, length in zip("chw", full, strict=True)
        )
        if role == "source2" and self.task_type == TaskType.OFFSET_GAIN:
            rows, columns = 2, 1
        transposed = getattr(self, f"{role}_transposed")
        return self._tensor(role, (groups, channels, rows, columns), mode, transposed)

    def _tensor(self, role: str, shape: Shape, mode: int, transposed: int) -> Tensor:
        if mode == SourceMode.CHAINED:
            return Tensor(None, 0, shape, (0, 0, 0), chained=True)
        base, group, channel, row = (
            getattr(self, f"{'dma' if mode in _BY_DMA else 'l2'}_{role}_{part}")
            for part in ("base", "group_stride", "channel_stride", "row_stride")
        )
        format = Format(getattr(self, f"{role}_format"))
        zero_point = 0 if format == Format.FP16 else getattr(self, f"{role}_zero_point")
        if format == Format.INT8 and zero_point > 127:
            zero_point -= 256
        strides = (group, channel, row)
        tensor = Tensor(None, base, shape, strides, format, bool(transposed), zero_point)
        if mode not in _BY_DMA:
            wraps = not self.flat_l2 and tensor.end > L2_RING_BYTES
            return replace(tensor, wraps=True) if wraps else tensor
        return replace(
            tensor,
            bar=getattr(self, f"{role}_bar"),
            interleave=getattr(self, self.interleave_field(role)) or 1,
            fp32=bool(getattr(self, f"{role}_fp32")),
            first_column=self.pixel_offset if role == "result" else 0,
        )
