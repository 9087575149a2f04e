"""The operations of the graph. Broadcasting is numpy's, between tensors of equal rank."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ane_compiler.graph.activations import Activation

Shape = tuple[int, ...]
Floats = NDArray[np.floating]
Pads = tuple[int, int, int, int]
"""Top, left, bottom, right."""

NO_PADS: Pads = (0, 0, 0, 0)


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

    @property
    def kernel(self) -> tuple[int, int]:
        return self.weights.shape[2], self.weights.shape[3]


@dataclass(frozen=True)
class Pooling:
    """A window over H and W of NCHW. A sum reads padding as zero, and a maximum ignores it."""

    kind: Literal["max", "sum"]
    kernel: tuple[int, int]
    strides: tuple[int, int] = (1, 1)
    pads: Pads = NO_PADS


@dataclass(frozen=True)
class ZeroPad:
    """Zeros around H and W of NCHW."""

    pads: Pads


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
class Softmax:
    axis: int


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
    | ZeroPad
    | MatMul
    | Affine
    | Activate
    | Binary
    | Reduce
    | Normalize
    | Softmax
    | Quantize
    | Dequantize
    | Concat
    | Rearrangement
)
