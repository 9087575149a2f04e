"""Core ML's operations and compressions, against coremltools' own arithmetic or numpy's."""

import coremltools as ct
import coremltools.optimize.coreml as compress
import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import get_new_symbol, types

from ane_compiler import ModelError, PlacementError, compile_model
from ane_cosim.models import Stepper, profile, run_model
from networks.reference import relative_error

RANDOM = np.random.default_rng(0)
TARGET = ct.target.iOS18
pytestmark = pytest.mark.filterwarnings("ignore")


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float16).astype(np.float32)


def convert(function, *specs, **options):
    specs = [mb.TensorSpec(spec) if isinstance(spec, tuple) else spec for spec in specs]
    program = mb.program(specs, opset_version=TARGET)(function)
    options.setdefault("pass_pipeline", ct.PassPipeline.EMPTY)
    return ct.convert(program, minimum_deployment_target=TARGET, skip_model_load=True, **options)


@pytest.fixture
def run(tmp_path):
    def run(model, inputs, **options):
        model.save(str(run.path))
        run.compiled = compile_model(run.path, inputs, **options)
        return list(run_model(run.compiled, inputs, backend="golden").outputs.values())

    run.path = tmp_path / "model.mlpackage"
    return run


def assert_close(got, wanted, tolerance=6e-3):
    assert [np.shape(each) for each in got] == [np.shape(each) for each in wanted]
    errors = dict(enumerate(map(relative_error, got, wanted)))
    assert {at: error for at, error in errors.items() if not error < tolerance} == {}


def check_against_coremltools(run, operations, x, **options):
    """On a constant, coremltools works out each operation's value itself."""
    wanted = []

    @mb.program([mb.TensorSpec((1,))], opset_version=TARGET)
    def on_a_constant(unused):
        wanted.extend(var.val for var in operations(x))
        return unused

    assert_close(run(convert(operations, x.shape), {"x": x}, **options), wanted)


def test_more_operations_on_the_engine(run):
    gains = np.linspace(0.5, 2, 4, dtype=np.float32)

    def operations(x):
        return (
            mb.reverse(x=x, axes=[1, 3]),
            mb.band_part(x=x, lower=1, upper=2),
            mb.threshold(x=x, alpha=0.25),
            mb.exp2(x=x),
            mb.softplus_parametric(x=x, alpha=gains, beta=gains),
            mb.l2_norm(x=x),
            mb.reduce_l1_norm(x=x, axes=[1]),
            mb.reduce_l2_norm(x=x, axes=[2, 3]),
            mb.reduce_sum_square(x=x, axes=[-1]),
        )

    check_against_coremltools(run, operations, normal(1, 4, 6, 6))


def test_pytorchs_hard_swish_stays_on_the_engine(run):
    def hard_swish(x):
        kept = mb.thresholded_relu(x=x, alpha=-3.0)
        return mb.mul(x=kept, y=mb.sigmoid_hard(x=kept, alpha=1 / 6, beta=0.5))

    x = 3 * normal(64)
    assert_close(run(convert(hard_swish, x.shape), {"x": x}), [x * np.clip(x / 6 + 0.5, 0, 1)])


def test_operations_on_the_host(run):
    def operations(x):
        order = mb.argsort(x=x, axis=1)
        return (
            mb.gather_along_axis(x=x, indices=order, axis=1),
            *mb.topk(x=x, k=2, axis=-1, ascending=True),
            mb.floor_div(x=x, y=0.3),
            mb.mod(x=x, y=-0.3),
            mb.mod(x=mb.sub(x=order, y=3), y=3),
            mb.floor_div(x=mb.sub(x=order, y=3), y=2),
            mb.round(x=x),
            mb.sinh(x=x),
            mb.non_zero(x=mb.greater(x=x, y=0.0)),
            mb.thresholded_relu(x=mb.sign(x=x), alpha=1.0),
        )

    check_against_coremltools(run, operations, normal(3, 5), allow_host=True)


