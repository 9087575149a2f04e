"""Chains a step into the next, so that the pair is one pass and what lies between needs no memory.

The cores can feed an element-wise task, and an element-wise task a plain copy.
"""

import math
from collections import Counter
from dataclasses import replace

from ane_compiler.graph.nodes import REAL
from ane_compiler.lowering import timing
from ane_compiler.lowering.steps import Operand, PlanarWork, Step, TypeZeroWork
from ane_compiler.lowering.views import ALIGNMENT, Buffer, Use
from ane_compiler.target import Target
from ane_golden.regmap.modes import OpMode


def chain_steps(steps: list[Step], target: Target) -> dict[Buffer, Operand]:
    """Returns each buffer that is now chained, with the layout that it would have had."""
    uses = Counter(buffer for step in steps for buffer in set(step.buffers))
    chained: dict[Buffer, Operand] = {}
    for index in range(len(steps) - 1) if target.features.chaining else ():
        first, second = steps[index : index + 2]
        between = first.result.buffer
        private = between.use is Use.INTERMEDIATE and between.dtype == REAL and uses[between] == 2
        free = not any(source.buffer.use is Use.CHAINED for source in first.sources)
        if not (private and free and _can_feed(first, second)):
            continue
        pair = _pair(first, second)
        if pair and timing.cycles(target, *pair) < sum(
            timing.cycles(target, s) for s in (first, second)
        ):
            between.use, chained[between] = Use.CHAINED, first.result
            steps[index : index + 2] = pair
    return chained


def _can_feed(first: Step, second: Step) -> bool:
    work = first.work
    if isinstance(work, TypeZeroWork):
        return not work.planar and second.is_elementwise and isinstance(second.work, PlanarWork)
    copies = isinstance(second.work, TypeZeroWork) and second.work.mode is OpMode.COPY
    return work.reduction is None and copies and second.is_elementwise


def _pair(first: Step, second: Step) -> tuple[Step, Step] | None:
    """The two steps, with the second walking its tensors as the first walks its result."""
    made, shape = first.result, first.result.shape
    reads = {source for source in second.sources if source.buffer is made.buffer}
    gains = isinstance(second.work, PlanarWork) and second.work.channel_gains is not None
    if len(reads) != 1 or gains:
        return None
    [read] = reads
    whole = read.offset == made.offset and math.prod(read.shape) == math.prod(second.shape)
    if not whole or math.prod(shape) != math.prod(second.shape):
        return None
    parts = [_part_of(read, size, stride) for size, stride in zip(shape, made.steps, strict=True)]
    if None in parts:
        return None
    passed = Operand(Buffer(0, REAL, Use.CHAINED), 0, shape, (0, 0, 0), False)

    def rewalked(operand: Operand) -> Operand | None:
        if operand == read:
            return passed
        strides = [operand.steps[axis] * times for axis, times in filter(None, parts)]
        return _operand(operand, shape, strides)

    *sources, result = operands = [rewalked(each) for each in (*second.sources, second.result)]
    if result is None or None in operands:
        return None
    follower = replace(second, shape=shape, sources=tuple(filter(None, sources)), result=result)
    return replace(first, result=passed), follower


def _part_of(read: Operand, size: int, stride: int) -> tuple[int, int] | None:
    """The axis of `read` that a loop runs along, and how many of its steps each turn takes."""
    if size == 1:
        return 0, 0
    for axis, (length, step) in enumerate(zip(read.shape, read.steps, strict=True)):
        if step and stride % step == 0 and length % (size * (stride // step)) == 0:
            return axis, stride // step
    return None


def _operand(old: Operand, shape: tuple[int, int, int, int], strides: list[int]) -> Operand | None:
    group, channel, row, column = strides
    sizes = (size if stride else 1 for size, stride in zip(shape[1:], strides[1:], strict=True))
    stored, item = (shape[0], next(sizes), next(sizes), next(sizes)), old.buffer.dtype.itemsize
    if group % ALIGNMENT or row % ALIGNMENT or old.interleave > 1:
        return None
    for transposed, dense, plane in ((False, column, channel), (True, channel, column)):
        if dense in (0, item) and plane % ALIGNMENT == 0:
            return Operand(old.buffer, old.offset, stored, (group, plane, row), transposed)
    return None
