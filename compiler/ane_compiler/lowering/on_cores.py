"""Element-wise work for an engine with no planar unit: the sources become two channels of one."""

from dataclasses import replace
from typing import Any

import numpy as np

from ane_compiler.graph.activations import RELU
from ane_compiler.graph.nodes import REAL
from ane_compiler.lowering.copies import copy
from ane_compiler.lowering.emitter import Emitter, Lacks, need
from ane_compiler.lowering.nests import Walk
from ane_compiler.lowering.steps import PlanarWork, TypeZeroWork
from ane_compiler.lowering.views import View, allocate, broadcast_shape
from ane_golden.regmap.modes import OpMode, PlanarOp, SecondOperand

_MODES = {
    PlanarOp.ADD: OpMode.CONVOLUTION,
    PlanarOp.MAXIMUM: OpMode.MAXIMUM,
    PlanarOp.MINIMUM: OpMode.MAXIMUM,
}


def binary_on_cores(
    e: Emitter,
    work: PlanarWork,
    sources: tuple[View, View],
    target: View | None,
    role: str,
    dtype: np.dtype[Any],
) -> View:
    if work.op not in _MODES or work.bias:
        raise Lacks("planar")
    shape = broadcast_shape(sources)
    dense = need(max(sources, key=lambda view: view.size).expand(shape)).dense_axis
    pair = allocate((2, *shape), None if dense is None else dense + 1, REAL)
    sign = -1.0 if work.op is PlanarOp.MINIMUM else 1.0
    signs = sign, -sign if work.second is SecondOperand.NEGATED_SOURCE else sign
    for half, (view, factor) in enumerate(zip(sources, signs, strict=True)):
        copy(e, need(view.expand(shape)), need(pair.slice(0, half, 1)), f"{role}: operand", factor)
    result = target or allocate(shape, dense, dtype)
    cores = TypeZeroWork(_MODES[work.op], scale=sign * work.scale)
    cores = replace(
        cores, activation=RELU if work.relu else None, result_zero_point=work.result_zero_point
    )
    e.walk(cores, [pair], result.reshape((1, *shape)), f"{role} on the cores", Walk.REDUCE_CHANNELS)
    return result
