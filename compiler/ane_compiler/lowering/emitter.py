"""Collects steps, and tries alternative lowerings to keep the cheapest."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from ane_compiler.errors import Refusal
from ane_compiler.lowering import limits
from ane_compiler.lowering.nests import Walk, find_nest
from ane_compiler.lowering.steps import Operand, Step, Work
from ane_compiler.lowering.views import View

T = TypeVar("T")
Copies = dict[tuple[View, tuple[int | None, ...]], View]


class WrongLayout(Refusal):
    """These views do not suit this task. Another layout of the same tensors may."""

    def __init__(self) -> None:
        super().__init__(
            f"no layout walks its tensors with aligned strides, sizes up to {limits.EXTENT} "
            f"and at most {limits.TASKS_PER_OPERATION} tasks",
            "split its longest axis, or make that a multiple of 32",
        )


def need(value: T | None) -> T:
    if value is None:
        raise WrongLayout
    return value


class Emitter:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.origin = 0
        """The node of the model that new steps belong to."""
        self.copies: Copies = {}
        """Views that have been copied into another layout already."""
        self.transposes: dict[View, int] = {}
        """For a view that a Transpose made, that node: the cause, if it has to be copied."""

    def emit(
        self,
        work: Work,
        shape: tuple[int, int, int, int],
        operands: Sequence[Operand],
        cycles: float,
        role: str,
    ) -> None:
        *sources, result = operands
        self.steps.append(Step(work, shape, tuple(sources), result, cycles, self.origin, role))

    def walk(
        self,
        work: Work,
        sources: Sequence[View],
        result: View,
        role: str,
        walk: Walk = Walk.ELEMENTS,
    ) -> View:
        """An element-wise or reducing task on views that broadcast against each other."""
        views = [*sources, result]
        shape = tuple(map(max, zip(*(view.shape for view in views), strict=True)))
        views = [need(view.expand(shape)) for view in views]
        nest = need(find_nest(views, walk))
        if nest.tasks > limits.TASKS_PER_OPERATION:
            raise WrongLayout
        for operands in nest.operands(views):
            self.emit(work, nest.shape, operands, nest.cycles, role)
        return result

    def cheapest(self, attempts: Iterable[Callable[[], T]]) -> T:
        """Run each attempt, and keep the steps of the cheapest; ties go to the first."""
        start, copies = len(self.steps), self.copies
        best: tuple[float, T, list[Step], Copies] | None = None
        for attempt in attempts:
            self.copies = dict(copies)
            try:
                result = attempt()
                cycles = math.fsum(step.cycles for step in self.steps[start:])
                if best is None or cycles < best[0]:
                    best = cycles, result, self.steps[start:], self.copies
            except WrongLayout:
                pass
            finally:
                del self.steps[start:]
                self.copies = copies
        _, result, steps, self.copies = need(best)
        self.steps += steps
        return result
