"""Collects steps, and tries alternative lowerings to keep the cheapest."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from ane_compiler.errors import Refusal
from ane_compiler.graph.activations import RELU
from ane_compiler.lowering import limits, timing
from ane_compiler.lowering.nests import Walk, find_nest
from ane_compiler.lowering.steps import Operand, PlanarWork, Step, Work
from ane_compiler.lowering.views import View, broadcast_shape
from ane_compiler.target import Target
from ane_golden.timing import Sizes

T = TypeVar("T")
Copies = dict[tuple[View, tuple[int | None, ...]], View]


class WrongLayout(Refusal):
    """These views do not suit this task. Another layout of the same tensors may."""

    def __init__(self) -> None:
        super().__init__(
            f"no layout walks its tensors with aligned strides, sizes that a task holds "
            f"and at most {limits.TASKS_PER_OPERATION} tasks",
            "split its longest axis, or make that a multiple of 32",
        )


class Lacks(WrongLayout):
    """The engine has no unit for this task. Another way to the same result may not need it."""

    def __init__(self, feature: str) -> None:
        Refusal.__init__(
            self,
            f"it needs the feature {feature}, which this engine lacks",
            f"compile for an engine that has it, as with --set {feature}=true",
        )


def _needs(step: Step) -> Iterator[str]:
    work, operands = step.work, (*step.sources, step.result)
    used = {
        "int8": any(each.buffer.dtype.itemsize == 1 for each in operands),
        "transposes": any(each.transposed for each in operands),
        "interleave": step.result.interleave > 1,
    }
    if isinstance(work, PlanarWork):
        used = {"planar": True, "reducer": work.reduction is not None} | used
    else:
        used["compressed_weights"] = work.palette
        used["tables"] = work.activation not in (None, RELU)
        used |= {"upsampling": work.spread != (1, 1), "edge_padding": work.edges}
        used |= {"acc_bias": work.acc_bias != 0, "planar": work.planar}
    return (feature for feature, is_used in used.items() if is_used)


def need(value: T | None) -> T:
    if value is None:
        raise WrongLayout
    return value


class Emitter:
    def __init__(self, target: Target) -> None:
        self.target = replace(target, sizes=Sizes())
        """With `m1`'s sizes: lowerings round differently, and a size must not change a result."""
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
        role: str,
    ) -> None:
        *sources, result = operands
        step = Step(work, shape, tuple(sources), result, self.origin, role)
        for feature in _needs(step):
            if not getattr(self.target.features, feature):
                raise Lacks(feature)
        self.steps.append(step)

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
        shape = broadcast_shape(views)
        views = [need(view.expand(shape)) for view in views]
        nest = find_nest(views, walk, self.target)
        if (
            nest is None
            and not self.target.features.transposes
            and find_nest(views, walk, Target())
        ):
            raise Lacks("transposes")
        nest = need(nest)
        if nest.tasks > limits.TASKS_PER_OPERATION:
            raise WrongLayout
        for operands in nest.operands(views):
            self.emit(work, nest.shape, operands, role)
        return result

    def cheapest(self, attempts: Iterable[Callable[[], T]]) -> T:
        """Run each attempt, and keep the steps of the cheapest; ties go to the first."""
        start, copies = len(self.steps), self.copies
        best: tuple[float, T, list[Step], Copies] | None = None
        refusal = WrongLayout()
        for attempt in attempts:
            self.copies = dict(copies)
            try:
                result = attempt()
                cycles = sum(timing.cycles(self.target, step) for step in self.steps[start:])
                if best is None or cycles < best[0]:
                    best = cycles, result, self.steps[start:], self.copies
            except WrongLayout as error:
                refusal = refusal if isinstance(refusal, Lacks) else error
            finally:
                del self.steps[start:]
                self.copies = copies
        if best is None:
            raise refusal
        _, result, steps, self.copies = best
        self.steps += steps
        return result
