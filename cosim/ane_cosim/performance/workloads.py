"""The layers that the benchmarks run, with data like a trained network's."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod

import numpy as np

from ane_golden import Builder, Program
from ane_golden.fp16 import Array
from ane_golden.regmap.modes import Format
from ane_golden.tensor import Tensor

_IMAGE = (64, 56, 56)


@dataclass(frozen=True)
class BuiltWorkload:
    program: Program
    inputs: list[Array]
    bytes_read: int
    """Of its tensors and weights, without padding or anything read twice."""
    bytes_written: int


@dataclass(frozen=True)
class Workload:
    description: str
    build: Callable[[], BuiltWorkload]


def _layer(
    builder: Builder, sources: list[Tensor], result: Tensor, weight_bytes: int = 0
) -> BuiltWorkload:
    rng = np.random.default_rng(0)

    def size(tensor: Tensor) -> int:
        return prod(tensor.shape) * (2 if tensor.format == Format.FP16 else 1)

    inputs: list[Array] = [
        rng.standard_normal(source.shape).astype("f2")
        if source.format == Format.FP16
        else rng.integers(-128, 128, source.shape).astype("i1")
        for source in sources
    ]
    return BuiltWorkload(
        builder.program(), inputs, sum(map(size, sources)) + weight_bytes, size(result)
    )


def convolution(
    shape: tuple[int, int, int], kernel: int, *, depthwise: bool = False, integer: bool = False
) -> BuiltWorkload:
    """Keeps the number of channels and the size of the image."""
    rng, builder, channels = np.random.default_rng(1), Builder(), shape[0]
    form = Format.INT8 if integer else Format.FP16
    x, y = builder.input("x", shape, format=form), builder.output("y", shape, format=form)
    weights = rng.standard_normal((channels, 1 if depthwise else channels, kernel, kernel))
    fan_in = np.sqrt(weights[0].size)
    stored = (
        (weights * 30).clip(-127, 127).astype("i1") if integer else (weights / fan_in).astype("f2")
    )
    builder.convolve(
        x,
        y,
        stored,
        bias=rng.integers(-4, 4, channels),
        scale=1 / (60 * fan_in) if integer else 1,
        padding=(kernel // 2, kernel // 2),
        unicast=depthwise,
        activation="relu",
    )
    return _layer(builder, [x], y, stored.nbytes)


def _add() -> BuiltWorkload:
    builder = Builder()
    a, b, y = builder.input("a", _IMAGE), builder.input("b", _IMAGE), builder.output("y", _IMAGE)
    builder.elementwise(a, b, y)
    return _layer(builder, [a, b], y)


def _max_pool(stride: int) -> BuiltWorkload:
    builder, side = Builder(), _IMAGE[1] // stride
    x, y = builder.input("x", _IMAGE), builder.output("y", (_IMAGE[0], side, side))
    builder.maximum(x, y, (3, 3), stride=(stride, stride), padding=(1, 1))
    return _layer(builder, [x], y)


def _transpose() -> BuiltWorkload:
    builder = Builder()
    x, y = builder.input("x", _IMAGE), builder.output("y", _IMAGE, transposed=True)
    builder.copy(x, y)
    return _layer(builder, [x], y)


WORKLOADS = {
    "conv3x3": Workload("3x3, 64 to 64, 56x56", partial(convolution, _IMAGE, 3)),
    "conv3x3_int8": Workload("the same in INT8", partial(convolution, _IMAGE, 3, integer=True)),
    "conv3x3_wide": Workload("3x3, 128 to 128, 64x64", partial(convolution, (128, 64, 64), 3)),
    "conv1x1": Workload("1x1, 256 to 256, 32x32", partial(convolution, (256, 32, 32), 1)),
    "decode": Workload("1x1, 1024 to 1024, one position", partial(convolution, (1024, 1, 1), 1)),
    "depthwise": Workload(
        "depthwise 3x3, 64x56x56", partial(convolution, _IMAGE, 3, depthwise=True)
    ),
    "add": Workload("element-wise add, 64x56x56", _add),
    "max_pool": Workload("3x3 max pooling, 64x56x56", partial(_max_pool, 1)),
    "max_pool_stride2": Workload("the same at stride 2", partial(_max_pool, 2)),
    "transpose": Workload("transpose, 64x56x56", _transpose),
}
