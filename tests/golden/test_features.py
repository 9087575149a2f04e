"""Engines that lack features or have other numerics: what they refuse, and their programs."""

from dataclasses import fields
from itertools import combinations

import numpy as np
import pytest

from ane_golden import (
    Builder,
    Fault,
    Features,
    Generation,
    InputError,
    Machine,
    Numerics,
    ProgramError,
    TaskFault,
    check_program,
    load_program,
    place,
    read_weights,
    run_program,
    save_program,
    tables,
)
from ane_golden.generator import (
    FAULT_VARIANTS,
    covering_features,
    covering_numerics,
    fault_variants,
    faulting_case,
    random_case,
)
from ane_golden.timing import Sizes, estimate_program

L2_BYTES = 16 << 10
LOWEST = {field.name: min(field.metadata["values"]) for field in fields(Features)}
OUTSIDE_TASKS = ("counters", "extra_queues", "m4_decoder")
pytestmark = pytest.mark.filterwarnings("ignore::ane_golden.InputWarning")


def results(case, **engine):
    image = place(case.program, case.inputs, seed=1)
    runs = Machine(L2_BYTES, **engine).steps(image.memory, image.submission)
    return [run.result.tobytes() for run in runs]


def fault_of(case, **engine):
    with pytest.raises(TaskFault) as caught:
        results(case, **engine)
    assert (caught.value.fault, caught.value.task_index) == (case.fault, case.fault_task), (
        case.program.metadata
    )
    return caught.value


def activation(name, **engine):
    builder = Builder(**engine)
    builder.copy(builder.input("x", [8]), builder.output("y", [8]), activation=name)
    return builder.program()


def test_the_features_have_every_possible_pair_in_nine_engines():
    engines = covering_features()
    assert len(engines) == 9
    for pair in combinations(LOWEST, 2):
        seen = {tuple(getattr(engine, name) for name in pair) for engine in engines}
        assert len(seen) == 4 - (pair in [("planar", "reducer"), ("tables", "table_shapes")]), pair


def test_the_numerics_have_every_pair_in_twelve_engines():
    rows = [
        vars(n) | {"fraction_bits": round(2 * n.fraction_bits / (n.accumulator_bits - 1))}
        for n in covering_numerics()
    ]
    assert len(rows) == 12
    counts = dict(zip(rows[0], (3, 3, 3, 3, 2, 4, 2), strict=True))
    for a, b in combinations(counts, 2):
        assert len({(row[a], row[b]) for row in rows}) == counts[a] * counts[b]
    widths = {(n.accumulator_bits, n.fraction_bits) for n in covering_numerics()}
    assert widths > {(20, 0), (20, 19), (40, 0), (40, 39)}


@pytest.mark.parametrize("row", range(9))
def test_random_cases_are_legal_and_features_change_no_result(row):
    features = covering_features()[row]
    for seed in range(6 * row, 6 * row + 6):
        case = random_case(seed, engine_features=features, max_operations=2000, kmem_bytes=256)
        check_program(case.program, features)
        assert results(case, features=features) == results(case)


@pytest.mark.parametrize("name", [name for name in LOWEST if name not in OUTSIDE_TASKS])
def test_each_lack_is_refused_by_name_before_and_during_a_run(name):
    features = Features(**{name: LOWEST[name]})
    fault = Fault.BUS_ERROR if name == "address_bits" else Fault.UNIMPLEMENTED_MODE
    variants = fault_variants(fault, features=features)
    seeds = [seed for seed, variant in enumerate(variants) if variant.startswith(f"{name}: ")]
    assert seeds
    for seed in seeds:
        case = faulting_case(fault, seed, features=features)
        assert name in fault_of(case, features=features).detail
        with pytest.raises(TaskFault, match=f"task 1: .* {name}"):
            check_program(case.program, features)


@pytest.mark.parametrize(
    "row", [0, *(pytest.param(row, marks=pytest.mark.long) for row in range(1, 9))]
)
def test_planted_faults_hold_on_other_engines(row):
    engine = {"features": covering_features()[row], "numerics": covering_numerics()[row]}
    for fault in FAULT_VARIANTS:
        for seed in range(len(fault_variants(fault, features=engine["features"]))):
            fault_of(faulting_case(fault, seed, **engine), **engine)


def test_the_builder_plans_within_the_limits_and_refuses_the_rest():
    builder = Builder(features=Features(**LOWEST))
    x, y = builder.input("x", (63, 2, 63)), builder.output("y", (63, 1, 32))
    task = builder.convolve(x, y, np.ones((63, 63, 3, 3)), stride=2, padding=3)
    assert (task.active_ne, task.ocg_size, task.sparse) == (0, 2, 0)
    with pytest.raises(TaskFault, match="kernel_width = 4 needs max_kernel of at least 4, and"):
        builder.maximum(x, y, (1, 4))
    with pytest.raises(TaskFault, match="table_shapes"):
        activation("exp", features=Features(table_shapes=False))
    with pytest.raises(TaskFault, match="m4_decoder"):
        check_program(activation(None, generation=Generation.M4), Features(m4_decoder=False))


@pytest.mark.parametrize("generation", list(Generation))
@pytest.mark.parametrize("segments", [8, 64])
def test_a_file_states_its_tables_size_and_is_refused_elsewhere(tmp_path, segments, generation):
    numerics, inputs = Numerics(table_segments=segments), {"x": np.arange(8, dtype="f2") / 2}
    save_program(activation("tanh", numerics=numerics, generation=generation), tmp_path / "p")
    program = load_program(tmp_path / "p")
    assert len(read_weights(program, 0).tables[0].samples) == segments + 1
    y = run_program(program, inputs, numerics=numerics)["y"]
    np.testing.assert_allclose(y, np.tanh(inputs["x"]), atol=1e-3)
    with pytest.raises(ProgramError, match=f"have {segments} segments, and this engine's have 32"):
        run_program(program, inputs)
    with pytest.raises(ProgramError, match="have 32 segments"):
        run_program(activation("tanh"), inputs, numerics=numerics)
    with pytest.raises(InputError, match="a table of 32 segments"):
        activation(tables.tanh(), numerics=numerics)
    assert activation("relu", numerics=numerics) == activation("relu")


@pytest.mark.parametrize("segments", [8, 32, 64])
def test_the_estimate_reads_a_table_of_the_engines_size(segments):
    numerics = Numerics(table_segments=segments)
    (estimate,) = estimate_program(activation("tanh", numerics=numerics), Sizes(numerics=numerics))
    assert estimate.kernel_bytes == (256 if segments == 64 else 128)


@pytest.mark.parametrize("name", ["tanh", "sigmoid", "gelu", "silu", "exp2", "sqrt", "reciprocal"])
def test_more_segments_follow_the_same_function_more_closely(name):
    x = np.linspace(0.51, 3.9, 500).astype(np.float16).view(np.uint16)
    *coarse, finest = (
        tables.NAMED[name](numerics=Numerics(table_segments=n))(x).view(np.float16).astype(float)
        for n in (8, 16, 32, 64)
    )
    errors = [np.abs(y - finest).mean() for y in coarse]
    assert 0.1 > errors[0] > errors[1] > errors[2]
