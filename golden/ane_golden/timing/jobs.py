"""One pass through the datapath, with only what its timing depends on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple, Self

from ane_golden.chunks import sparse_multiple
from ane_golden.coefficients import blocks_of
from ane_golden.regmap.modes import FinalFunction, Format, OpMode, Padding, TaskType
from ane_golden.task import Task
from ane_golden.tensor import Tensor, align


class Unit(Enum):
    """The parts of the finisher."""

    COMBINER = auto()
    READOUT = auto()
    TABLE = auto()
    PLANAR = auto()
    REDUCER = auto()
    RECIPROCAL = auto()
    RSQRT = auto()


class Access(NamedTuple):
    """How a tensor is read or written."""

    in_l2: bool = True
    item: int = 2
    transposed: bool = False
    interleave: int = 1
    one_column: bool = False
    unaligned: bool = False
    """FP32, or a result whose rows start within a run."""

    @classmethod
    def of(cls, tensor: Tensor, columns: int) -> Self:
        return cls(
            tensor.in_l2,
            2 if tensor.format == Format.FP16 else 1,
            tensor.transposed,
            tensor.interleave,
            tensor.shape[3] < columns,
            tensor.fp32 or (tensor.first_column % 16 != 0 and tensor.interleave == 1),
        )

    @property
    def scattered(self) -> bool:
        return self.transposed or self.interleave > 1 or self.unaligned


class Axis(NamedTuple):
    input: int
    output: int
    kernel: int = 1
    stride: int = 1
    pad: int = 0

    @property
    def stored(self) -> int:
        """The kernel, rounded up to the stride."""
        return align(self.kernel, self.stride)


@dataclass(frozen=True, kw_only=True)
class Kernel:
    """What the cores multiply by."""

    bytes: int = 0
    """In all the blocks."""
    logical_cores: int = 1
    chunk: int = 1
    unicast: bool = False
    spread: tuple[int, int] = (1, 1)
    integer: bool = False
    biases: int = 0
    """Commands for each channel ahead of its weights: biases and scales."""
    all_taps: bool = False
    padding: int = 0
    """What a sparse chunk's channels are padded to. 0 for a dense one."""
    mask_slots: int = 8
    block_a_chunk: bool = False


@dataclass(frozen=True, kw_only=True)
class Job:
    """With no `kernel`, the elements go round the cores. A tile reads each of the `sources` once,
    or if there is only one, `inputs` channels of it."""

    groups: int
    channels: int
    y: Axis
    x: Axis
    sources: tuple[Access, ...]
    result: Access
    units: frozenset[Unit]
    inputs: int = 1
    kernel: Kernel | None = None
    edges: bool = False
    joined: tuple[Access, ...] = ()
    """What the second task of a chained pair reads for each run of results."""
    reuses: bool = False
    """That is what the first task copies, so a wide engine reads it only once."""
    tables: int = 0


def jobs_of(task: Task, producer: Task | None) -> Iterator[Job]:
    """A copy for each source that stays in L2, and then the task, unless it runs with the next."""
    for source, kept in ((task.source1, task.kept_source1), (task.source2, task.kept_source2)):
        if source and kept:
            groups, channels, rows, columns = source.stored_shape
            yield Job(
                groups=groups,
                channels=channels,
                y=Axis(rows, rows),
                x=Axis(columns, columns),
                sources=(Access.of(source, 1)._replace(transposed=False),),
                result=Access.of(kept, 1)._replace(transposed=False),
                units=frozenset(),
            )
    if task.chains_result:
        return
    job = _job(producer or task)
    if producer:
        job = replace(
            job,
            result=Access.of(task.result, 1),
            units=job.units | _units(task),
            joined=_sources(task),
            reuses=producer.op_mode == OpMode.COPY
            and producer.source1 in (task.source1, task.source2),
        )
    yield job


def _job(task: Task) -> Job:
    groups, channels, rows, columns = task.out_shape
    y, x = Axis(rows, rows), Axis(columns, columns)
    if windowed := task.on_cores or task.pools:
        y = Axis(task.in_height, rows, task.kernel_height, task.stride_y, task.pad_y)
        x = Axis(task.in_width, columns, task.kernel_width, task.stride_x, task.pad_x)
    return Job(
        groups=groups,
        channels=channels,
        y=y,
        x=x,
        sources=_sources(task),
        result=Access.of(task.result, 1),
        units=_units(task),
        inputs=task.kernel_shape[2] if task.on_cores else 1,
        kernel=_kernel(task) if task.accumulates else None,
        edges=windowed and task.padding_mode == Padding.EDGE,
        tables=task.has_table * min(1 << task.active_ne, channels),
    )


def _sources(task: Task) -> tuple[Access, ...]:
    tensors = [
        task.source1,
        task.source2,
        *[task.source2] * (task.task_type == TaskType.OFFSET_GAIN),
    ]
    return tuple(Access.of(each, task.in_shape[3]) for each in tensors if each and not each.chained)


def _units(task: Task) -> frozenset[Unit]:
    used = {
        Unit.COMBINER: task.on_cores and task.op_mode != OpMode.CONVOLUTION,
        Unit.READOUT: task.on_cores,
        Unit.TABLE: task.has_table,
        Unit.PLANAR: not task.on_cores,
        Unit.REDUCER: task.reduces,
        Unit.RECIPROCAL: task.reduces and task.final_function == FinalFunction.RECIPROCAL,
        Unit.RSQRT: task.reduces and task.final_function == FinalFunction.RSQRT,
    }
    return frozenset(unit for unit, is_used in used.items() if is_used)


def _kernel(task: Task) -> Kernel:
    return Kernel(
        bytes=sum(block.size for block in blocks_of(task)) if task.has_chunks else 0,
        logical_cores=1 << task.active_ne,
        chunk=1 << task.ocg_size,
        unicast=bool(task.unicast),
        spread=task.upsample,
        integer=task.integer_mode,
        biases=task.bias_mode * (1 + task.integer_mode) + bool(task.acc_bias) + task.channel_scales,
        all_taps=task.stores_weights and not task.nominal_taps,
        padding=sparse_multiple(task) * (task.stores_weights and task.sparse),
        mask_slots=8 << task.wide_masks,
        block_a_chunk=bool(task.strided_kernel),
    )
