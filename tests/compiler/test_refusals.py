import numpy as np
import onnx
import pytest

from agreement import check, row
from ane_compiler import ModelError, PlacementError, Status, compile_model, is_model
from ane_compiler.stages import HostStage
from ane_compiler.writer import Writer
from ane_cosim.models import run_model
from ane_golden import save_program
from networks.small import kernel, mobilenet_block

RANDOM = np.random.default_rng(0)


def awkward():
    g = Writer()
    x = g.Sin(g.Conv(g.input("x", (1, 2, 40, 40)), kernel(RANDOM, 2, 2, 1, 1)), name="wave")
    x = g.Conv(x, kernel(RANDOM, 2, 2, 33, 1), name="tall")
    return g.model(g.Conv(g.Relu(x), kernel(RANDOM, 2, 2, 3, 3), name="fine"))


def test_every_refused_node_is_listed_at_once():
    with pytest.raises(PlacementError) as caught:
        compile_model(awkward())
    first, wave, tall = str(caught.value).splitlines()
    assert "2 nodes" in first
    assert "--allow-host" in first
    assert "'wave' (Sin)" in wave
    assert "kernel size is 33, and a task holds at most 31. Rewrite: chain" in tall


def test_the_host_runs_only_those_and_its_share_is_reported():
    compiled = check(awkward(), allow_host=True)
    assert [isinstance(stage, HostStage) for stage in compiled.stages] == [False, True, False]
    assert row(compiled, "fine").status is Status.TASK
    on_host, on_engine = 3200 + 2 * 640 * 66, 2 * 3200 * 2 + 640 + 2 * 456 * 18
    assert compiled.placement.host_share == pytest.approx(on_host / (on_host + on_engine))
    with pytest.raises(ModelError, match="not one program"):
        _ = compiled.program


@pytest.mark.parametrize(
    ("shape", "size", "warning"),
    [
        ((1, 1, 1, 20), (1, 1, 1, 14), "kernel width 14"),
        ((1, 1, 1, 16385), (1, 1, 1, 3), "width or height 16385"),
        ((1, 65537, 1, 1), (1, 65537, 1, 1), "channel count 65537"),
        ((1, 1, 1, 16384), (1, 1, 1, 13), None),
    ],
)
def test_the_m1s_published_limits_are_warnings(shape, size, warning):
    g = Writer()
    model = g.model(g.Conv(g.input("x", shape), kernel(RANDOM, *size), name="conv"))
    warnings = compile_model(model).placement.warnings
    assert [warning in text for text in warnings] == ([True] if warning else [])


@pytest.mark.parametrize(("value", "message"), [(7e4, "overflows FP16"), (np.nan, "is NaN")])
def test_a_weight_that_fp16_cannot_hold_names_its_node(value, message):
    g = Writer()
    model = g.model(g.Conv(g.input("x", (1, 1, 2, 2)), np.full((1, 1, 1, 1), value), name="big"))
    with pytest.raises(PlacementError, match=f"'big' .*{message}"):
        compile_model(model)


def test_a_crop_is_refused_though_it_keeps_the_size():
    g, mode = Writer(), {"coordinate_transformation_mode": "tf_crop_and_resize"}
    y = g.Resize(g.input("x", (4, 4)), [0.2, 0.2, 0.7, 0.7], "", [4, 4], mode="linear", **mode)
    with pytest.raises(PlacementError, match="tf_crop_and_resize"):
        compile_model(g.model(y))


def test_free_dimensions():
    g = Writer()
    model = g.model(g.Add(g.input("a", ("batch", 4)), g.input("b", ("batch", 4))))
    with pytest.raises(ModelError, match=r"Input 'a' .*--dim batch=N"):
        compile_model(model)
    with pytest.raises(ModelError, match=r"no free dimension 'bach'. It has: batch"):
        compile_model(model, dims={"bach": 2})
    with pytest.raises(ModelError, match=r"Input 'a' must be \['batch', 4\], not \[3, 5\]"):
        compile_model(model, {"a": np.zeros((3, 5))})
    with pytest.raises(ModelError, match="over the limit"):
        compile_model(model, dims={"batch": 10**9})
    for options in ({"dims": {"batch": 3}}, {"inputs": {"a": np.zeros((3, 4))}}):
        assert [p.shape for p in compile_model(model, **options).program.inputs] == [(3, 4)] * 2


