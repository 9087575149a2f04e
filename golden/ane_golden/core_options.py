"""The builder's options for a task on the cores, and the fields that they set."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike

from ane_golden import tables
from ane_golden.activation import Table
from ane_golden.addressing import task_between
from ane_golden.assembler import as_nchw, check_options
from ane_golden.conversions import half_bits
from ane_golden.errors import InputError
from ane_golden.needs import check_table
from ane_golden.regmap.features import Features
from ane_golden.regmap.modes import (
    UPSAMPLES,
    Format,
    Nonlinear,
    Padding,
)
from ane_golden.regmap.numerics import Numerics
from ane_golden.task import Task
from ane_golden.tensor import Tensor

Pair = tuple[int, int]
Activation = str | Table | Sequence[Table] | None
"""Nothing, "relu", a name in `tables.NAMED`, a table, or a table for each logical core."""


@dataclass(frozen=True)
class StoredKernel:
    """Dense blocks that are already in memory, such as those that an earlier task writes.

    `shape` is the inputs, rows and columns of one output channel's kernel. Logical core i has
    `sizes[i]` bytes at `bases[i]` from BAR `bar`. With `ocg_size`, the blocks suit only that
    chunk size, on as many cores as there are `bases`. `strides`, between groups and between
    chunks, make it a strided kernel, which only the M4 has. `tensor` is where to write the weights.
    """

    bar: int
    bases: Sequence[int]
    sizes: Sequence[int]
    shape: tuple[int, int, int]
    format: Format = Format.FP16
    has_biases: bool = False
    ocg_size: int | None = None
    strides: Pair | None = None
    tensor: Tensor | None = None


class WindowOptions(TypedDict, total=False):
    """Pairs are (rows, columns); padding is (top, left)."""

    stride: int | Pair
    padding: int | Pair
    padding_mode: Padding
    in_shape: Sequence[int]
    """The shape that the source is broadcast to."""


class CoreOptions(WindowOptions, total=False):
    """What every task on the cores takes."""

    upsample: int | Pair
    """1 or 2. Each channel of a convolution then has a kernel for each place in that pattern."""
    acc_bias: float
    scale: float
    shift: int
    activation: Activation
    source_relu: bool
    keep: Tensor | None
    """Where in L2 to leave a copy of a source that comes by DMA."""
    active_ne: int
    ocg_size: int
    strided: bool
    """M4 only: each chunk is a block of its own, and the cores share one table."""


def as_pair(value: int | Pair, what: str) -> Pair:
    array = np.asarray(value)
    if array.dtype.kind not in "iu" or array.shape not in ((), (2,)):
        raise InputError(f"{what} is one integer, or two for rows and columns, not {value!r}")
    rows, columns = np.resize(array, 2).tolist()
    return rows, columns


def window_fields(window: Sequence[int], options: WindowOptions) -> dict[str, int]:
    stride = as_pair(options.get("stride", 1), "stride")
    padding = as_pair(options.get("padding", 0), "padding")
    return {
        "kernel_height": window[0],
        "kernel_width": window[1],
        "stride_y": stride[0],
        "stride_x": stride[1],
        "pad_y": padding[0],
        "pad_x": padding[1],
        "padding_mode": options.get("padding_mode", Padding.ZEROS),
    }


def core_task(
    source: Tensor,
    result: Tensor,
    kernel: Sequence[int],
    unicast: bool,
    options: CoreOptions,
    features: Features,
    numerics: Numerics,
) -> tuple[Task, list[Table]]:
    """A convolution with no coefficients yet, and each logical core's table."""
    check_options(options, CoreOptions.__annotations__)
    groups, channels, rows, columns = result.shape
    in_shape = (groups, *as_nchw(options.get("in_shape", source.shape))[1:])
    if not unicast and kernel[0] != in_shape[1]:
        raise InputError(f"the kernel reads {kernel[0]} channels of a source with {in_shape[1]}")
    oy, ox = as_pair(options.get("upsample", 1), "upsample")
    if oy not in UPSAMPLES or ox not in UPSAMPLES or rows % oy or columns % ox:
        raise InputError(f"upsample is 1 or 2 and divides {rows} x {columns}, not {(oy, ox)}")
    active_ne = options.get("active_ne", log2_up(min(channels, features.logical_cores)))
    most = 0 if unicast else log2_up(features.chunk_channels) - log2_up(oy * ox)
    nonlinear, own_tables = _activation(
        options.get("activation"), min(1 << active_ne, channels), numerics
    )
    for table in own_tables if features.tables else ():
        check_table(table, features)
    out_shape = (groups, channels, rows // oy, columns // ox)
    task = task_between(source, in_shape, options.get("keep"), result, out_shape).replace(
        **window_fields(kernel[1:], options),
        upsample_y=oy,
        upsample_x=ox,
        cores_transposed=result.transposed,
        source1_relu=options.get("source_relu", False),
        unicast=unicast,
        unicast_channels=kernel[0] if unicast else 1,
        active_ne=active_ne,
        ocg_size=options.get("ocg_size", min(most, log2_up(-(-channels >> active_ne)))),
        strided_kernel=options.get("strided", False),
        nonlinear_mode=nonlinear,
        acc_bias=half_bits(options.get("acc_bias", 0), "acc_bias"),
        post_scale=half_bits(prescaled(options.get("scale", 1), own_tables), "scale", scale=True),
        post_right_shift=options.get("shift", 0),
    )
    return task, own_tables


def log2_up(count: int) -> int:
    return (count - 1).bit_length()


def prescaled(scale: ArrayLike, own_tables: list[Table]) -> ArrayLike:
    factors = {table.input_scale for table in own_tables} or {1.0}
    if len(factors) > 1:
        raise InputError("the tables of one task must have the same input_scale")
    return scale if factors == {1.0} else np.asarray(scale, np.float64) * factors.pop()


def _activation(
    activation: Activation, cores: int, numerics: Numerics
) -> tuple[Nonlinear, list[Table]]:
    if activation is None or activation == "relu":
        return Nonlinear.RELU if activation else Nonlinear.NONE, []
    if isinstance(activation, str):
        if activation not in tables.NAMED:
            known = ", ".join(["relu", *tables.NAMED])
            raise InputError(f"unknown activation {activation!r}; give a table or one of: {known}")
        activation = tables.NAMED[activation](numerics=numerics)
    if callable(activation) and not isinstance(activation, Table):
        raise InputError("an activation cannot be a function; make a table with tables.tabulate")
    own_tables = [activation] * cores if isinstance(activation, Table) else list(activation)
    if len(own_tables) < cores:
        raise InputError(f"{len(own_tables)} tables for {cores} logical cores")
    for table in own_tables:
        if table.segments != numerics.table_segments:
            raise InputError(
                f"a table of {table.segments} segments, for an engine whose tables have "
                f"{numerics.table_segments}; make it with the builder's `numerics`"
            )
    return Nonlinear.TABLE, own_tables
