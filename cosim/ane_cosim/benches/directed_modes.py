"""Adds to PROGRAMS one for each of the rarer modes, and for each that only the M4 has."""

from collections.abc import Callable

import numpy as np

from ane_cosim.benches.directed import PROGRAMS, Rng, program
from ane_golden import Builder, FinalFunction, Format, Generation, Padding, PlanarOp, tables

__all__ = ["PROGRAMS"]


def on_m4(write: Callable[[Builder, Rng], None]) -> Callable[[Builder, Rng], None]:
    return program(write, Generation.M4)


@program
def planar_pooling(b: Builder, rng: Rng) -> None:
    x = b.input("x", (3, 5, 7))
    for mode in Padding:
        y = b.output(mode.name, (3, 3, 4))
        b.pool(x, y, 3, stride=2, padding=1, padding_mode=mode, scale=1.5, bias=-1, relu=True)


@program
def edge_padding(b: Builder, rng: Rng) -> None:
    x, edge = b.input("x", (2, 3, 5)), Padding.EDGE
    b.copy(x, b.output("padded", (2, 9, 11)), padding=3, padding_mode=edge)
    weights = rng.normal(size=(3, 2, 3, 3))
    b.convolve(x, b.output("y", (3, 5, 7)), weights, padding=2, padding_mode=edge)


@program
def upsampling(b: Builder, rng: Rng) -> None:
    x = b.input("x", (2, 3, 5))
    for oy, ox in ((1, 2), (2, 1), (2, 2)):
        weights, bias = rng.normal(size=(3, oy, ox, 2, 2, 2)), rng.normal(size=(3, oy, ox))
        y = b.output(f"y{oy}{ox}", (3, 3 * oy, 5 * ox))
        b.convolve(x, y, weights, bias=bias, upsample=(oy, ox), padding=1)


@program
def taps_outside_the_kernel(b: Builder, rng: Rng) -> None:
    """A stride of 2 stores a 3x3 kernel as 4x4, and every stored tap is multiplied."""
    x, weights = b.input("x", (2, 6, 7)), rng.normal(size=(5, 2, 4, 4))
    weights[:, :, 3, ::2] = weights[:4, 0, :, 3] = 0
    for name, sparse, small_source in (("dense", 0, 0), ("in_pairs", 1, 0), ("in_fours", 1, 1)):
        y, packing = b.output(name, (5, 3, 3)), bool(small_source)
        b.convolve(
            x,
            y,
            weights,
            window=3,
            stride=2,
            sparse=bool(sparse),
            small_source=packing,
            active_ne=0,
        )


@program
def byte_weights_on_fp16(b: Builder, rng: Rng) -> None:
    x, weights = b.input("x", (3, 3, 5)), rng.integers(0, 256, (5, 3, 2, 2), np.uint8)
    for format, values in ((Format.UINT8, weights), (Format.INT8, weights.view(np.int8))):
        y, sparse = b.output(format.name, (5, 2, 4)), format == Format.INT8
        b.convolve(x, y, values, weight_format=format, sparse=sparse, bias=0.5, active_ne=1)


@program
def palette(b: Builder, rng: Rng) -> None:
    """Chunks of an odd number of indices, so that each is padded."""
    weights = rng.choice(rng.normal(size=16), (7, 3, 3, 1))
    x, y = b.input("x", (3, 4, 6)), b.output("y", (7, 2, 6))
    b.convolve(x, y, weights, palette=True, activation="tanh", active_ne=1, ocg_size=0)


@program
def interleaved(b: Builder, rng: Rng) -> None:
    source = b.input("x", (11, 2, 5))
    for result in [
        *(b.scratch(source.shape, interleave=n) for n in (2, 4, 8)),
        b.output("y", source.shape),
    ]:
        b.copy(source, result, scale=2)
        source = result


@program
def runtime_kernel(b: Builder, rng: Rng) -> None:
    outputs = min(8, b.features.logical_cores * b.features.chunk_channels)
    kernel = b.matrix_kernel(1, outputs, 5)
    assert kernel.tensor is not None
    b.copy(b.input("w", kernel.tensor.shape), kernel.tensor)
    b.convolve(b.input("x", (5, 1, 6)), b.output("y", (outputs, 1, 6)), kernel)