def test_external_data(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(mobilenet_block(), path, save_as_external_data=True, location="weights.bin")
    assert compile_model(path).program == compile_model(mobilenet_block()).program
    (tmp_path / "weights.bin").write_bytes(b"short")
    with pytest.raises(ModelError, match=r"Cannot read weight .*weights.bin"):
        compile_model(path)
    (tmp_path / "weights.bin").unlink()
    with pytest.raises(ModelError, match=r"weights.bin, which is missing"):
        compile_model(path)


def test_external_data_linked_as_in_a_model_hubs_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir()
    snapshot.mkdir()
    onnx.save(mobilenet_block(), blobs / "m.onnx", save_as_external_data=True, location="m.data")
    for name in ("m.onnx", "m.data"):
        (snapshot / name).symlink_to((blobs / name).rename(blobs / f"hash of {name}"))
    assert compile_model(snapshot / "m.onnx").program == compile_model(mobilenet_block()).program


@pytest.mark.parametrize("content", [b"", b"not a model at all", b"version https://git-lfs.git"])
def test_a_file_that_is_no_model_is_named(tmp_path, content):
    (path := tmp_path / "bad.onnx").write_bytes(content)
    with pytest.raises(ModelError, match=r"bad\.onnx is"):
        compile_model(path)


@pytest.mark.filterwarnings("ignore")
def test_a_corrupted_model_compiles_or_gets_a_message(tmp_path):
    original, path, refused = mobilenet_block(2, 4).SerializeToString(), tmp_path / "m.onnx", 0
    for seed in range(300):
        random, data = np.random.default_rng(seed), bytearray(original)
        data[random.integers(len(data))] = random.integers(256)
        path.write_bytes(data[: random.integers(len(data))] if seed % 10 == 0 else data)
        try:
            compile_model(path)
        except ModelError:
            refused += 1
    assert 50 < refused < 300


def test_outputs_that_no_node_computes():
    g = Writer()
    x = g.input("x", (2, 3))
    g.input("unused", (1,))
    check(g.model(g.Identity(x), g.Identity(x), g.Neg(np.ones(3)), g.Flatten(x, axis=0)))


def test_models_are_told_from_programs_by_content(tmp_path):
    (tmp_path / "model").write_bytes(mobilenet_block().SerializeToString())
    save_program(compile_model(tmp_path / "model").program, tmp_path / "program")
    assert is_model(tmp_path / "model")
    assert not is_model(tmp_path / "program")


def test_the_host_takes_a_model_at_onnxs_newest_opset():
    g, x = Writer(onnx.defs.onnx_opset_version()), np.ones((2, 3))
    compiled = compile_model(g.model(g.Neg(g.Sin(g.input("x", x.shape)))), allow_host=True)
    [got] = run_model(compiled, [x], backend="golden").outputs.values()
    assert got == pytest.approx(-np.sin(x), abs=1e-3)


def test_fractions_are_not_taken_for_indices():
    g = Writer()
    model = g.model(g.Gather(np.eye(3), g.input("ids", (2,), np.int64)))
    with pytest.raises(ModelError, match="'ids' is int64, but not all"):
        run_model(compile_model(model, allow_host=True), [[1.5, 2]], backend="golden")


def test_any_number_but_zero_is_true():
    g = Writer()
    compiled = compile_model(g.model(g.Where(g.input("mask", (3,), bool), 2.0, 5.0)))
    [got] = run_model(compiled, [np.uint8([255, 1, 0])], backend="golden").outputs.values()
    assert got.tolist() == [2, 2, 5]


def test_too_many_outputs():
    g = Writer()
    with pytest.raises(ModelError, match="at most 28 inputs and outputs"):
        compile_model(g.model(*g.Split(g.input("x", (30, 4)), num_outputs=30, outputs=30)))


@pytest.mark.parametrize("options", [{}, {"dims": {"other": 1}}, {"inputs": {"other": [1]}}])
def test_messages_spell_out_control_characters(options):
    g = Writer()
    with pytest.raises(ModelError) as caught:
        compile_model(g.model(g.Relu(g.input("x\x1b", ("n\x1b",)))), **options)
    assert str(caught.value).isprintable()
