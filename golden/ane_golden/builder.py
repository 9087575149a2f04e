"""Building a program task by task: one method for each kind of task."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from ane_golden import tables
from ane_golden.activation import Table
from ane_golden.addressing import source_fields, task_between, with_blocks
from ane_golden.assembler import Assembler, as_nchw, check_options, stored_as
from ane_golden.checks import check_modes, check_size
from ane_golden.coefficients import Coefficients, bias_dtype, pack_coefficients
from ane_golden.errors import InputError
from ane_golden.fp16 import Array
from ane_golden.program import CONSTANT_BAR
from ane_golden.regmap.modes import (
    LOGICAL_CORES,
    MAX_OCG_SIZE,
    FinalFunction,
    Format,
    Nonlinear,
    OpMode,
    PlanarOp,
    Reduction,
    SecondOperand,
    TaskType,
)
from ane_golden.task import Task
from ane_golden.tensor import DTYPES, Shape, Tensor

Pair = tuple[int, int]
Activation = str | Table | Sequence[Table] | None
"""Nothing, "relu", a name in `tables.NAMED`, a table, or a table for each logical core."""

_FP16 = DTYPES[Format.FP16]


@dataclass(frozen=True)
class StoredKernel:
    """Dense blocks that are already in memory, such as those that an earlier task writes.

    `shape` is the inputs, rows and columns of one output channel's kernel. Logical core i has
    `sizes[i]` bytes at `bases[i]` from BAR `bar`.
    """

    bar: int
    bases: Sequence[int]
    sizes: Sequence[int]
    shape: tuple[int, int, int]
    format: Format = Format.FP16
    has_biases: bool = False


class CoreOptions(TypedDict, total=False):
    """What every task on the cores takes. Pairs are (rows, columns); padding is (top, left)."""

    stride: int | Pair
    padding: int | Pair
    acc_bias: float
    scale: float
    shift: int
    activation: Activation
    source_relu: bool
    keep: Tensor | None
    """Where in L2 to leave a copy of a source that comes by DMA."""
    in_shape: Sequence[int]
    """The shape that the source is broadcast to."""
    active_ne: int
    ocg_size: int


class PlanarOptions(TypedDict, total=False):
    """What every planar task takes, in the order that it applies."""

    keep: Tensor | None
    relu_a: bool
    relu_b: bool
    negate_a: bool
    negate_b: bool
    op: PlanarOp
    scale: float
    bias: float
    absolute: bool
    relu: bool


class Builder(Assembler):
    """Each method appends one task, sized by its result, and returns it.

    A source axis of length 1 is broadcast. With `junk`, the coefficient bytes that the engine
    must skip are random instead of zero.
    """

    def __init__(self, *, junk: np.random.Generator | None = None) -> None:
        super().__init__()
        self._junk = junk

    def convolve(
        self,
        source: Tensor,
        result: Tensor,
        weights: ArrayLike | StoredKernel,
        *,
        bias: ArrayLike | None = None,
        scales: ArrayLike | None = None,
        unicast: bool = False,
        sparse: bool | None = None,
        mask_only: bool = False,
        **options: Unpack[CoreOptions],
    ) -> Task:
        """`weights` is `[groups * channels, inputs, rows, columns]`, or has the groups apart.

        With `unicast`, each output channel reads its own inputs. An 8-bit source takes integer
        weights (uint8 if the array is, else int8) and biases, and may take per-channel `scales`.
        """
        if isinstance(weights, StoredKernel):
            if bias is not None or scales is not None or sparse or mask_only:
                raise InputError("a stored kernel is dense, and its blocks hold its biases")
            task, own_tables = self._core_task(source, result, weights.shape, unicast, options)
            if own_tables:
                raise InputError("a stored kernel has no table; apply it in a later task")
            task = task.replace(kernel_format=weights.format, bias_mode=weights.has_biases)
            return self.add(with_blocks(task, weights.bar, weights.bases, weights.sizes))

        array = np.asarray(weights)
        outputs = result.shape[:2]
        if array.shape[:-3] not in (outputs, (outputs[0] * outputs[1],)):
            raise InputError(f"weights {array.shape} do not suit a result of {result.shape}")
        format = Format.FP16
        if source.format != Format.FP16:
            format = Format.UINT8 if array.dtype == np.uint8 else Format.INT8
        task, own_tables = self._core_task(source, result, array.shape[-3:], unicast, options)
        if sparse is None:
            sparse = mask_only or task.stride_x * task.stride_y > 1
        task = task.replace(kernel_format=format, sparse=sparse, small_source=sparse)
        task = task.replace(palette=mask_only, mask_only=mask_only)
        array = stored_as(array, DTYPES[format], "the weights").reshape(task.kernel_shape)
        return self._add_core_task(task, own_tables, options, array, bias, scales)

    def sum(
        self,
        source: Tensor,
        result: Tensor,
        window: int | Pair = 1,
        *,
        inputs: int | None = 1,
        bias: ArrayLike | None = None,
        scales: ArrayLike | None = None,
        **options: Unpack[CoreOptions],
    ) -> Task:
        """Add up a window over each channel's own `inputs`, or over all channels if None."""
        task, own_tables = self._window_task(source, result, window, inputs, options)
        return self._add_core_task(task, own_tables, options, None, bias, scales)

    def maximum(
        self,
        source: Tensor,
        result: Tensor,
        window: int | Pair = 1,
        *,
        inputs: int | None = 1,
        **options: Unpack[CoreOptions],
    ) -> Task:
        """As `sum`, but the largest element; padding is ignored."""
        task, own_tables = self._window_task(source, result, window, inputs, options)
        task = task.replace(op_mode=OpMode.MAXIMUM, ocg_size=0 if own_tables else task.ocg_size)
        return self._add_core_task(task, own_tables, options)

    def copy(self, source: Tensor, result: Tensor, **options: Unpack[CoreOptions]) -> Task:
        """Move, transpose, pad, convert or activate, keeping the whole FP16 range."""
        task, own_tables = self._window_task(source, result, (1, 1), 1, options)
        return self._add_core_task(task.replace(op_mode=OpMode.COPY), own_tables, options)

    def elementwise(
        self, a: Tensor, b: Tensor | None, result: Tensor, **options: Unpack[PlanarOptions]
    ) -> Task:
        """`op(a, b) * scale + bias`, where a missing `b` is 0."""
        kind = TaskType.UNARY if b is None else TaskType.BINARY
        return self.add(_planar_task(kind, a, b, result, result.shape, options))

    def offset_gain(
        self, a: Tensor, rows: Tensor, result: Tensor, **options: Unpack[PlanarOptions]
    ) -> Task:
        """`op(a, offset) * gain`, where `rows` is `[groups, channels, 2, 1]`: offsets, gains."""
        if rows.shape[2:] != (2, 1):
            raise InputError(f"offsets and gains need shape (G, C, 2, 1), not {rows.shape}")
        return self.add(_planar_task(TaskType.OFFSET_GAIN, a, rows, result, result.shape, options))

    def reduce(
        self,
        a: Tensor,
        b: Tensor | None,
        result: Tensor,
        *,
        reduction: Reduction = Reduction.SUM,
        final_scale: float = 1.0,
        epsilon: float = 0.0,
        final_function: FinalFunction = FinalFunction.NONE,
        **options: Unpack[PlanarOptions],
    ) -> Task:
        """As `elementwise`, then reduce over rows and columns to `[groups, channels, 1, 1]`."""
        if result.shape[2:] != (1, 1):
            raise InputError(f"a reduction's result needs shape (G, C, 1, 1), not {result.shape}")
        rows, columns = (max(a.shape[axis], (b or a).shape[axis]) for axis in (2, 3))
        kind = TaskType.REDUCE_UNARY if b is None else TaskType.REDUCE_BINARY
        task = _planar_task(kind, a, b, result, (*result.shape[:2], rows, columns), options)
        return self.add(
            task.replace(
                reduction=reduction,
                final_scale=int(stored_as(final_scale, np.dtype("f4"), "final_scale").view("u4")),
                epsilon=_half(epsilon, "epsilon"),
                final_function=final_function,
            )
        )

    def _window_task(
        self,
        source: Tensor,
        result: Tensor,
        window: int | Pair,
        inputs: int | None,
        options: CoreOptions,
    ) -> tuple[Task, list[Table]]:
        channels = as_nchw(options.get("in_shape", source.shape))[1]
        kernel = (inputs or channels, *as_pair(window, "window"))
        task, own_tables = self._core_task(source, result, kernel, inputs is not None, options)
        return task.replace(kernel_mode=1), own_tables

    def _core_task(
        self,
        source: Tensor,
        result: Tensor,
        kernel: Sequence[int],
        unicast: bool,
        options: CoreOptions,
    ) -> tuple[Task, list[Table]]:
        check_options(options, CoreOptions.__annotations__)
        in_shape = (result.shape[0], *as_nchw(options.get("in_shape", source.shape))[1:])
        if not unicast and kernel[0] != in_shape[1]:
            raise InputError(
                f"the kernel reads {kernel[0]} channels of a source with {in_shape[1]}"
            )
        channels = result.shape[1]
        active_ne = options.get("active_ne", _log2_up(min(channels, LOGICAL_CORES)))
        ocg_size = 0 if unicast else min(MAX_OCG_SIZE, _log2_up(-(-channels >> active_ne)))
        nonlinear, own_tables = _activation(
            options.get("activation"), min(1 << active_ne, channels)
        )
        stride = as_pair(options.get("stride", 1), "stride")
        padding = as_pair(options.get("padding", 0), "padding")
        task = task_between(source, in_shape, options.get("keep"), result, result.shape).replace(
            cores_transposed=result.transposed,
            source1_relu=options.get("source_relu", False),
            kernel_height=kernel[1],
            kernel_width=kernel[2],
            stride_y=stride[0],
            stride_x=stride[1],
            pad_y=padding[0],
            pad_x=padding[1],
            unicast=unicast,
            unicast_channels=kernel[0] if unicast else 1,
            active_ne=active_ne,
            ocg_size=options.get("ocg_size", ocg_size),
            nonlinear_mode=nonlinear,
            acc_bias=_half(options.get("acc_bias", 0), "acc_bias"),
            post_scale=_half(_prescaled(options.get("scale", 1), own_tables), "scale"),
            post_right_shift=options.get("shift", 0),
        )
        return task, own_tables

    def _add_core_task(
        self,
        task: Task,
        own_tables: list[Table],
        options: CoreOptions,
        weights: Array | None = None,
        bias: ArrayLike | None = None,
        scales: ArrayLike | None = None,
    ) -> Task:
        task = task.replace(bias_mode=bias is not None, channel_scales=scales is not None)
        if not task.reads_coefficients:
            return self.add(task)
        check_modes(task.replace(kernel_bar_enable=1))
        check_size(task, len(self.tasks))
        if bias is not None:
            bias = _per_channel(stored_as(bias, bias_dtype(task), "the biases"), task)
        if scales is not None:
            if options.get("scale", 1) != 1:
                raise InputError("per-channel scales replace `scale`; give one or the other")
            scales = _per_channel(stored_as(_prescaled(scales, own_tables), _FP16, "scales"), task)
        blocks = pack_coefficients(
            task, Coefficients(weights, bias, scales, own_tables), self._junk
        )
        bases = [self.constant_bytes(block) for block in blocks]
        return self.add(with_blocks(task, CONSTANT_BAR, bases, [len(block) for block in blocks]))