def test_rearrangements_and_resizing(run):
    def operations(x):
        return (
            mb.concat(values=[x, mb.abs(x=x)], axis=1, interleave=True),
            mb.slice_update(x=x, update=patch, begin=[0, 1, 1, 0], end=[1, 2, 3, 2]),
            mb.pixel_unshuffle(x=x, downscale_factor=np.uint32(2)),
            mb.space_to_depth(x=x, block_size=2),
            mb.crop(x=x, crop_height=[1, 0], crop_width=[0, 1]),
            mb.batch_to_space(
                x=mb.space_to_batch(x=x, block_shape=[2, 1], paddings=[[1, 1], [0, 0]]),
                block_shape=[2, 1],
                crops=[[1, 1], [0, 0]],
            ),
            mb.sliding_windows(x=x, axis=2, size=3),
            mb.upsample_bilinear(x=x, scale_factor_width=3, align_corners=False),
            mb.upsample_bilinear(x=x, scale_factor_width=3, align_corners=True),
            *(
                mb.resize_bilinear(x=x, target_size_height=4, target_size_width=5, sampling_mode=m)
                for m in ("DEFAULT", "OFFSET_CORNERS")
            ),
        )

    x, patch = normal(1, 2, 4, 2), normal(1, 1, 2, 2)
    patched = x.copy()
    patched[:, 1:, 1:3] = patch
    blocks = x.reshape(1, 2, 2, 2, 1, 2)
    grids = [  # As coremltools' documentation lists them for two samples.
        np.array([0, 0, 1 / 3, 2 / 3, 1, 1]),
        np.linspace(0, 1, 6),
        np.array([0, 0.4, 0.8, 1, 1]),
    ]
    offset = x[..., :1] + np.diff(x) * np.array([0.1, 0.3, 0.5, 0.7, 0.9])
    rows = (np.arange(4) + 0.5) * 3 / 4
    wanted = [
        np.stack([x, abs(x)], 2).reshape(1, 4, 4, 2),
        patched,
        blocks.transpose(0, 1, 3, 5, 2, 4).reshape(1, 8, 2, 1),
        blocks.transpose(0, 3, 5, 1, 2, 4).reshape(1, 8, 2, 1),
        x[:, :, 1:, :1],
        x,
        np.stack([x[:, :, :3], x[:, :, 1:]], 2),
        *(x[..., :1] + np.diff(x) * grid for grid in grids),
        np.apply_along_axis(lambda column: np.interp(rows, range(4), column), 2, offset),
    ]
    assert_close(run(convert(operations, x.shape), {"x": x}), wanted)


@pytest.mark.parametrize(
    ("padding", "kept"),
    [
        ({"pad_type": "valid"}, np.s_[:]),
        ({"pad_type": "same"}, np.s_[1:-1]),
        ({"pad_type": "custom", "pad": [2, 1]}, np.s_[2:-1]),
        ({"pad_type": "custom", "pad": [1, 1], "output_shape": [1, 3, 11]}, np.s_[1:]),
    ],
)
def test_a_transposed_convolution(run, padding, kept):
    x, weight = normal(1, 2, 5), normal(2, 3, 4)
    whole = np.zeros((1, 3, 12))
    for at in range(5):
        whole[0, :, 2 * at : 2 * at + 4] += np.einsum("i,iok->ok", x[0, :, at], weight)
    model = convert(
        lambda x: mb.conv_transpose(x=x, weight=weight, strides=[2], **padding), x.shape
    )
    assert_close(run(model, {"x": x}), [whole[..., kept]])


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def test_a_bidirectional_lstm(run):
    x, h, c = normal(5, 2, 3), normal(2, 8), normal(2, 8)
    sides = [
        {"weight_ih": normal(16, 3), "weight_hh": normal(16, 4), "bias": normal(16)} for _ in "fb"
    ]

    def steps(x, h, c, weight_ih, weight_hh, bias):
        for step in x:
            i, f, o, z = np.split(step @ weight_ih.T + h @ weight_hh.T + bias, 4, axis=1)
            c = sigmoid(f) * c + sigmoid(i) * np.tanh(z)
            yield (h := sigmoid(o) * np.tanh(c)), c

    forth = np.array([*steps(x, h[:, :4], c[:, :4], **sides[0])])
    back = np.array([*steps(x[::-1], h[:, 4:], c[:, 4:], **sides[1])])
    options = sides[0] | {f"{name}_back": value for name, value in sides[1].items()}
    options |= {"direction": "bidirectional", "output_sequence": True}
    model = convert(lambda x: mb.lstm(x=x, initial_h=h, initial_c=c, **options), x.shape)
    wanted = [np.concatenate([forth, back[::-1]], -1)[:, 0], *np.concatenate([forth, back], -1)[-1]]
    assert_close(run(model, {"x": x}), wanted, 0.015)


