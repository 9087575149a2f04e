"""Layouts written out byte by byte, and the builder's further modes against plain numpy."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from ane_golden import (
    Builder,
    Format,
    Generation,
    InputError,
    InputWarning,
    Machine,
    Padding,
    PlanarOp,
    TaskFault,
    Tensor,
    convolution,
    place,
    run_program,
)

RING = 2 << 20


def small(*shape):
    return np.random.default_rng(shape).integers(-3, 4, shape)


def halves(*values):
    return np.array(values, "<f2").tobytes()


def runs_of(builder, *inputs, l2_bytes=RING):
    image = place(builder.program(), inputs)
    machine = Machine(l2_bytes)
    return list(machine.steps(image.memory, image.submission)), machine


def only_output(builder, *inputs):
    (result,) = run_program(builder.program(), inputs).values()
    return result


@pytest.mark.parametrize(
    ("generation", "options", "expected"),
    [
        (0, {"sparse": True}, b"\x08\0\0\x11" + halves(1, 2) + b"\x10" + halves(3)),
        (0, {"sparse": True, "small_source": False}, b"\x07\0\0\x45" + halves(1, 2, 3)),
        (1, {"sparse": True}, b"\x08\0\0\x11\x10" + halves(1, 2, 3)),
        (0, {"palette": True}, halves(0, 1, 2, 3).ljust(64, b"\0") + b"\x21\x30"),
        (0, {"weight_format": Format.INT8}, b"\x01\x02\x00\x03"),
    ],
)
def test_the_bytes_of_each_weight_format(generation, options, expected):
    builder = Builder(generation=generation)
    x, y = builder.input("x", (4, 1, 1)), builder.output("y", [1])
    builder.convolve(x, y, np.reshape([1, 2, 0, 3], (1, 4, 1, 1)), **options)
    assert builder.program().constants.rstrip(b"\0") == expected
    assert only_output(builder, np.reshape([0.5, 10, 7, 100], (4, 1, 1))) == 320.5


def test_interleaved_channels_lie_side_by_side():
    builder, x = Builder(), np.arange(12).reshape(1, 6, 1, 2)
    tensor = builder.constant(x, interleave=4)
    builder.copy(tensor.slice(1, 4, 6), builder.output("y", (2, 1, 2)))
    stored = np.frombuffer(builder.program().constants, "<f2")
    assert stored[:8].tolist() == [0, 2, 4, 6, 1, 3, 5, 7]
    assert stored[32:38].tolist() == [8, 10, 0, 0, 9, 11]
    np.testing.assert_array_equal(only_output(builder), x[0, 4:])
    with pytest.raises(InputError, match="cannot part interleaved channels"):
        tensor.slice(1, 2, 6)


def test_l2_wraps_inside_a_tensor_unless_the_tensor_lies_past_the_ring():
    x = np.arange(1, 17)
    for wraps, second_half in ((True, 0), (False, RING)):
        builder = Builder()
        tensor = replace(Tensor.packed(None, RING - 16, (1, 1, 1, 16)), wraps=wraps)
        builder.copy(builder.input("x", [16]), tensor)
        builder.copy(tensor, builder.output("y", [16]))
        runs, machine = runs_of(builder, x, l2_bytes=2 * RING)
        assert machine.l2[second_half:][:16].view("<f2").tolist() == x[8:].tolist()
        assert runs[1].result.ravel().tolist() == x.tolist()
        assert builder.program().l2_bytes == RING + 16 * (not wraps)


def test_upsampling_with_repeated_edges_is_a_bilinear_resize():
    x, builder = 16 * small(2, 4, 5), Builder()
    taps = np.array([[0.25, 0.75, 0], [0, 0.75, 0.25]])
    weights = np.tile(np.einsum("ay,bx->abyx", taps, taps)[None, :, :, None], (2, 1, 1, 1, 1, 1))
    source, result = builder.input("x", x.shape), builder.output("y", (2, 8, 10))
    options = {"upsample": 2, "padding": 1, "padding_mode": Padding.EDGE}
    task = builder.convolve(source, result, weights, unicast=True, bias=[1, 2], **options)
    expected = x
    for axis in (1, 2):
        places = np.arange(2 * x.shape[axis]) / 2 - 0.25
        expected = np.apply_along_axis(
            lambda line, at=places: np.interp(at, range(len(line)), line), axis, expected
        )
    np.testing.assert_array_equal(only_output(builder, x), expected + np.reshape([1, 2], (2, 1, 1)))
    assert (task.out_shape, task.macs) == ((1, 2, 4, 5), 2 * 8 * 10 * 9)
    (run,), _ = runs_of(builder, x)
    assert run.terms(0, 1, 3, 4)[-1].total == float(run.result[0, 1, 3, 4]) * 2**16


def test_a_weight_outside_the_kernel_is_multiplied_but_not_counted():
    builder = Builder()
    x, y = builder.input("x", [4]), builder.output("y", [1])
    builder.convolve(x, y, [[[[1, 2, 3, 4]]]], window=(1, 3), stride=(1, 2))
    (run,), _ = runs_of(builder, [1, 10, 100, 0.25])
    assert (run.result.item(), run.macs) == (322, 3)
    assert [term.position[2] for term in run.terms(0, 0, 0, 0)] == [0, 2, 1, 3]


@pytest.mark.parametrize(
    ("mode", "fill"),
    [
        (Padding.LOWEST, {"constant_values": -99}),
        (Padding.ZEROS, {}),
        (Padding.EDGE, {"mode": "edge"}),
    ],
)
def test_pooling_on_the_planar_engine(mode, fill):
    x, builder = small(3, 7, 7) - 4, Builder()
    source, result = builder.input("x", x.shape), builder.output("y", (3, 4, 4))
    builder.pool(source, result, 3, stride=2, padding=1, padding_mode=mode, scale=2, bias=1)
    windows = sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1)], **fill), (3, 3), (1, 2))
    np.testing.assert_array_equal(only_output(builder, x), 2 * windows[:, ::2, ::2].max((3, 4)) + 1)


def test_a_chained_pair_needs_no_memory_and_is_counted_in_its_second_task():
    x, builder = np.array([[[1, 30000]], [[2, 30000]]]), Builder()
    source, between = builder.input("x", x.shape), builder.chained((1, 1, 2))
    builder.convolve(source, between, np.ones((1, 2, 1, 1)))
    builder.elementwise(between, None, builder.output("y", [2]), pre_scale=-0.5)
    (first, second), machine = runs_of(builder, x)
    assert second.result.ravel().tolist() == [-1.5, -32768]
    assert [(run.macs, run.saturated) for run in (first, second)] == [(0, 0), (4, 1)]
    assert (second.producer.index, builder.program().l2_bytes, machine.l2.any()) == (0, 0, False)
    assert sorted(builder.program().buffers) == [4, 5]


def test_pairs_that_the_engine_lacks_are_refused_by_name():
    builder = Builder()
    between = builder.chained((2, 2))
    builder.copy(builder.input("x", (2, 2)), between)
    with pytest.raises(InputError, match="last task chains"):
        builder.program()
    with pytest.raises(TaskFault, match="type-5 task after a chained type-0 task"):
        builder.reduce(between, None, builder.output("y", [1]))


@pytest.mark.parametrize("generation", list(Generation))
@pytest.mark.parametrize("shape", [(1, 64, 5), (2, 256, 8), (3, 6, 32), (1, 1, 1)])
def test_a_kernel_from_a_tensor(generation, shape):
    groups, outputs, inputs = shape
    a, b, builder = (
        small(groups, outputs, 1, inputs),
        small(groups, inputs, 1, 3),
        Builder(generation=generation),
    )
    kernel = builder.matrix_kernel(*shape)
    builder.copy(builder.input("a", a.shape).regrouped(kernel.tensor.shape[0]), kernel.tensor)
    builder.convolve(
        builder.input("b", b.shape), builder.output("y", (groups, outputs, 1, 3)), kernel
    )
    np.testing.assert_array_equal(only_output(builder, a, b)[:, :, 0], a[:, :, 0] @ b[:, :, 0])


def test_the_m4s_own_modes():
    x, builder = (
        np.array([[[3, 300, 0]], [[2049, 300, 5]]], np.float32),
        Builder(generation=Generation.M4),
    )
    source, wide = builder.input("x", x.shape, fp32=True), builder.output("y", [7], fp32=True)
    builder.product(source, wide.from_column(0, 3), scale=0.5)
    builder.elementwise(source.slice(1, 0, 1), None, wide.from_column(3, 6), not_zero=True)
    first = source.slice(1, 0, 1).slice(3, 0, 1)
    builder.reduce(first, None, wide.from_column(6, 7), scale=2.0**-40, final_scale=2.0**40)
    result = only_output(builder, x)
    assert (result.dtype, result.tolist()) == (np.float32, [3076, 44992, 0, 1, 1, 0, 3])


def test_each_generation_refuses_the_others_modes_by_name():
    for generation, options, message in (
        (Generation.M1, {"not_zero": True}, "only the M4 has not_zero"),
        (Generation.M4, {"pre_scale": 2}, "M4 descriptor cannot say pre_scale"),
    ):
        builder = Builder(generation=generation)
        with pytest.raises(InputError, match=message):
            builder.elementwise(builder.input("x", [1]), None, builder.output("y", [1]), **options)


def test_a_task_made_by_hand_needs_no_pre_scale_and_the_builder_can_still_give_zero():
    builder = Builder()
    x, y = builder.input("x", [1]), builder.output("y", [1])
    builder.add(builder.elementwise(x, None, y, pre_scale=0).replace(pre_scale=0))
    assert [run.result.item() for run in runs_of(builder, [3])[0]] == [0, 3]


def test_an_overflow_on_the_way_is_counted_though_the_result_is_finite():
    builder = Builder()
    x = builder.input("x", [2])
    builder.elementwise(x, x, builder.output("y", [2]), op=PlanarOp.MULTIPLY, scale=2**-10)
    (run,), _ = runs_of(builder, [400, 32])
    assert (run.result.ravel().tolist(), run.overflowed) == ([64, 1], 1)


def test_nan_weights_and_scales_that_underflow_are_not_passed_over():
    weights = np.full((1, 1, 1, 1), np.nan)
    with pytest.raises(InputError, match="the weights: 1 NaN"):
        convolution([4], weights)
    with pytest.warns(InputWarning, match="the weights of task 0: 1 NaN"):
        convolution([4], weights.astype(np.float16))
    with pytest.warns(InputWarning, match="scale 1e-09 underflows float16, and becomes 0"):
        convolution([4], np.ones((1, 1, 1, 1)), scale=1e-9)
