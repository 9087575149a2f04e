"""Version 1 of the .anec extension, whose descriptors follow the rules of 0.1.0."""

import struct
from dataclasses import replace

import numpy as np
import pytest

from ane_golden import Builder, Fault, Machine, TaskFault, parse_program, place, run_program
from ane_golden.anec import write_anec
from ane_golden.assembler import link
from ane_golden.descriptor import RESET_WORDS, encode_changes, encode_packet
from ane_golden.migration import MigratingMachine

VERSION_AT = 1712
X = np.arange(1, 26).reshape(1, 1, 5, 5)
WINDOWS = np.lib.stride_tricks.sliding_window_view(np.pad(X[0, 0], 1), (3, 3))[::2, ::2]
EXPECTED = (X[..., :3, :3] + WINDOWS.sum(axis=(2, 3)) + 1).tolist()


def as_version_1(program):
    data = bytearray(write_anec(program))
    struct.pack_into("<I", data, VERSION_AT, 1)
    return parse_program(bytes(data))


def relinked(program, tasks, **changes):
    descriptors, first_bytes = link(tasks)
    return replace(program, descriptors=descriptors, first_bytes=first_bytes, **changes)


def old_program():
    """As 0.1.0 could write it: junk in what it ignored, and a tensor past 2 MiB of L2."""
    builder = Builder()
    source, kept = builder.input("x", X.shape), builder.l2((1, 1, 3, 3))
    wrapped = replace(kept, offset=2 << 20)
    builder.copy(source.slice(2, 0, 3).slice(3, 0, 3), kept)
    weights = np.ones((1, 1, 3, 3))
    builder.convolve(source, wrapped, weights, stride=(2, 2), padding=(1, 1), sparse=True)
    builder.elementwise(kept, wrapped, kept)
    builder.elementwise(kept, builder.constant(weights), builder.output("y", kept.shape))
    today = builder.program()

    # All 16 stored taps are 1.0, and each has 4 slots.
    block = (24 + 16).to_bytes(3, "little") + b"\x11\0\x3c\0\x3c" * 8
    junk = {"pre_scale": 0, "flat_l2": 0, "small_source": 0, "padding_mode": 2}
    copy, convolve, add, last = (task.replace(**junk) for task in today.tasks())
    convolve = convolve.replace(coeff_base=[len(today.constants)] * 16, coeff_size=[64] * 16)
    add, last = add.replace(source2_mode=1), last.replace(source2_mode=3, source_interleave=7)
    constants = today.constants + block.ljust(64, b"\0")
    return relinked(today, [copy, convolve, add, last], constants=constants)


def with_long_header_bit(program):
    descriptors = bytearray(program.descriptors)
    for offset, _, _ in program.chain():
        descriptors[offset + 27] |= 1
    return replace(program, descriptors=bytes(descriptors))


def result(program):
    return run_program(program, [X], l2_bytes=4 << 20)["y"].tolist()


def test_a_stored_program_keeps_its_result_also_once_saved_again():
    old = old_program()
    migrated = as_version_1(with_long_header_bit(old))
    assert result(migrated) == EXPECTED
    assert parse_program(write_anec(migrated)) == migrated
    assert [offset for offset, _, _ in migrated.chain()] == [offset for offset, _, _ in old.chain()]
    with pytest.raises(TaskFault):
        result(parse_program(write_anec(old)))


def test_a_memory_image_keeps_its_result():
    old = old_program()
    image = place(with_long_header_bit(old), [X])
    with pytest.raises(TaskFault):
        Machine(4 << 20).run(image.memory.copy(), image.submission)
    MigratingMachine(4 << 20).run(image.memory, image.submission)
    assert image.outputs()["y"].tolist() == EXPECTED


def doubling():
    builder = Builder()
    builder.elementwise(builder.input("x", X.shape), None, builder.output("y", X.shape), scale=2)
    return builder.program()


def with_descriptor(program, data):
    return replace(program, descriptors=data, first_bytes=len(data))


def test_a_descriptor_that_never_wrote_the_new_fields():
    task = doubling().tasks()[0].replace(pre_scale=0, epsilon=0)
    old = with_descriptor(doubling(), encode_changes(task.words, RESET_WORDS))
    assert result(as_version_1(old)) == (2 * X).tolist()


def test_apples_descriptors_keep_their_own_meaning():
    task = doubling().tasks()[0].replace(pre_scale=0xBC00)
    apples = with_descriptor(doubling(), task.encode() + encode_packet(0x13800, [0x33881]))
    assert result(as_version_1(apples)) == (-2 * X).tolist()


def test_a_malformed_program_still_loads_and_faults():
    old = with_descriptor(doubling(), doubling().descriptors + encode_packet(2, [0]))
    with pytest.raises(TaskFault) as caught:
        result(as_version_1(old))
    assert caught.value.fault == Fault.MALFORMED_PACKET