@pytest.mark.parametrize("reset_after", [False, True])
def test_a_gru(run, reset_after):
    x, start = normal(4, 2, 3), normal(2, 4)
    weights = {"weight_ih": normal(12, 3), "weight_hh": normal(12, 4), "bias": normal(12)}
    extra = {"reset_after": True, "input_bias": normal(12)} if reset_after else {}
    h, (wr, wo, wz), (br, bo, bz) = start, *(np.split(weights[n], 3) for n in ("weight_hh", "bias"))
    for step in x:
        r, o, z = np.split(step @ weights["weight_ih"].T + extra.get("input_bias", 0), 3, axis=1)
        r, z = sigmoid(r + h @ wr.T + br), sigmoid(z + h @ wz.T + bz)
        h = z * h + (1 - z) * np.tanh(o + (r * (h @ wo.T + bo) if extra else (r * h) @ wo.T + bo))
    model = convert(lambda x: mb.gru(x=x, initial_h=start, **weights, **extra), x.shape)
    assert_close(run(model, {"x": x}), [h[None], h], 0.015)


def recurrence(x, weight, again):
    """A loop that fills a tensor row by row, which is how coremltools writes PyTorch's GRU."""

    def body(i, states):
        step, last = (
            mb.squeeze(x=mb.gather(x=v, indices=i, axis=0), axes=[0]) for v in (x, states)
        )
        new = mb.expand_dims(
            x=mb.tanh(x=mb.add(x=step, y=mb.linear(x=last, weight=weight))), axes=[0]
        )
        after = mb.add(x=i, y=1)
        return after, mb.scatter(data=states, indices=after, updates=new)

    start = ([0], np.zeros((7, 2, 4), np.float32))
    return mb.while_loop(_cond=again, _body=body, loop_vars=start)[1]


def test_a_loop_of_fixed_length_is_written_out(run):
    x, weight, states = normal(6, 2, 4), normal(4, 4) / 2, [np.zeros((2, 4))]
    for step in x:
        states.append(np.tanh(step + states[-1] @ weight.T))
    model = convert(
        lambda x: recurrence(x, weight, lambda i, _: mb.less(x=i, y=6)),
        x.shape,
        pass_pipeline=ct.PassPipeline.DEFAULT,
    )
    assert_close(run(model, {"x": x}), [np.array(states)], 0.01)
    assert profile(run.compiled, [x], backend="golden").total.error < 0.01


def test_a_loop_whose_length_depends_on_the_data_is_refused_without_false_advice(run):
    def again(_, states):
        return mb.less(x=mb.reduce_sum(x=states), y=3.0)

    model = convert(lambda x: recurrence(x, normal(4, 4), again), (6, 2, 4))
    with pytest.raises(PlacementError, match="length is not fixed") as caught:
        run(model, {})
    assert "--allow-host" not in str(caught.value)
    with pytest.raises(ModelError, match="cannot run on the host either"):
        run(model, {}, allow_host=True)


