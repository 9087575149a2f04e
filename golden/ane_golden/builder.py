"""Building a program task by task: one method for each kind of task."""

from math import prod
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from ane_golden.activation import Table
from ane_golden.addressing import with_blocks, with_constant_blocks
from ane_golden.assembler import as_nchw
from ane_golden.checks import check_modes, check_size
from ane_golden.coefficients import Coefficients, bias_dtype, pack_coefficients
from ane_golden.conversions import stored_as, stored_scale, warn_of_nans
from ane_golden.core_options import (
    CoreOptions,
    Pair,
    StoredKernel,
    as_pair,
    core_task,
    log2_up,
    prescaled,
)
from ane_golden.defaults import CHIP, EVERY_FEATURE
from ane_golden.errors import InputError
from ane_golden.fp16 import Array
from ane_golden.planar_builder import PlanarBuilder, PlanarOptions, PoolOptions
from ane_golden.program import CONSTANT_BAR, SCRATCH_BAR
from ane_golden.regmap.features import Features
from ane_golden.regmap.modes import (
    DMA_ALIGNMENT,
    INTERLEAVES,
    LOGICAL_CORES,
    PALETTE_INDEX_BITS,
    Format,
    Generation,
    OpMode,
)
from ane_golden.regmap.numerics import Numerics
from ane_golden.task import Task
from ane_golden.tensor import DTYPES, Tensor, align

__all__ = ["Builder", "CoreOptions", "PlanarOptions", "PoolOptions", "StoredKernel"]


