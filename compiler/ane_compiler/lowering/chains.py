"""Chains `gate(x)` into `x * gate(x)`, so the pair is one pass and the gate needs no memory."""

from collections import Counter
from collections.abc import Container, Sequence
from itertools import pairwise

from ane_compiler.graph.nodes import REAL
from ane_compiler.lowering.steps import PlanarWork, Step, TypeZeroWork
from ane_compiler.lowering.views import Buffer, Use
from ane_golden.regmap.modes import OpMode


def chain_gates(steps: Sequence[Step], probed: Container[Buffer]) -> None:
    """A tensor of the model's own is `probed`, and stays in memory for a profile to read."""
    uses = Counter(buffer for step in steps for buffer in step.buffers)
    for first, second in pairwise(steps):
        gate = first.result.buffer
        private = gate.use is Use.INTERMEDIATE and uses[gate] == 2 and gate not in probed
        if private and _copies_whole(first) and _combines(second, first):
            gate.use = Use.CHAINED


def _copies_whole(step: Step) -> bool:
    copies = isinstance(step.work, TypeZeroWork) and step.work.mode is OpMode.COPY
    plain = step.result.buffer.dtype == REAL and not step.result.transposed
    return copies and plain and step.shape == step.result.shape


def _combines(step: Step, copy: Step) -> bool:
    """Reading the copy's source too keeps it alive, so that the result cannot overwrite it."""
    work = step.work
    simple = isinstance(work, PlanarWork) and work.reduction is work.channel_gains is None
    return simple and step.shape == copy.shape and step.sources == (*copy.sources, copy.result)
