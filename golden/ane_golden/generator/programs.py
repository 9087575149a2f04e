"""Whole random programs."""

from ane_golden.errors import InputError
from ane_golden.generator.case import Case, Feature
from ane_golden.generator.core_tasks import add_core_task
from ane_golden.generator.data import pick
from ane_golden.generator.junk import disguise
from ane_golden.generator.planar_tasks import add_planar_task
from ane_golden.generator.workspace import Workspace

_CORE_KINDS = (*[Feature.CONVOLUTION] * 6, Feature.SUM, Feature.MAXIMUM, Feature.COPY)
_PLANAR_KINDS = (*[Feature.ELEMENTWISE, Feature.REDUCTION] * 2, Feature.OFFSET_GAIN)


def random_case(
    seed: int,
    *,
    features: Feature = Feature.ALL,
    max_steps: int = 4,
    max_operations: int = 20_000,
    max_elements: int = 1500,
    l2_bytes: int = 16 << 10,
    kmem_bytes: int = 4 << 10,
) -> Case:
    """A valid program and its inputs. The same arguments give the same case.

    It has 1 to `max_steps` main tasks, and copies that stage their operands or bring results out
    of L2. `max_operations` (outputs times window) and `max_elements` (outputs) bound a main task.
    It fits in `l2_bytes`, and depends on nothing that L2 or the registers held before.
    """
    if seed < 0 or min(max_steps, max_operations, max_elements, kmem_bytes) < 1:
        raise InputError("the seed cannot be negative, and every bound must be at least 1")
    space = Workspace(seed, features, max_operations, max_elements, l2_bytes)
    kinds = [kind for kind in (*_CORE_KINDS, *_PLANAR_KINDS) if kind in features]
    steps = space.between(1, max_steps)
    for step in range(steps):
        space.begin_step(last=step == steps - 1)
        kind = pick(space.random, kinds or [Feature.CONVOLUTION])
        if kind in _CORE_KINDS:
            add_core_task(space, kind, kmem_bytes)
        else:
            add_planar_task(space, kind)
    space.reveal()
    program = space.builder.program({"seed": int(seed)})
    if space.uses(Feature.JUNK, 0.6):
        program = disguise(program, space.random)
    return Case(program, space.inputs)
