"""Reading and replacing weights, in every layout that the generator and Apple's compiler have."""

import numpy as np
import pytest

from ane_golden import (
    Builder,
    Format,
    Generation,
    InputError,
    Machine,
    convolution,
    load_program,
    place,
    read_weights,
    replace_weights,
    run_program,
)
from ane_golden.generator import Feature, random_case


def small(*shape):
    return np.random.default_rng(shape).integers(1, 9, shape)


def coefficients_in_a_run(program, inputs):
    image = place(program, inputs)
    return [run.coefficients for run in Machine().steps(image.memory, image.submission)]


def bits(coefficients):
    arrays = (coefficients.all_taps, coefficients.biases, coefficients.scales)
    return [None if array is None else array.tobytes() for array in arrays], coefficients.tables


@pytest.mark.filterwarnings("ignore::ane_golden.InputWarning")
@pytest.mark.parametrize("move", [False, True])
def test_a_run_meets_the_new_weights_and_every_other_coefficient_as_it_was(move):
    kinds = Feature.ELEMENTWISE | Feature.OFFSET_GAIN | Feature.REDUCTION | Feature.POOLING
    features = Feature.ALL & ~kinds & ~Feature.SCRATCH_KERNELS & ~Feature.LARGE_CHUNKS
    layouts = set()
    for seed in range(60):
        generation = Generation(seed % 2)
        case = random_case(seed, features=features, max_operations=1500, generation=generation)
        tasks = case.program.tasks()
        index = next((n for n, task in enumerate(tasks) if task.stores_weights), None)
        if index is None:
            continue
        expected = [bits(own) for own in coefficients_in_a_run(case.program, case.inputs)]
        old = read_weights(case.program, index)
        assert bits(old) == expected[index]
        raw = old.all_taps.view(f"u{old.all_taps.itemsize}")
        taps = np.where(raw > 1, raw ^ 1, raw).view(old.all_taps.dtype)  # zeros stay, so it fits
        biases = {} if old.biases is None else {index: old.biases[:, ::-1]}
        try:
            program = replace_weights(case.program, {index: taps}, biases, move=move)
        except InputError as error:
            assert not move, error
            assert "shared" in str(error)
            continue
        expected[index][0][:2] = taps.tobytes(), biases[index].tobytes() if biases else None
        assert [bits(own) for own in coefficients_in_a_run(program, case.inputs)] == expected, seed
        assert move or program.descriptors == case.program.descriptors
        task = tasks[index]
        flags = ("sparse", "palette", "strided_kernel", "integer_mode")
        layouts |= {(generation, name) for name in flags if getattr(task, name)}
        layouts |= {"upsampled"} if task.spread > 1 else set()
    assert len(layouts) == 7


def test_the_result_is_that_of_a_program_built_with_the_new_weights():
    x, w, bias = small(1, 3, 8, 8), small(20, 3, 3, 3), small(20)
    program = convolution(x.shape, -w[::-1], bias * 2, "relu", stride=2)
    program = replace_weights(program, {0: w}, {0: bias})
    np.testing.assert_array_equal(read_weights(program, 0).weights[0], w)
    fresh = convolution(x.shape, w, bias, "relu", stride=2)
    assert run_program(program, [x])["out0"].tobytes() == run_program(fresh, [x])["out0"].tobytes()


def test_a_shared_block_takes_weights_that_keep_it_shared_and_others_only_by_moving():
    program = convolution((4, 1, 1), np.ones((2, 4, 1, 1)))
    assert len(set(program.tasks()[0].per_core("coeff_base"))) == 1
    same = replace_weights(program, {0: np.full((2, 4, 1, 1), 3)})
    assert run_program(same, [np.ones((4, 1, 1))])["out0"].ravel().tolist() == [12, 12]
    different = {0: np.arange(8).reshape(2, 4, 1, 1)}
    with pytest.raises(InputError, match=r"task 0 reads a block that is shared.*move=True"):
        replace_weights(program, different)
    moved = replace_weights(program, different, move=True)
    assert run_program(moved, [np.ones((4, 1, 1))])["out0"].ravel().tolist() == [6, 22]


