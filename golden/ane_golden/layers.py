"""Whole programs from one call."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ane_golden.assembler import as_nchw
from ane_golden.builder import Builder
from ane_golden.core_options import Activation, Pair, as_pair
from ane_golden.defaults import CHIP, EVERY_FEATURE
from ane_golden.errors import InputError
from ane_golden.program import Program
from ane_golden.regmap.features import Features
from ane_golden.regmap.modes import Format
from ane_golden.regmap.numerics import Numerics


def convolution(
    input_shape: Sequence[int],
    weights: ArrayLike,
    bias: ArrayLike | None = None,
    activation: Activation = None,
    *,
    stride: int | Pair = 1,
    padding: int | Pair = 0,
    groups: int = 1,
    scale: float = 1.0,
    shift: int = 0,
    input_format: Format = Format.FP16,
    output_format: Format = Format.FP16,
    features: Features = EVERY_FEATURE,
    numerics: Numerics = CHIP,
) -> Program:
    """One convolution from `in0` to `out0`, both NCHW.

    `weights` is `[outputs, inputs / groups, rows, columns]`, and `padding` applies to both sides.
    """
    batch, channels, *size = shape = as_nchw(input_shape)
    kernel = np.asarray(weights)
    if (
        kernel.ndim != 4
        or groups < 1
        or kernel.shape[1] * groups != channels
        or len(kernel) % groups
    ):
        raise InputError(
            f"weights {kernel.shape} do not suit {channels} inputs in {groups} group(s)"
        )
    stride, padding = as_pair(stride, "stride"), as_pair(padding, "padding")
    if min(stride) < 1:
        raise InputError(f"a stride must be at least 1, not {stride}")
    rows, columns = (
        (size[i] + 2 * padding[i] - kernel.shape[2 + i]) // stride[i] + 1 for i in (0, 1)
    )
    if min(rows, columns) < 1:
        raise InputError(f"the kernel {kernel.shape[2:]} is larger than the padded input")

    builder = Builder(features=features, numerics=numerics)
    source = builder.input("in0", shape, format=input_format)
    result = builder.output("out0", (batch, len(kernel), rows, columns), format=output_format)
    depthwise = 1 < groups == len(kernel)
    task_groups = batch * (1 if depthwise else groups)
    builder.convolve(
        source.regrouped(task_groups),
        result.regrouped(task_groups),
        np.tile(kernel, (batch, 1, 1, 1)),
        bias=bias if bias is None or np.size(bias) == 1 else np.tile(np.ravel(bias), batch),
        unicast=depthwise,
        stride=stride,
        padding=padding,
        scale=scale,
        shift=shift,
        activation=activation,
    )
    return builder.program()
