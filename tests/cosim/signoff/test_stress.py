"""A seeded slice of each stress run, and evidence that each can fail."""

import re
import shlex
from functools import cache

import numpy as np
import pytest

from ane_cosim import Session, run_in
from ane_cosim.session import engine_design
from ane_cosim.signoff.mutants import Mutant, MutatedDesign, plus, require_places, stuck_at
from ane_cosim.signoff.subtle_mutants import SUBTLE_MUTANTS
from ane_cosim.stress.campaign import Stress, run_stress
from ane_cosim.stress.footprint import is_well_defined
from ane_cosim.stress.rig import ENGINES
from ane_cosim.stress.shrink import shrink
from ane_golden import Builder, load_program
from ane_golden.generator import Feature, random_case

CORES = 3
BUGS = {
    "wrong data": SUBTLE_MUTANTS["saturation does not stick"],
    "stray write": Mutant("", "ane_write_port", r".*: held__strobes", stuck_at(-1)),
    "lost error": Mutant("", "ane_write_port", r"error: b__payload\[1\]", stuck_at(0)),
    "wrong fault": Mutant("", "ane_controller", r"fault: check_fault", plus(1)),
}


async def _switch_on(pins, mask):
    pins.set(mutants=mask)


class EmittedOnce(MutatedDesign):
    verilog = cache(MutatedDesign.verilog)


def engine_with(bug):
    """All these engines are one build, in which the bugs can be switched on."""
    mask = 1 << list(BUGS).index(bug) if bug else 0

    class Faulty(Session):
        @property
        def simulation(self):
            super().simulation.call(_switch_on, mask, seconds=60)
            return super().simulation

    def start(config):
        design = EmittedOnce(**vars(engine_design(config)), mutants=tuple(BUGS.values()))
        return Faulty(config, simulator="verilator", design=design)

    return start


def stress(kind, cases, folder, bug=None):
    return run_stress(kind, cases, folder, core_counts=[CORES], start_session=engine_with(bug))


def test_the_bugs_fit_the_design():
    require_places(BUGS.values(), engine_design(ENGINES[CORES]).block())


@pytest.mark.parametrize(
    ("kind", "seen"),
    [
        (Stress.SOAK, ["runs with all queues busy"]),
        (Stress.CORRUPT, ["fault as predicted", "ran, bit-exact"]),
        (Stress.UPSET, ["resets", "read errors", "write errors"]),
    ],
)
def test_a_slice_passes(kind, seen, tmp_path):
    outcome = stress(kind, 60, tmp_path)
    assert outcome.failures == []
    assert outcome.counts["cases"] >= 60 and all(outcome.counts[what] for what in seen)


@pytest.mark.parametrize(
    ("kind", "bug", "complaint"),
    [
        (Stress.CORRUPT, "stray write", "no task writes|outside the destination"),
        (Stress.CORRUPT, "wrong fault", "the golden model says"),
        (Stress.UPSET, "lost error", "the engine reported NONE"),
    ],
)
def test_a_planted_bug_is_noticed(kind, bug, complaint, tmp_path, monkeypatch):
    monkeypatch.setattr("ane_cosim.stress.campaign.MAX_FAILURES", 1)
    [failure] = stress(kind, 200, tmp_path, bug).failures
    assert re.search(complaint, failure) and f"Reproduce: anesim signoff {kind}" in failure


@pytest.mark.long
def test_a_failing_program_is_shrunk_and_replays(tmp_path, monkeypatch, anesim):
    monkeypatch.setattr("ane_cosim.stress.campaign.MAX_FAILURES", 1)
    [failure] = stress(Stress.SOAK, 400, tmp_path, "wrong data").failures
    [path] = tmp_path.glob("*/program.anec")
    program = load_program(path)
    assert program.task_count <= 3 and "Shrunk from" in failure

    inputs = [np.load(path.with_name(f"{port.name}.npy")) for port in program.inputs]
    for bug in ("wrong data", None):
        with engine_with(bug)(ENGINES[CORES]) as session:
            assert run_in(session, program, inputs, check=False).match is (bug is None)
    [command] = [line for line in failure.splitlines() if line.startswith("Replay: anesim ")]
    anesim(*shlex.split(command)[2:], "--backend=golden")


def test_shrinking_keeps_only_what_the_failure_needs():
    def fails(case):
        return any(task.out_width >= 3 for task in case.program.tasks())

    cases = (random_case(seed, features=Feature.CONVOLUTION) for seed in range(100))
    case = next(case for case in cases if case.program.task_count > 2 and fails(case))
    [task] = shrink(case, fails).program.tasks()
    assert task.out_shape == (1, 1, 1, 3) and task.operations == 3


def test_overlap_leaves_a_result_undefined():
    builder, bars = Builder(), [0] * 32
    x, y = builder.scratch((2, 3, 4)), builder.scratch((2, 3, 4))
    copy = builder.copy(x, y)
    assert is_well_defined(copy, bars)
    assert is_well_defined(copy.replace(dma_result_base=x.offset), bars)
    assert not is_well_defined(copy.replace(dma_result_base=x.offset + 64), bars)
    assert not is_well_defined(copy.replace(dma_result_row_stride=0), bars)


def test_the_engines_cover_every_core_count_and_bus_width():
    assert [config.cores for config in ENGINES.values()] == list(range(1, 17))
    assert {config.bus_bytes for config in ENGINES.values()} == {4, 8, 16, 32, 64}
