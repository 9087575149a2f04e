"""Each fault stops its submission, and the next one runs correctly without a reset."""

import re
from dataclasses import replace

import numpy as np
import pytest

from ane_cosim.benches.engine import EngineBench, random_inputs
from ane_cosim.benches.plugin import SETTINGS, require
from ane_cosim.benches.settings import Settings
from ane_cosim.session import request_for
from ane_golden import Fault, Generation, Image, place, to_m4
from ane_golden.generator import FAULT_VARIANTS, Feature, fault_variants, faulting_case, random_case
from ane_golden.generator.near_misses import forbidden_writes, near_misses
from ane_golden.regmap.h16 import TASK_ALIGNMENT

_MISSES_PER_EFFORT = 2


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "fault" not in metafunc.fixturenames:
        return
    features = metafunc.config.stash[SETTINGS].config.features
    defects = [
        pytest.param(
            fault,
            index,
            id=f"{fault.name.lower()}-" + re.sub(r"[^\w.-]+", "_", name.replace("^", "")),
        )
        for fault in FAULT_VARIANTS
        for index, name in enumerate(fault_variants(fault, features=features))
    ]
    metafunc.parametrize(("fault", "variant"), defects)


def test_fault(fault: Fault, variant: int, engine: EngineBench, rng: np.random.Generator) -> None:
    config = engine.session.config
    seed = variant + len(fault_variants(fault, features=config.features)) * int(
        rng.integers(1 << 32)
    )
    case = faulting_case(fault, seed, l2_bytes=config.l2_bytes, **engine.made_for)
    image = place(case.program, case.inputs)
    record = engine.check(image.memory, [request_for(image)]).record.fault
    found = record and (record.fault, record.task)
    require(found == (case.fault, case.fault_task), f"the planted {fault.name} gave {record}")

    [program] = engine.short_programs(1, rng)
    engine.run(program, random_inputs(program, rng), reset=False)


def test_near_misses(
    rare_index: int, engine: EngineBench, settings: Settings, rng: np.random.Generator
) -> None:
    """A random task, with one field after another made invalid."""
    config = settings.config
    case = random_case(
        int(rng.integers(1 << 62)),
        features=Feature.ALL & ~(Feature.CHAINS | Feature.LARGE_CHUNKS),
        max_steps=1,
        max_elements=100,
        l2_bytes=config.l2_bytes,
        generation=Generation(rare_index % 2 and config.features.m4_decoder),
        engine_features=config.features,
        numerics=config.numerics,
    )
    # Plain copies stage the main task's operands.
    task = max(case.program.tasks(), key=lambda task: (not task.on_cores, task.operations))
    misses = list(near_misses(case.program, task, rng, config.l2_bytes, config.features))
    for index in rng.permutation(len(misses))[: _MISSES_PER_EFFORT * settings.effort]:
        _require_refused(engine, place(misses[index], case.inputs))


def test_forbidden_writes(engine: EngineBench, rng: np.random.Generator) -> None:
    engine.needs("m4_decoder")
    engine.needs_verilator()
    program = to_m4(engine.program("one_element", rng))
    for damaged in forbidden_writes(program, rng):
        _require_refused(engine, place(damaged, random_inputs(program, rng)))


def _require_refused(engine: EngineBench, image: Image) -> None:
    require(engine.check(image.memory, [request_for(image)]).record.fault, "nothing faulted")


@pytest.mark.parametrize("generation", Generation, ids=lambda generation: generation.name.lower())
def test_a_misaligned_descriptor(
    generation: Generation, engine: EngineBench, rng: np.random.Generator
) -> None:
    program, m4 = engine.program("one_element", rng), generation == Generation.M4
    engine.needs(*["m4_decoder"] * m4)
    image = place(to_m4(program) if m4 else program, random_inputs(program, rng))
    request = request_for(image)
    for bit in range((TASK_ALIGNMENT if m4 else 4).bit_length() - 1):
        moved = replace(request, address=request.address + (1 << bit))
        [event] = engine.check(image.memory, [moved]).record.events
        require(event.fault == Fault.MISALIGNED, f"{moved.address:#x} gave {event.fault.name}")