class Builder(PlanarBuilder):
    """Each method appends one task, sized by its result, and returns it.

    A source axis of length 1 is broadcast: to the result, or in a task that has a window or runs
    on the cores, to `in_shape`. With `junk`, the coefficient bytes that the engine must skip are
    random instead of zero. A NaN among the weights is refused, but an FP16 array is taken bit for
    bit: there a NaN draws a warning, unless `any_bits` says that it is meant.

    Tasks are planned within the limits of `features`, and one that needs more is refused.
    """

    def __init__(
        self,
        *,
        junk: np.random.Generator | None = None,
        generation: Generation = Generation.M1,
        any_bits: bool = False,
        features: Features = EVERY_FEATURE,
        numerics: Numerics = CHIP,
    ) -> None:
        super().__init__(generation, features, numerics)
        self._junk, self._any_bits = junk, any_bits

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
        palette: bool = False,
        weight_format: Format | None = None,
        small_source: bool = True,
        window: int | Pair | None = None,
        **options: Unpack[CoreOptions],
    ) -> Task:
        """`weights` is `[groups * channels, inputs, rows, columns]`, or has the groups apart.

        With `unicast`, each output channel reads its own inputs. An 8-bit source takes integer
        weights (uint8 if the array is, else int8) and biases, and may take per-channel `scales`.
        An FP16 source takes any `weight_format`, or a `palette` of 16 FP16 values for each core.

        With `upsample`, weights and biases have `[oy, ox]` after the channels; biases may leave
        it out. `window` is the kernel that the descriptor states, if `weights` fill the taps by
        which a stride rounds it up. `small_source` pads sparse chunks to 4 kernels, not 2.
        """
        if isinstance(weights, StoredKernel):
            if bias is not None or scales is not None or sparse or mask_only or palette:
                raise InputError("a stored kernel is dense, and its blocks hold its biases")
            if weight_format not in (None, weights.format):
                raise InputError("a stored kernel has its own `format`; set that instead")
            if window is not None and as_pair(window, "window") != tuple(weights.shape[1:]):
                raise InputError("a stored kernel's `shape` gives its window; set that instead")
            return self._convolve_stored(source, result, weights, unicast, options)

        array = np.asarray(weights)
        if array.ndim < 4:
            raise InputError(f"weights {array.shape} do not suit a result of {result.shape}")
        kernel = (
            array.shape[-3],
            *(array.shape[-2:] if window is None else as_pair(window, "window")),
        )
        task, own_tables = core_task(
            source, result, kernel, unicast, options, self.features, self.numerics
        )
        groups, channels = result.shape[:2]
        outers = ((groups, channels), (groups * channels,))
        flat = [(*outer[:-1], outer[-1] * task.spread) for outer in outers]
        suits = array.shape[:-3] in (*flat, *((*outer, *task.upsample) for outer in outers))
        if not suits or array.shape[-2:] not in (kernel[1:], task.stored_kernel_shape[3:]):
            raise InputError(f"weights {array.shape} do not suit a result of {result.shape}")

        if weight_format is None:
            narrow = Format.UINT8 if array.dtype == np.uint8 else Format.INT8
            weight_format = Format.FP16 if source.format == Format.FP16 else narrow
        if sparse is None:
            dense_only = palette or not self.features.compressed_weights
            dense_only |= self.generation == Generation.M4 and weight_format != Format.FP16
            sparse = mask_only or (task.stride_x * task.stride_y > 1 and not dense_only)
        task = task.replace(
            kernel_format=weight_format,
            sparse=sparse,
            small_source=sparse and small_source,
            wide_masks=self.generation == Generation.M4,
            palette=palette or mask_only,
            index_width=PALETTE_INDEX_BITS if palette else 0,
            mask_only=mask_only,
        )
        array = stored_as(array, DTYPES[weight_format], "the weights")
        array = array.reshape(*task.kernel_shape[:3], *array.shape[-2:])
        return self._add_core_task(task, own_tables, options, array, bias, scales)

    def matrix_kernel(self, groups: int, outputs: int, inputs: int) -> StoredKernel:
        """Scratch for a 1x1 FP16 kernel that a task makes at run time.

        Write its `tensor`, which is a `regrouped` `[groups, outputs, 1, inputs]`, then `convolve`.
        """
        as_nchw((groups, outputs, inputs))
        strided = self.generation == Generation.M4
        widest = self.features.chunk_channels if self.features.interleave else 1
        interleaves = [n for n in INTERLEAVES[::-1] if n <= widest]
        counts = [n for n in (LOGICAL_CORES, 8, 4, 2, 1) if n <= self.features.logical_cores]
        for cores in (count for count in counts if outputs % count == 0):
            for together in (n for n in interleaves if outputs % (cores * n) == 0):
                rounds, chunk = outputs // (cores * together), 2 * together * inputs
                if rounds > 1 and chunk % DMA_ALIGNMENT and not strided:
                    continue  # the M1's chunks lie back to back, but a DMA's rows are aligned
                chunk = align(chunk, DMA_ALIGNMENT)
                block = groups * rounds * chunk
                shape = (groups * rounds, cores * together, 1, inputs)
                tensor = self.scratch(shape, interleave=together, strides=(chunk, block, chunk))
                self._reserve(SCRATCH_BAR, tensor.offset + cores * block)
                return StoredKernel(
                    SCRATCH_BAR,
                    [tensor.offset + core * block for core in range(cores)],
                    [chunk if strided else block] * cores,
                    (inputs, 1, 1),
                    ocg_size=log2_up(together),
                    strides=(rounds * chunk, chunk) if strided else None,
                    tensor=tensor,
                )
        raise InputError(
            f"a kernel of {outputs} outputs and {inputs} inputs cannot be written as a tensor; "
            "pad the inputs to a multiple of 32, or the outputs to a power of two up to "
            f"{counts[0] * interleaves[0]}"
        )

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
        ocg_size = 0 if own_tables and not task.strided_kernel else task.ocg_size
        task = task.replace(op_mode=OpMode.MAXIMUM, ocg_size=ocg_size)
        return self._add_core_task(task, own_tables, options)

    def copy(self, source: Tensor, result: Tensor, **options: Unpack[CoreOptions]) -> Task:
        """Move, transpose, pad, convert or activate, keeping the whole FP16 range."""
        task, own_tables = self._window_task(source, result, (1, 1), 1, options)
        return self._add_core_task(task.replace(op_mode=OpMode.COPY), own_tables, options)

    def product(self, source: Tensor, result: Tensor, **options: Unpack[CoreOptions]) -> Task:
        """M4 only: channel `c` of the result is channel `2c` of the source times the next."""
        task, own_tables = self._window_task(source, result, (1, 1), 2, options)
        task = task.replace(op_mode=OpMode.PRODUCT, product=1)
        return self._add_core_task(task, own_tables, options)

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
        task, own_tables = core_task(
            source, result, kernel, inputs is not None, options, self.features, self.numerics
        )
        return task.replace(kernel_mode=1), own_tables

    def _convolve_stored(
        self,
        source: Tensor,
        result: Tensor,
        kernel: StoredKernel,
        unicast: bool,
        options: CoreOptions,
    ) -> Task:
        if kernel.ocg_size is not None:
            options = options | {
                "ocg_size": kernel.ocg_size,
                "active_ne": log2_up(len(kernel.bases)),
            }
        task, own_tables = core_task(
            source, result, kernel.shape, unicast, options, self.features, self.numerics
        )
        if own_tables and not kernel.strides:
            raise InputError("a stored kernel has no table; apply it in a later task")
        group_stride, chunk_stride = kernel.strides or (0, 0)
        task = task.replace(
            kernel_format=kernel.format,
            bias_mode=kernel.has_biases,
            strided_kernel=kernel.strides is not None,
            kernel_group_stride=group_stride,
            kernel_chunk_stride=chunk_stride,
        )
        task = self._with_shared_table(task, own_tables)
        return self.add(with_blocks(task, kernel.bar, kernel.bases, kernel.sizes))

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
        task = self._with_shared_table(task, own_tables)
        if not task.reads_blocks:
            return self.add(task)
        check_modes(task.replace(kernel_bar_enable=1))
        check_size(task, len(self.tasks))
        if bias is not None:
            bias = _per_kernel(stored_as(bias, bias_dtype(task), "the biases"), task)
        if scales is not None:
            if options.get("scale", 1) != 1:
                raise InputError("per-channel scales replace `scale`; give one or the other")
            scales = _per_kernel(stored_scale(prescaled(scales, own_tables), "scales"), task)
        if not self._any_bits:
            for values, what in ((weights, "weights"), (bias, "biases"), (scales, "scales")):
                warn_of_nans(values, f"the {what} of task {len(self.tasks)}")
        nominal = weights is None or weights.shape == task.kernel_shape
        weights, all_taps = (weights, None) if nominal else (None, weights)
        coefficients = Coefficients(weights, bias, scales, own_tables, all_taps)
        blocks = pack_coefficients(task, coefficients, self._junk)
        return self.add(with_constant_blocks(task, CONSTANT_BAR, blocks, self.constant_bytes))

    def _with_shared_table(self, task: Task, own_tables: list[Table]) -> Task:
        if not task.shares_table:
            return task
        if len(set(own_tables)) > 1:
            raise InputError("with a strided kernel, all cores share one table")
        base = self.constant_bytes(own_tables[0].data)
        return task.replace(table_bar=CONSTANT_BAR, table_bar_enable=1, table_base=base)


def _per_kernel(values: Array, task: Task) -> Array:
    shape, channels = task.kernel_shape[:2], task.groups * task.out_channels
    if values.size not in (1, channels, prod(shape)):
        raise InputError(f"{values.size} biases or scales for {channels} channels")
    return np.repeat(values, prod(shape) // values.size).reshape(shape)