@program
def second_source_kept_and_first_scaled(b: Builder, rng: Rng) -> None:
    x, z, kept = b.input("x", (2, 3, 5)), b.input("z", (2, 3, 5)), b.l2((2, 3, 5))
    b.elementwise(x, z, b.output("y", x.shape), pre_scale=0.3, keep_b=kept)
    b.reduce(kept, None, b.output("sum", (2, 1, 1)), pre_scale=1.7)


@program
def chain_from_the_cores(b: Builder, rng: Rng) -> None:
    x, shape = b.input("x", (3, 4, 6)), (5, 4, 6)
    passed, weights = b.chained(shape), rng.normal(size=(5, 3, 3, 3))
    b.convolve(x, passed, weights, padding=1, activation="sigmoid")
    b.elementwise(b.input("z", shape), passed, b.output("residual", shape), relu=True)
    b.convolve(x, passed, weights, padding=1)
    b.elementwise(passed, passed, b.output("square", shape), op=PlanarOp.MULTIPLY)
    b.convolve(x, passed, weights, padding=1)
    rows = b.constant(rng.normal(size=(5, 2, 1)), transposed=True)
    b.offset_gain(passed, rows, b.output("scaled", shape))


@program
def chain_to_the_cores(b: Builder, rng: Rng) -> None:
    x, passed = b.input("x", (3, 4, 6)), b.chained((3, 4, 6))
    b.elementwise(x, b.input("z", (3, 1, 6)), passed, op=PlanarOp.MULTIPLY)
    b.copy(passed, b.output("y", x.shape), activation="gelu")


@program
def tables_of_other_shapes(b: Builder, rng: Rng) -> None:
    x = b.input("x", (1, 2, 9))
    for table in (tables.fraction, tables.floor, tables.log2):
        b.copy(x, b.output(table.__name__, x.shape), activation=table.__name__, scale=7)


@on_m4
def m4_product(b: Builder, rng: Rng) -> None:
    b.product(b.input("x", (6, 2, 5)), b.output("y", (3, 2, 5)), scale=0.7, activation="tanh")


@on_m4
def m4_strided_kernel(b: Builder, rng: Rng) -> None:
    x, y = b.input("x", (2, 3, 2, 5)), b.output("y", (2, 7, 2, 5))
    weights, bias = rng.normal(size=(14, 3, 1, 1)), rng.normal(size=14)
    b.convolve(x, y, weights, bias=bias, strided=True, activation="silu", active_ne=1, ocg_size=1)


@on_m4
def m4_wide_masks(b: Builder, rng: Rng) -> None:
    weights = rng.normal(size=(5, 3, 3, 3)) * (rng.random((5, 3, 3, 3)) < 0.5)
    b.convolve(b.input("x", (3, 5, 7)), b.output("y", (5, 2, 3)), weights, stride=2, active_ne=0)


@on_m4
def m4_fp32(b: Builder, rng: Rng) -> None:
    x, z = (b.input(name, (2, 3, 5), fp32=True) for name in "xz")
    b.elementwise(x, z, b.output("y", x.shape, fp32=True), scale=2.0**17, bias=3 * 2.0**-20)
    inverse = FinalFunction.RSQRT
    y = b.output("norm", (2, 1, 1))
    b.reduce(x, None, y, op=PlanarOp.SQUARED_SUM, epsilon=2.0**-30, final_function=inverse)


@on_m4
def m4_not_zero(b: Builder, rng: Rng) -> None:
    x = b.input("x", (2, 3, 5))
    b.elementwise(x, None, b.output("y", x.shape), relu=True, not_zero=True)


@on_m4
def m4_pixel_offset(b: Builder, rng: Rng) -> None:
    x, y = b.input("x", (2, 3, 5)), b.output("y", (2, 3, 10))
    for first in (5, 0):
        b.copy(x, y.from_column(first, first + 5), scale=1 + first)
