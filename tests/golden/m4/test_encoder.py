"""Programs written again for the M4, and the files that hold them."""

import struct
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

from ane_golden import (
    Builder,
    Format,
    InputError,
    ProgramError,
    TaskFault,
    convolution,
    disassemble,
    disassemble_json,
    load_program,
    parse_program,
    run_program,
    save_program,
)
from ane_golden.descriptor import unpack_words
from ane_golden.generator import Feature, random_case
from ane_golden.generator.stream_defects import STREAM_DEFECTS
from ane_golden.hwx_writer import write_hwx
from ane_golden.m4.decoder import decode_task
from ane_golden.m4.encoder import encode_task, join_tasks
from ane_golden.m4.packets import packets
from ane_golden.m4_conversion import to_m4
from ane_golden.program import Port

X = np.arange(60).reshape(1, 2, 5, 6)
WEIGHTS = np.random.default_rng(0).integers(-2, 3, (3, 2, 3, 3))


def two_tasks():
    builder = Builder()
    source, middle = builder.input("x", X.shape), builder.scratch((1, 3, 2, 2))
    builder.convolve(source, middle, WEIGHTS, stride=(2, 2), sparse=True, active_ne=1)
    builder.copy(middle, builder.output("y", middle.shape, user_shape=(12,)))
    return builder.program({"note": "strided"})


M1, M4 = two_tasks(), to_m4(two_tasks())
EXPECTED = run_program(M1, [X])["y"]


def test_a_random_program_gives_the_same_bits_in_either_encoding():
    compared = sparse = 0
    for seed in range(250):
        case = random_case(seed, features=Feature.ALL & ~Feature.INT8, max_steps=2)
        try:
            converted = to_m4(case.program, np.random.default_rng(seed))
        except InputError as error:
            assert "has no M4 form" in str(error)
            continue
        before, after = (run_program(p, case.inputs) for p in (case.program, converted))
        assert all(before[name].tobytes() == after[name].tobytes() for name in before), seed
        compared += 1
        sparse += converted.constants != case.program.constants
    assert compared >= 60 and sparse >= 10


def test_every_style_decodes_to_the_same_task():
    for task in M4.tasks():
        styles = [encode_task(task, random=np.random.default_rng(seed)) for seed in range(20)]
        styles += [encode_task(task, omit_resets=False)]
        assert len(styles[-1]) > len(encode_task(task))
        assert all(decode_task(data).tensors() == task.tensors() for data in styles)
        kinds = {packet.layout.name for data in styles for packet in packets(unpack_words(data))}
        assert kinds == {"Plain", "BAR", "Masked"}


def test_copies_of_a_core_each_get_its_block():
    task = M4.tasks()[0]
    writes = dict(w for p in packets(unpack_words(encode_task(task, copies=8))) for w in p.writes)
    first, second = task.per_core("coeff_base")[:2]
    assert [writes.get(0x5560 + 4 * slot, 0) for slot in range(16)] == [first] * 8 + [second] * 8
    with pytest.raises(InputError, match="cannot have 16 copies"):
        encode_task(task, copies=16)


def test_each_format_names_what_it_cannot_say():
    builder = Builder()
    source = builder.input("x", (4,), format=Format.INT8, zero_point=3)
    builder.copy(source, builder.output("y", (4,)))
    with pytest.raises(InputError, match=r"task 0 has no M4 form: .* source1_zero_point = 3"):
        to_m4(builder.program())
    with pytest.raises(InputError, match=r"an M1 descriptor cannot say .*pixel_offset = 4"):
        M1.tasks()[0].replace(pixel_offset=4).encode()


def damaged(defect):
    first, second = map(encode_task, M4.tasks())
    return replace(M4, descriptors=join_tasks([first, defect(second)])[0])


@pytest.mark.parametrize(
    ("fault", "name"), [(fault, name) for fault, ways in STREAM_DEFECTS.items() for name in ways]
)
def test_a_damaged_stream_faults_and_can_still_be_listed(fault, name):
    program = parse_program(write_hwx(damaged(STREAM_DEFECTS[fault][name])))
    with pytest.raises(TaskFault) as caught:
        run_program(program, [X])
    assert (caught.value.fault, caught.value.task_index) == (fault, 1)
    assert f"task 1: refused, {fault.name.lower().replace('_', ' ')}" in disassemble(program)


