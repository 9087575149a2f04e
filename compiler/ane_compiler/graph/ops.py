"""The operations of the graph. Broadcasting is numpy's, between tensors of equal rank."""

from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ane_compiler.graph.activations import Activation

Shape = tuple[int, ...]
Floats = NDArray[np.floating]
Pads = tuple[int, int, int, int]
"""Top, left, bottom, right."""

NO_PADS: Pads = (0, 0, 0, 0)


def reduced(shape: Shape, axes: Container[int | None]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


@dataclass(frozen=True)
class Quantization:
    """An 8-bit element `q` stands for `(q - zero_point) * step`."""

    step: float
    zero_point: int
    signed: bool


@dataclass(frozen=True, eq=False)
class Conv:
    """A 2-D convolution of NCHW, or, if `linear`, a product with the last axis of any tensor."""

    weights: Floats
    """[outputs, inputs in a group, rows, columns], as real values."""
    bias: Floats
    groups: int = 1
    strides: tuple[int, int] = (1, 1)
    pads: Pads = NO_PADS
    dilations: tuple[int, int] = (1, 1)
    linear: bool = False
    steps: Floats | None = None
    """For each output, the step of which its weights are 8-bit multiples, if there is one."""
    source: Quantization | None = None
    """Set when the input is 8-bit, which puts the task on the integer path."""
    upsampling: tuple[int, int] = (1, 1)
    """The input's pixels are first set this far apart, with zeros between; `pads` come after."""
    spread: tuple[int, int] = (1, 1)
    """Ox and Oy: the weights are [outputs x rows x columns] kernels, one a pixel of a block."""
    edges: bool = False
    """Padding repeats the input's edge."""
    palette: bool = False
    """The weights have 16 values, and must keep to so few."""
    unit: float | None = None
    """The weights are to be stored as int8 multiples of this, though the input is FP16."""

    @cached_property
    def largest_weight(self) -> float:
        """Its magnitude. numpy compares FP16's bits many times as fast as its values."""
        if self.weights.dtype == np.float16:
            return float((self.weights.view(np.uint16) & 0x7FFF).max().view(np.float16))
        return float(np.maximum(self.weights.max(), -self.weights.min()))

    @property
    def compressed(self) -> bool:
        return self.palette or self.unit is not None

    @property
    def kernel(self) -> tuple[int, int]:
        return self.weights.shape[2], self.weights.shape[3]


PoolingKind = Literal["max", "sum"]


@dataclass(frozen=True)
class Pooling:
    """A window over H and W of NCHW. A sum reads padding as zero, and a maximum ignores it."""

    kind: PoolingKind
    kernel: tuple[int, int]
    strides: tuple[int, int] = (1, 1)
    pads: Pads = NO_PADS


@dataclass(frozen=True)
class Pad:
    """Zeros around H and W of NCHW, or copies of the `edges`."""

    pads: Pads
    edges: bool = False


@dataclass(frozen=True)
class MatMul:
    """The product of two computed tensors over their last two axes."""


@dataclass(frozen=True, eq=False)
class Affine:
    """`x * scale + offset`, with constants of the input's rank that broadcast to its shape."""

    scale: Floats
    offset: Floats


@dataclass(frozen=True)
class Activate:
    function: Activation


BinaryKind = Literal["add", "sub", "mul", "max", "min"]


@dataclass(frozen=True)
class Binary:
    kind: BinaryKind


@dataclass(frozen=True)
class Reduce:
    """Reduced axes stay, with length 1."""

    kind: Literal["sum", "mean", "max"]
    axes: tuple[int, ...]


@dataclass(frozen=True)
class Normalize:
    """Layer norm without its weights or, unless `centred`, RMS norm."""

    axes: tuple[int, ...]
    epsilon: float
    centred: bool


@dataclass(frozen=True)
class MeanSquare:
    """`scale * mean(x^2) + epsilon`, or one over its root. The squares never exist as FP16."""

    axes: tuple[int, ...]
    scale: float = 1.0
    epsilon: float = 0.0
    inverse_root: bool = False


@dataclass(frozen=True)
class Softmax:
    axis: int
    guarded: bool = False
    """A row that is all -infinity gives zeros."""


@dataclass(frozen=True)
class NaNGuard:
    """`IsNaN(x)` or, if `zeroes`, `Where(IsNaN(x), 0, x)`. Only a `Softmax` can absorb it."""

    zeroes: bool


@dataclass(frozen=True)
class Quantize:
    quantization: Quantization


@dataclass(frozen=True)
class Dequantize:
    quantization: Quantization


@dataclass(frozen=True)
class Concat:
    axis: int


@dataclass(frozen=True)
class Reshape:
    """To the shape of the node's output."""


@dataclass(frozen=True)
class Expand:
    """Broadcast to the shape of the node's output."""


@dataclass(frozen=True)
class Transpose:
    order: tuple[int, ...]


@dataclass(frozen=True)
class Slice:
    """As many elements as the node's output has along `axis`."""

    axis: int
    start: int
    step: int = 1


Rearrangement = Reshape | Expand | Transpose | Slice
"""Operations that compute nothing, and that strides can usually express."""

Op = (
    Conv
    | Pooling
    | Pad
    | MatMul
    | Affine
    | Activate
    | Binary
    | Reduce
    | Normalize
    | MeanSquare
    | Softmax
    | NaNGuard
    | Quantize
    | Dequantize
    | Concat
    | Rearrangement
)


LOWEST_MASK = -32768.0
"""What a mask's -3.4e38 becomes: it leaves room for the score, and for a second mask."""
INFINITE_MASK = -43008.0
"""What a mask's -infinity becomes. Times log2(e), on its way into exp, it still fits FP16."""
HIDDEN_ROW = -38912.0
"""Between the two: a row of scores with nothing above this was all -infinity."""