def as_pair(value: int | Pair, what: str) -> Pair:
    array = np.asarray(value)
    if array.dtype.kind not in "iu" or array.shape not in ((), (2,)):
        raise InputError(f"{what} is one integer, or two for rows and columns, not {value!r}")
    rows, columns = np.resize(array, 2).tolist()
    return rows, columns


def _log2_up(count: int) -> int:
    return (count - 1).bit_length()


def _half(value: ArrayLike, what: str) -> int:
    return int(stored_as(value, _FP16, what).view("<u2"))


def _per_channel(values: Array, task: Task) -> Array:
    shape = task.kernel_shape[:2]
    if values.size not in (1, shape[0] * shape[1]):
        raise InputError(f"{values.size} biases or scales for {shape[0] * shape[1]} channels")
    return np.resize(values, shape)


def _prescaled(scale: ArrayLike, own_tables: list[Table]) -> ArrayLike:
    factors = {table.input_scale for table in own_tables} or {1.0}
    if len(factors) > 1:
        raise InputError("the tables of one task must have the same input_scale")
    return scale if factors == {1.0} else np.asarray(scale, np.float64) * factors.pop()


def _activation(activation: Activation, cores: int) -> tuple[Nonlinear, list[Table]]:
    if activation is None or activation == "relu":
        return Nonlinear.RELU if activation else Nonlinear.NONE, []
    if isinstance(activation, str):
        if activation not in tables.NAMED:
            known = ", ".join(["relu", *tables.NAMED])
            raise InputError(f"unknown activation {activation!r}; give a table or one of: {known}")
        activation = tables.NAMED[activation]()
    if callable(activation) and not isinstance(activation, Table):
        raise InputError("an activation cannot be a function; make a table with tables.tabulate")
    own_tables = [activation] * cores if isinstance(activation, Table) else list(activation)
    if len(own_tables) < cores:
        raise InputError(f"{len(own_tables)} tables for {cores} logical cores")
    return Nonlinear.TABLE, own_tables


def _planar_task(
    kind: TaskType,
    a: Tensor,
    b: Tensor | None,
    result: Tensor,
    shape: Shape,
    options: PlanarOptions,
) -> Task:
    check_options(options, PlanarOptions.__annotations__)
    task = task_between(a, shape, options.get("keep"), result, shape).replace(
        task_type=kind,
        planar_transposed=result.transposed,
        source1_relu=options.get("relu_a", False),
        negate_source1=options.get("negate_a", False),
        planar_op=options.get("op", PlanarOp.ADD),
        planar_scale=_half(options.get("scale", 1), "scale"),
        planar_bias=_half(options.get("bias", 0), "bias"),
        planar_abs=options.get("absolute", False),
        planar_relu=options.get("relu", False),
    )
    if b is None:
        return task
    negated = options.get("negate_b", False)
    return task.replace(
        source2_dma=not b.in_l2,
        source2_relu=options.get("relu_b", False),
        second_operand=SecondOperand.NEGATED_SOURCE if negated else SecondOperand.SOURCE,
        **source_fields(
            "source2", b, (*shape[:2], 2, 1) if kind == TaskType.OFFSET_GAIN else shape
        ),
    )
