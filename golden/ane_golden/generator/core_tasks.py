"""Random tasks for the cores."""

from dataclasses import dataclass
from math import log2, prod

import numpy as np

from ane_golden.builder import CoreOptions, StoredKernel
from ane_golden.fp16 import Array
from ane_golden.generator.case import Feature
from ane_golden.generator.data import pick, random_table
from ane_golden.generator.workspace import Workspace
from ane_golden.program import SCRATCH_BAR
from ane_golden.regmap.modes import (
    LOGICAL_CORES,
    MAX_CHUNK_CHANNELS,
    MAX_KERNEL,
    MAX_OCG_SIZE,
    MAX_STRIDE,
    Format,
)
from ane_golden.tensor import Tensor


@dataclass
class _Geometry:
    """`inputs` is what each output channel reads."""

    in_shape: list[int]
    out_shape: list[int]
    inputs: int
    window: tuple[int, int]
    stride: tuple[int, int]
    padding: tuple[int, int]
    unicast: bool
    fills_kmem: bool = False

    @property
    def terms(self) -> int:
        return self.inputs * prod(self.window)


def add_core_task(space: Workspace, kind: Feature, kmem_bytes: int) -> None:
    source = space.earlier_result()
    if kind == Feature.CONVOLUTION and source is None and space.uses(Feature.LARGE_CHUNKS, 0.1):
        format = space.any_format()
        geometry = _large_chunk(space, kmem_bytes * (2 if format != Format.FP16 else 1))
    else:
        format = source.format if source else space.any_format()
        geometry = _geometry(space, kind, source)
    if source is None:
        shape = space.broadcast(geometry.in_shape, 0.12)
        source = space.staged(space.fresh_source(shape, format, geometry.terms))
    integer = format != Format.FP16 and kind in (Feature.CONVOLUTION, Feature.SUM)
    stored = None
    if kind == Feature.CONVOLUTION and not geometry.fills_kmem:
        stored = _scratch_kernel(space, geometry, format)

    options = _options(space, kind, geometry, integer)
    unmoved = (geometry.stride, geometry.padding) == ((1, 1), (0, 0))
    if kind == Feature.COPY and unmoved and space.in_place(source, geometry.out_shape):
        space.builder.copy(source, source, **options)
        return
    options["keep"] = space.keep(source)
    eight_bit = integer and space.chance(0.5)
    result = space.result(geometry.out_shape, format if eight_bit else space.any_format())
    inputs = geometry.inputs if geometry.unicast else None
    builder, window, unicast = space.builder, geometry.window, geometry.unicast
    if kind == Feature.COPY:
        builder.copy(source, result, **options)
    elif kind == Feature.MAXIMUM:
        builder.maximum(source, result, window, inputs=inputs, **options)
    elif stored is not None:
        options.update({"activation": None, "active_ne": len(stored.bases).bit_length() - 1})
        options["ocg_size"] = 0
        builder.convolve(source, result, stored, unicast=unicast, **options)
    else:
        bias, scales = _bias_and_scales(space, geometry, integer, options)
        if kind == Feature.SUM:
            builder.sum(source, result, window, inputs=inputs, bias=bias, scales=scales, **options)
            return
        sparse = space.uses(Feature.SPARSE, 0.4)
        mask_only = sparse and not integer and not geometry.fills_kmem and space.chance(0.25)
        builder.convolve(
            source,
            result,
            _weights(space, geometry, integer, sparse, mask_only),
            bias=bias,
            scales=scales,
            unicast=unicast,
            sparse=sparse,
            mask_only=mask_only,
            **options,
        )