def test_a_state_is_an_input_and_an_output(run):
    def accumulate(x, total):
        updated = mb.coreml_update_state(
            state=total, value=mb.add(x=mb.read_state(input=total), y=x)
        )
        return mb.mul(x=updated, y=np.float16(2))

    specs = mb.TensorSpec((4,), types.fp16), mb.StateTensorSpec((4,), types.fp16)
    x, total = normal(2, 4)
    assert_close(
        run(convert(accumulate, *specs), {"x": x, "total": total}), [2 * (x + total), x + total]
    )
    assert list(run.compiled.interface.outputs)[1] == "total_updated"
    kept = compile_model(run.path, states=True)
    with Stepper([kept], backend="golden") as engine:
        results = [engine.step(kept, [x]).outputs for _ in range(3)]
    assert_close(list(results[-1].values()), [6 * x], 0.01)


@pytest.mark.parametrize(("sign", "wanted"), [(1, 1), (-1, 7)])
def test_only_the_branch_that_is_taken_updates_a_state(run, sign, wanted):
    def keep_if_positive(x, kept):
        return mb.cond(
            pred=mb.greater(x=mb.reduce_sum(x=x), y=np.float16(0)),
            _true_fn=lambda: mb.coreml_update_state(state=kept, value=x),
            _false_fn=lambda: mb.read_state(input=kept),
        )

    specs = mb.TensorSpec((2,), types.fp16), mb.StateTensorSpec((2,), types.fp16)
    inputs = {"x": np.full(2, sign), "kept": np.full(2, 7)}
    got = run(convert(keep_if_positive, *specs), inputs, allow_host=True)
    assert [each.tolist() for each in got] == [[wanted] * 2] * 2


def test_a_reshapes_zeros_count_from_the_last_axis(run):
    inputs = [ct.TensorType("x", ct.Shape((ct.RangeDim(1, 8), 2, 3, 4)))]
    model = convert(
        lambda x: mb.reshape(x=x, shape=[-1, 0, 0]), (get_new_symbol(), 2, 3, 4), inputs=inputs
    )
    x = normal(5, 2, 3, 4)
    assert_close(run(model, {"x": x}), [x.reshape(10, 3, 4)])


def palette(**options):
    return compress.palettize_weights, compress.OpPalettizerConfig(mode="uniform", **options)


def quantise(**options):
    return compress.linear_quantize_weights, compress.OpLinearQuantizerConfig(**options)


PRUNE = compress.prune_weights, compress.OpMagnitudePrunerConfig(target_sparsity=0.5)
COMPRESSIONS = {
    "grouped palette": [palette(nbits=3, granularity="per_grouped_channel", group_size=8)],
    "scaled palette": [palette(nbits=6, enable_per_channel_scale=True)],
    "4-bit blocks": [
        quantise(dtype="uint4", mode="linear", granularity="per_block", block_size=16)
    ],
    "8-bit blocks": [quantise(granularity="per_block", block_size=32)],
    "palette of 8-bit entries": [palette(nbits=4), quantise(granularity="per_tensor")],
    "sparse and 8-bit": [PRUNE, quantise()],
    "sparse palette of 8-bit entries": [
        PRUNE,
        palette(nbits=2),
        quantise(granularity="per_tensor"),
    ],
}


@pytest.mark.parametrize("name", COMPRESSIONS)
def test_compressions_alone_and_within_each_other(run, name):
    weight, x = normal(64, 64), np.eye(64, dtype=np.float32)
    model = convert(lambda x: mb.linear(x=x, weight=weight), x.shape, pass_pipeline=None)
    for step, (function, config) in enumerate(COMPRESSIONS[name]):
        joint = {"joint_compression": True} if step else {}
        model = function(model, compress.OptimizationConfig(global_config=config), **joint)
    [expanded] = compress.get_weights_metadata(compress.decompress_weights(model)).values()
    assert 0 < relative_error(expanded.val, weight) < 1
    assert_close(run(model, {"x": x}), [expanded.val.T], 1e-3)
