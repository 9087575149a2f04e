import numpy as np
import pytest

from ane_golden import (
    Fault,
    Format,
    Generation,
    Machine,
    Task,
    TaskFault,
    describe_task,
    parse_program,
    place,
)
from ane_golden.anec import write_anec
from ane_golden.coefficients import channel_map
from ane_golden.descriptor import RESET_WORDS
from ane_golden.generator import FAULT_VARIANTS, Feature, faulting_case, random_case
from ane_golden.regmap.modes import TableShape

L2_BYTES = 16 << 10
pytestmark = pytest.mark.filterwarnings("ignore::ane_golden.InputWarning")


def finished(case, machine=None, **placement):
    image = place(case.program, case.inputs, **placement)
    runs = list((machine or Machine(L2_BYTES)).steps(image.memory, image.submission))
    return image, runs


@pytest.fixture(scope="module")
def runs():
    return [run for seed in range(400) for run in finished(random_case(seed))[1]]


def chunk_bytes(task):
    return len(channel_map(task)[0][0]) * np.prod(task.kernel_shape[2:]) * (2 - task.integer_mode)


def other_source(task):
    return task.source2 if task.source1.chained and task.source2 else task.source1


LAYOUTS = {
    "FP32": lambda t: t.fp32,
    "interleaved and transposed": lambda t: t.interleave > 1 and t.transposed,
    **{f"interleave {n}": lambda t, n=n: t.interleave == n for n in (2, 4, 8)},
}
BESIDE = {
    "L2": lambda t: t.in_l2,
    "8-bit": lambda t: t.format != Format.FP16,
    "transposed": lambda t: t.transposed,
    "interleaved": lambda t: t.interleave > 1,
    "broadcast": lambda t: t.size == 1 and not t.chained,
}
SOUGHT = {
    **{f"type {n}": lambda r, n=n: r.task.task_type == n for n in range(7)},
    **{f"op {n}": lambda r, n=n: r.task.on_cores and r.task.op_mode == n for n in (0, 2, 3, 4)},
    **{f"source mode {n}": lambda r, n=n: r.task.source1_mode == n for n in range(4)},
    **{
        f"source 2 mode {n}": lambda r, n=n: r.task.source2 and r.task.source2_mode == n
        for n in range(4)
    },
    **{f"{name} read": lambda r, has=has: has(r.task.source1) for name, has in LAYOUTS.items()},
    **{f"{name} written": lambda r, has=has: has(r.task.result) for name, has in LAYOUTS.items()},
    **{
        f"{name} beside a chain": lambda r, has=has: r.producer and has(other_source(r.task))
        for name, has in BESIDE.items()
    },
    **{f"result {f.name}": lambda r, f=f: r.task.result.format == f for f in Format},
    **{s.name: lambda r, s=s: any(t.shape == s for t in r.coefficients.tables) for s in TableShape},
    "tables differ": lambda r: len(set(r.coefficients.tables)) > 1,
    "mask-only": lambda r: r.task.stores_weights and r.task.mask_only,
    "palette": lambda r: r.task.stores_weights and r.task.palette and not r.task.mask_only,
    "8-bit weights on FP16": lambda r: (
        r.task.stores_weights and r.task.kernel_format < r.task.source1_format == 2
    ),
    "wide masks": lambda r: r.task.stores_weights and r.task.sparse and r.task.wide_masks,
    "outside taps": lambda r: (
        r.task.stores_weights and r.coefficients.all_taps[..., r.task.kernel_width :].any()
    ),
    "upsampled": lambda r: r.task.spread == 4,
    "upsampled into a chain": lambda r: r.producer and r.producer.task.spread > 1,
    "both sources chained": lambda r: len(r.task.chained_sources) == 2,
    "chain into a table": lambda r: r.producer and r.task.has_table,
    "pair in place": lambda r: (
        r.producer and r.task.result in (r.task.source2, r.producer.task.source1)
    ),
    "edges repeated": lambda r: r.task.on_cores and r.task.padding_mode == 2 and r.task.pad_x,
    "strided kernel": lambda r: r.task.stores_weights and r.task.strided_kernel,
    "shared table": lambda r: r.task.shares_table,
    "pixel offset": lambda r: r.task.result.first_column,
    "not zero": lambda r: r.task.not_zero and not r.task.on_cores,
    "long header": lambda r: r.task.long_header,
    "sparse 8-bit": lambda r: r.task.stores_weights and r.task.sparse and r.task.integer_mode,
    "channel scales": lambda r: r.coefficients.scales is not None,
    "large kernel": lambda r: r.task.on_cores and r.task.kernel_width > 13,
    "wide image": lambda r: r.task.out_width > 256,
    "large chunk": lambda r: r.task.stores_weights and chunk_bytes(r.task) > 4096,
    "kernel in scratch": lambda r: r.task.stores_weights and r.task.kernel_bar != 1,
    "in place": lambda r: r.task.source1 == r.task.result,
    "source 2 in L2": lambda r: r.task.has_source2 and r.task.source2.in_l2,
    "top of L2": lambda r: r.task.l2_bytes > L2_BYTES - 16,
    "some sums saturate": lambda r: 0 < r.saturated < r.result.size and not r.task.integer_mode,
    "int32 saturates": lambda r: r.saturated and r.task.integer_mode,
    "dropped products": lambda r: r.dropped_products(),
}