def test_the_listing_of_a_malformed_task_has_what_came_before():
    program = damaged(next(w for n, w in next(iter(STREAM_DEFECTS.values())).items() if "end" in n))
    text = disassemble(program)
    assert "task 0: conv 3x3, 2 to 3, stride 2" in text and "0x00004 Win" in text
    assert (0x04, 2) in disassemble_json(program)["tasks"][1]["writes"]


def test_a_saved_program_comes_back_whole(tmp_path):
    save_program(M4, tmp_path / "program.bin")
    assert load_program(tmp_path / "program.bin") == M4
    for name, options in (("program.anec", {}), ("program.hwx", {"header_bytes": 0x800})):
        with pytest.raises(ProgramError, match=r"save the M4's as \.hwx"):
            save_program(M4, tmp_path / name, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["program.bin"]


def test_constants_in_a_kernel_segment():
    tasks = [task.with_bars({1: 9}) for task in M4.tasks()]
    program = replace(
        M4,
        descriptors=join_tasks(map(encode_task, tasks))[0],
        constants=b"",
        preloaded={9: M4.constants},
        buffers={**M4.buffers, 9: len(M4.constants)},
    )
    [result] = run_program(parse_program(write_hwx(program, extended=False)), [X]).values()
    np.testing.assert_array_equal(result.ravel(), EXPECTED)


def test_unknown_load_commands_are_skipped():
    data = bytearray(write_hwx(M4, extended=False))
    extra = (
        struct.pack("<II8x", 0x77, 16) + struct.pack("<III4x", 4, 16, 1) + struct.pack("<II", 4, 8)
    )
    count, size = struct.unpack_from("<II", data, 16)
    data[32 : 32 + size + len(extra)] = extra + data[32 : 32 + size]
    struct.pack_into("<II", data, 16, count + 3, size + len(extra))
    assert parse_program(bytes(data)).descriptors == M4.descriptors


@pytest.mark.parametrize(
    ("subtype", "name"), [(5, "H14, in the M2"), (9, "H17"), (99, "subtype 99")]
)
def test_other_chips_are_named(subtype, name):
    data = bytearray(write_hwx(M4))
    struct.pack_into("<I", data, 8, subtype)
    with pytest.raises(ProgramError, match=f"another chip .*{name}"):
        parse_program(bytes(data))


def test_a_stream_without_its_preamble_is_refused():
    with pytest.raises(ProgramError, match="an M4 stream starts with"):
        replace(M4, descriptors=bytes(16) + M4.descriptors[16:])


@pytest.mark.parametrize(
    ("dtype", "storage"),
    [("f4", {"fp32": True}), ("i1", {"format": Format.INT8}), ("u1", {"format": Format.UINT8})],
)
@pytest.mark.parametrize("extended", [False, True])
def test_ports_of_each_type(dtype, storage, extended):
    builder = Builder()
    builder.copy(builder.input("x", (3,)), builder.output("y", (3,)))
    program = to_m4(builder.program())
    [task], format = program.tasks(), storage.get("format", Format.FP16)
    for role in ("source1", "result"):
        task = task.replace(**{f"{role}_format": format, f"{role}_fp32": "fp32" in storage})
    inputs, outputs = (
        (Port(port.name, replace(port.tensor, **storage), port.shape),)
        for [port] in (program.inputs, program.outputs)
    )
    stream, _ = join_tasks([encode_task(task)])
    program = replace(program, descriptors=stream, inputs=inputs, outputs=outputs)
    [result] = run_program(
        parse_program(write_hwx(program, extended=extended)), [[1, 0, 99]]
    ).values()
    np.testing.assert_array_equal(result.ravel(), np.array([1, 0, 99], dtype), strict=True)


def test_a_corrupted_file_runs_or_is_refused():
    rng = np.random.default_rng(0)
    original = np.frombuffer(write_hwx(to_m4(convolution(X.shape, WEIGHTS)), extended=False), "u1")
    used = np.flatnonzero(original.view("u4"))
    refused = 300
    for _ in range(refused):
        data = original.copy()
        data[4 * rng.choice(used) + rng.integers(4)] ^= 1 << rng.integers(8)
        with suppress(InputError):
            program = parse_program(data.tobytes())
            assert disassemble(program, fields=True)
            run_program(program, [X])
            refused -= 1
    assert 50 < refused < 250
