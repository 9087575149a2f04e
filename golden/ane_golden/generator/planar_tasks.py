"""Random tasks for the planar engine."""

from ane_golden.builder import PlanarOptions
from ane_golden.generator.case import Feature
from ane_golden.generator.data import pick
from ane_golden.generator.workspace import Workspace
from ane_golden.regmap.modes import FinalFunction, PlanarOp, Reduction


def add_planar_task(space: Workspace, kind: Feature) -> None:
    a = space.earlier_result()
    shape = list(a.shape) if a else _shape(space)
    terms = shape[2] * shape[3] if kind == Feature.REDUCTION else 1
    if a is None:
        a = space.staged(space.fresh_source(space.broadcast(shape, 0.2), space.any_format(), terms))
    b = None
    if kind == Feature.OFFSET_GAIN:
        rows = [*space.broadcast(shape[:2], 0.25), 2, 1]
        b = space.staged(space.fresh_source(rows, space.any_format()))
    elif space.chance(0.7):
        b = space.second_source(shape, terms)

    with_zero = (
        PlanarOp.ADD,
        PlanarOp.ADD,
        PlanarOp.SQUARED_SUM,
        pick(space.random, list(PlanarOp)),
    )
    options = PlanarOptions(
        op=pick(space.random, list(PlanarOp) if b else with_zero),
        relu_a=space.chance(0.12),
        relu_b=space.chance(0.12),
        negate_a=space.chance(0.25),
        negate_b=space.chance(0.3),
        scale=space.scalar(1),
        bias=space.scalar(0),
        absolute=space.chance(0.15),
        relu=space.chance(0.15),
    )
    apart = b is None or b == a or b.bar != a.bar or b.offset != a.offset
    if kind != Feature.REDUCTION and apart and space.in_place(a, shape):
        result = a
    else:
        options["keep"] = space.keep(a)
        result_shape = [*shape[:2], 1, 1] if kind == Feature.REDUCTION else shape
        result = space.result(result_shape, space.any_format())

    if kind == Feature.REDUCTION:
        extreme = space.uses(Feature.HOSTILE_DATA, 0.2)
        any_scale = space.random.normal() * 2.0 ** space.between(*(-40, 40) if extreme else (-6, 2))
        space.builder.reduce(
            a,
            b,
            result,
            reduction=pick(space.random, (Reduction.SUM, *Reduction)),
            final_scale=pick(space.random, (1, 1 / terms, any_scale)),
            epsilon=pick(space.random, (1e-5, space.scalar(0))),
            final_function=pick(space.random, (FinalFunction.NONE, *FinalFunction)),
            **options,
        )
    elif kind == Feature.OFFSET_GAIN and b is not None:
        space.builder.offset_gain(a, b, result, **options)
    else:
        space.builder.elementwise(a, b, result, **options)


def _shape(space: Workspace) -> list[int]:
    groups = space.between(2, 4) if space.uses(Feature.GROUPS, 0.3) else 1
    shape, spare = [groups, space.size(40), space.size(12), space.between(1, 24)], []
    if space.uses(Feature.WIDE_IMAGES, 0.15):
        shape[3], spare = space.between(60, 130) * space.size(8), [3]
    elif space.uses(Feature.MANY_CHANNELS, 0.12):
        shape[1], spare = space.between(33, 140) * space.size(5), [1]
    return space.shrink(shape, min(space.elements, space.operations), spare)