def _geometry(space: Workspace, kind: Feature, source: Tensor | None) -> _Geometry:
    copy = kind == Feature.COPY
    unicast = copy or space.uses(Feature.UNICAST, 0.25 if kind == Feature.CONVOLUTION else 0.6)
    stride = [space.between(1, MAX_STRIDE) for _ in "yx"]
    stride = stride if space.uses(Feature.STRIDES, 0.35) else [1, 1]
    groups = space.between(2, 4) if space.uses(Feature.GROUPS, 0.3) else 1
    inputs = 1 if copy else space.size(3 if unicast else 24)
    channels, rows, columns = space.size(48), space.size(14), space.between(1, 20)
    window = [pick(space.random, (1, 1, 2, 3, 3, 4, 5)) for _ in "yx"]

    # One aspect may be extreme; it is then the last to shrink.
    spare = []
    if space.uses(Feature.LARGE_KERNELS, 0.12):
        window, spare = [space.size(MAX_KERNEL), space.between(6, MAX_KERNEL)], [5, 6]
        window = window[:: pick(space.random, (1, -1))]
    elif space.uses(Feature.WIDE_IMAGES, 0.12):
        columns, spare = space.between(60, 130) * space.size(8), [3]
    elif space.uses(Feature.MANY_CHANNELS, 0.12):
        channels, spare = space.between(33, 140) * space.size(5), [1]
    window = [1, 1] if copy else window

    if source is None:
        groups, channels, rows, columns = space.shrink(
            [groups, channels, rows, columns], space.elements, spare
        )
    else:
        groups, available = source.shape[:2]
        rows, columns = (-(-source.shape[2 + axis] // stride[axis]) for axis in (0, 1))
        inputs = min(inputs, available) if unicast else available
        channels = available // inputs if unicast else channels
        channels = min(channels, max(1, space.elements // (groups * rows * columns)))
    fixed = 1 if source is None else groups * inputs
    free = [groups, channels, rows, columns, inputs, *window]
    if source is not None:
        free[0], free[4], spare = 1, 1, [2, 3]
    free = space.shrink(free, space.operations // fixed, spare)
    channels, rows, columns, window = free[1], free[2], free[3], free[5:]
    groups, inputs = (free[0], free[4]) if source is None else (groups, inputs)

    padding = [pick(space.random, (0, size // 2, space.between(0, size - 1))) for size in window]
    if space.chance(0.1):  # windows that lie wholly in the padding
        padding[space.between(0, 1)] += 1
    if source is not None:
        in_shape = list(source.shape)
    else:
        in_shape = [groups, channels * inputs + space.chance(0.2) if unicast else inputs]
        for size, step, extent, pad in zip((rows, columns), stride, window, padding, strict=True):
            reach = (size - 1) * step + extent - pad
            in_shape.append(max(1, reach - pick(space.random, (0, pad, space.between(-2, 2)))))
    return _Geometry(
        in_shape,
        [groups, channels, rows, columns],
        inputs,
        (window[0], window[1]),
        (stride[0], stride[1]),
        (padding[0], padding[1]),
        unicast,
    )


def _large_chunk(space: Workspace, kmem_bytes: int) -> _Geometry:
    channels = pick(space.random, (3, 12, MAX_CHUNK_CHANNELS, MAX_CHUNK_CHANNELS + 3))
    size, columns = pick(space.random, (1, 3, 3)), space.between(1, 6)
    weights = kmem_bytes * space.random.uniform(0.65, 1.1)
    inputs = int(weights / min(channels, MAX_CHUNK_CHANNELS) / size**2) + 1
    in_shape, out_shape = [1, inputs, 1, columns], [1, channels, 1, columns]
    padding = (size // 2, size // 2)
    return _Geometry(in_shape, out_shape, inputs, (size, size), (1, 1), padding, False, True)


def _options(space: Workspace, kind: Feature, geometry: _Geometry, integer: bool) -> CoreOptions:
    options = CoreOptions(
        in_shape=geometry.in_shape,
        stride=geometry.stride,
        padding=geometry.padding,
        source_relu=space.chance(0.12),
        acc_bias=0 if integer else space.scalar(0, 0.25),
        scale=space.scalar(1),
        shift=space.size(32) - 1 if space.chance(0.15) else 0,
        activation="relu" if space.chance(0.2) else None,
    )
    if integer and space.chance(0.85):  # bring typical sums to about the range of a byte
        weight_bits = 6 if kind == Feature.CONVOLUTION else 0
        options["shift"] = int(log2(geometry.terms) / 2) + weight_bits + space.between(0, 2)
    with_table = space.uses(Feature.TABLES, 0.3)
    if with_table:
        tables = [random_table(space.random) for _ in range(pick(space.random, (1, 1, 3)))]
        options["activation"] = [pick(space.random, tables) for _ in range(LOGICAL_CORES)]
    if geometry.fills_kmem:
        options["active_ne"], options["ocg_size"] = 0, MAX_OCG_SIZE
    elif space.chance(0.7):
        options["active_ne"] = space.between(0, LOGICAL_CORES.bit_length() - 1)
        if not geometry.unicast and not (with_table and kind == Feature.MAXIMUM):
            options["ocg_size"] = space.between(0, MAX_OCG_SIZE)
    return options


def _bias_and_scales(
    space: Workspace, geometry: _Geometry, integer: bool, options: CoreOptions
) -> tuple[Array | None, Array | None]:
    shape = geometry.out_shape[:2]
    if not integer:
        return space.values(shape, Format.FP16) if space.chance(0.6) else None, None
    bias = scales = None
    if space.chance(0.6):
        bias = space.random.integers(-5000, 5000, shape)
        if space.uses(Feature.HOSTILE_DATA, 0.35):  # within reach of either end of int32
            gap = space.random.integers(0, 2, shape) * 2 ** space.random.integers(0, 17, shape)
            bias = np.where(bias < 0, gap - 2**31, 2**31 - 1 - gap)
            options["shift"] = space.between(17, 31)
    if space.chance(0.5):
        scales = np.reshape([space.scalar(0, 1) for _ in range(prod(shape))], shape)
        options["scale"] = 1
    return bias, scales


def _weights(
    space: Workspace, geometry: _Geometry, integer: bool, sparse: bool, mask_only: bool
) -> Array:
    shape = [*geometry.out_shape[:2], geometry.inputs, *geometry.window]
    format = (
        pick(space.random, (Format.INT8, Format.INT8, Format.UINT8)) if integer else Format.FP16
    )
    weights = space.values(shape, format, geometry.terms, gain=geometry.terms**-0.5)
    if mask_only:
        weights = np.full(shape, weights.flat[0])
    if sparse and not geometry.fills_kmem:
        weights[space.random.random(shape) < pick(space.random, (0, 0.3, 0.6, 0.9))] = 0
    return weights


def _scratch_kernel(space: Workspace, geometry: _Geometry, format: Format) -> StoredKernel | None:
    """Sometimes, add a task that writes dense blocks of one channel a chunk to scratch."""
    if not space.uses(Feature.SCRATCH_KERNELS, 0.1) or geometry.stride != (1, 1):
        return None
    groups, channels = geometry.out_shape[:2]
    cores = min(LOGICAL_CORES, channels & -channels)
    shape = [1, cores, groups, channels // cores * geometry.terms]
    if shape[3] > space.elements:
        return None
    blocks = space.builder.scratch(shape, format=format)
    values = space.values(shape, format, geometry.terms, gain=geometry.terms**-0.5)
    space.builder.copy(space.builder.constant(values, format=format), blocks)
    size = blocks.strides[1]
    bases = [blocks.offset + core * size for core in range(cores)]
    kernel = (geometry.inputs, *geometry.window)
    return StoredKernel(SCRATCH_BAR, bases, [size] * cores, kernel, format)