@pytest.mark.parametrize("name", SOUGHT)
def test_the_generator_reaches(runs, name):
    assert any(SOUGHT[name](run) for run in runs)


def test_hostile_data_leaves_most_results_informative(runs):
    assert np.mean([np.isinf(run.result).mean() for run in runs]) < 0.1
    assert np.mean([len(np.unique(run.result)) > 1 for run in runs if run.result.size > 4]) > 0.8
    assert not any(describe_task(run.task).startswith("refused") for run in runs)


def test_results_depend_on_neither_placement_nor_earlier_state():
    used, random = Machine(L2_BYTES), np.random.default_rng(0)
    for seed in range(100):
        case = random_case(seed)
        used.l2[:] = random.integers(256, size=L2_BYTES)
        first, first_runs = finished(case)
        saved, m4 = case, case.program.generation == Generation.M4
        if not m4:  # an .hwx file holds fewer kinds of port than the generator uses
            saved = type(case)(parse_program(write_anec(case.program)), case.inputs)
        second, second_runs = finished(saved, used, base=0xFF00_0000, guard=0, seed=seed)
        assert saved.program == case.program
        for one, other in zip(first_runs, second_runs, strict=True):
            assert one.result.tobytes() == other.result.tobytes(), seed
        for name, values in first.outputs().items():
            assert values.tobytes() == second.outputs()[name].tobytes(), seed


def test_a_generation_can_be_fixed_and_a_whole_l2_is_used_as_a_ring():
    for generation in Generation:
        cases = [
            random_case(seed, generation=generation, l2_bytes=2 << 20, max_operations=100)
            for seed in range(20)
        ]
        assert any(task.result.wraps for case in cases for task in case.program.tasks())
        cases += [faulting_case(fault, 7, generation=generation) for fault in FAULT_VARIANTS]
        assert {case.program.generation for case in cases} == {generation}


@pytest.mark.parametrize("l2_bytes", [2 << 20, 8 << 20])
def test_l2_faults_hold_where_l2_is_a_ring_or_larger(l2_bytes):
    for seed in range(len(FAULT_VARIANTS[Fault.L2_RANGE])):
        with pytest.raises(TaskFault, match="task 1: l2 range"):
            finished(faulting_case(Fault.L2_RANGE, seed, l2_bytes=l2_bytes), Machine(l2_bytes))


def test_a_seed_gives_one_case():
    assert random_case(7).program == random_case(7).program != random_case(8).program


@pytest.mark.parametrize("feature", list(Feature), ids=lambda feature: feature.name)
def test_each_feature_works_alone_and_when_left_out(feature):
    for seed in range(2):
        for features in (feature, Feature.ALL & ~feature):
            case = random_case(seed, features=features, max_steps=6, max_operations=300)
            assert len(finished(case)[1]) == case.program.task_count


def test_no_features_means_plain_convolutions():
    for seed in range(40):
        for task in random_case(seed, features=Feature.NONE).program.tasks():
            assert task.stores_weights
            assert (task.stride_x, task.stride_y, task.groups) == (1, 1, 1)
            assert not (task.sparse or task.unicast or task.l2_bytes or task.integer_mode)


@pytest.mark.parametrize(
    ("fault", "seed"),
    [
        pytest.param(fault, seed, id=f"{fault.name}-{name}")
        for fault, names in FAULT_VARIANTS.items()
        for seed, name in enumerate(names)
    ],
)
def test_a_fault_stops_the_submission_and_the_next_one_runs(fault, seed):
    case, machine = faulting_case(fault, seed), Machine(L2_BYTES)
    image = place(case.program, case.inputs)
    before = image.outputs()
    with pytest.raises(TaskFault, match=f"^task {case.fault_task}: ") as caught:
        machine.run(image.memory, image.submission)
    assert (caught.value.fault, caught.value.task_index) == (case.fault, case.fault_task)
    np.testing.assert_array_equal(image.outputs()["out0"], case.inputs["in0"])
    np.testing.assert_array_equal(image.outputs()["out2"], before["out2"])

    good = random_case(1)
    assert finished(good, machine)[1][-1].result.tobytes() == finished(good)[1][-1].result.tobytes()
    machine.reset()
    assert machine.registers == Task(RESET_WORDS)


def test_every_fault_can_be_planted():
    assert set(FAULT_VARIANTS) == set(Fault) - {Fault.NONE}