def test_another_task_that_shares_the_block_is_not_changed_behind_the_callers_back():
    builder, w = Builder(), small(1, 4, 1, 1)
    x = builder.input("x", (4, 1, 1))
    for name in "ab":
        builder.convolve(x, builder.output(name, [1]), w)
    with pytest.raises(InputError, match="task 1 reads a block that is shared"):
        replace_weights(builder.program(), {0: w + 1})
    both = replace_weights(builder.program(), {0: w + 1, 1: w + 1})
    np.testing.assert_array_equal(read_weights(both, 1).weights[0], w + 1)


@pytest.mark.parametrize(
    ("options", "weights", "biases", "message"),
    [
        ({"sparse": True}, np.ones((1, 64, 1, 1)), None, "do not fit: core 0's block would take"),
        ({"palette": True}, np.arange(64).reshape(1, 64, 1, 1), None, "a palette holds 16 values"),
        ({"weight_format": Format.INT8}, np.full((1, 64, 1, 1), 0.5), None, "not fit in int8"),
        ({}, np.ones((64, 1, 1, 1)), None, "do not suit its kernel"),
        ({}, np.full((1, 64, 1, 1), np.nan), None, "64 NaN"),
        ({}, np.ones((1, 64, 1, 1)), [1], "task 0: its blocks hold no biases"),
        ({"bias": 1}, np.ones((1, 64, 1, 1)), [1, 2], "2 biases for 1 kernels"),
    ],
)
def test_weights_that_the_layout_cannot_hold_are_refused(options, weights, biases, message):
    builder = Builder()
    x, y = builder.input("x", (64, 1, 1)), builder.output("y", [1])
    builder.convolve(x, y, np.zeros((1, 64, 1, 1)), **options)
    with pytest.raises(InputError, match=message):
        replace_weights(builder.program(), {0: weights}, biases and {0: biases})


def test_real_weights_outside_the_kernel_are_not_lost():
    builder = Builder()
    x, y = builder.input("x", (4, 4)), builder.output("y", (1, 1))
    builder.convolve(x, y, small(1, 1, 4, 4), window=3, stride=2)
    with pytest.raises(InputError, match=r"outside its \(3, 3\) kernel: give shape"):
        replace_weights(builder.program(), {0: small(1, 1, 3, 3)})


def test_a_kernel_made_at_run_time_and_a_task_without_one_are_refused():
    builder = Builder()
    kernel = builder.matrix_kernel(1, 4, 6)
    builder.copy(builder.input("w", (4, 1, 6)), kernel.tensor)
    builder.convolve(builder.input("x", (6, 1, 3)), builder.output("y", (4, 1, 3)), kernel)
    for index, message in enumerate(["stores no weights", "run time, by task 0", "tasks 0 to 1"]):
        with pytest.raises(InputError, match=message):
            read_weights(builder.program(), index)


def test_writing_back_what_was_read_leaves_apples_bytes_as_they_were(corpus):
    folders = [corpus / "programs", corpus / "more", corpus.parent / "h16" / "programs"]
    paths = [p for f in folders for p in sorted(f.iterdir()) if p.suffix in (".anec", ".hwx")]
    count = 0
    for path in (path for path in paths if path.stat().st_size < 300_000):
        program = load_program(path)
        for index, task in enumerate(program.tasks()):
            if task.stores_weights and not task.palette and "runtime" not in path.stem:
                try:
                    taps = read_weights(program, index).all_taps
                except InputError as error:
                    assert "run time" in str(error), path
                    continue
                assert replace_weights(program, {index: taps}) == program, path
                count += 1
    assert count > 30


def test_every_copy_of_a_cores_block_is_replaced(corpus):
    program = load_program(corpus.parent / "h16/programs/conv3x3_four_copies.hwx")
    old = read_weights(program, 0)
    marked = replace_weights(program, {0: np.full(old.weights.shape, 1234.0)})
    (kernel,) = marked.preloaded.values()
    assert np.count_nonzero(np.frombuffer(kernel, "<f2") == 1234) == 4 * old.weights.size
