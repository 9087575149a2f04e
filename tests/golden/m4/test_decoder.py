"""The M4's stream, written out by hand from its specification."""

import struct

import numpy as np
import pytest

from ane_golden import Fault, Machine, Memory, Submission, TaskFault
from ane_golden.m4.decoder import decode_task
from ane_golden.regmap.modes import Generation


def plain(address, *values):
    return [len(values) - 1 << 15 | address // 4, *values]


def through(bar, address, *values):
    first, *rest = plain(address, *values)
    return [1 << 29 | bar << 23 | first, *rest]


def task_bytes(*packets, control=0):
    body = [0xDEAD] * (control >> 1 & 1) + [word for packet in packets for word in packet]
    words = [9 + len(body) << 16 | 7, *[0xFFFF_FFFF] * 7, control, *body]
    return struct.pack(f"<{len(words)}I", *words)


def test_an_empty_task_has_the_reset_values():
    task = decode_task(task_bytes())
    assert (task.task_id, task.in_shape, task.out_shape) == (7, *[(1, 16, 256, 256)] * 2)
    assert (task.ocg_size, task.stride_x, task.kernel_height, task.kernel_format) == (3, 1, 1, 2)
    assert (task.planar_scale32, task.final_scale) == (0x3F80_0000, 0x3F80_0000)
    assert task.per_core("coeff_size") == [64] * 16


@pytest.mark.parametrize("control", [0, 2], ids=["nine words", "ten words"])
def test_the_three_kinds_of_packet(control):
    masked = [1 << 31 | 0b10_1000 << 15 | 0x04 // 4, 5, 6, 7]
    packets = masked, plain(0x08, 2, 3), through(9, 0x4D10, 0x80, 0)
    task = decode_task(task_bytes(*packets, control=control))
    assert (task.in_shape, task.out_shape) == ((1, 3, 2, 5), (1, 7, 256, 6))
    assert (task.source1_bar, task.source1_bar_enable, task.dma_source1_base) == (9, 1, 0x80)


def test_bit_29_of_a_masked_packet_is_part_of_its_mask():
    task = decode_task(task_bytes([1 << 31 | 1 << 29 | 0x5560 // 4, 64, 128]))
    assert task.per_core("coeff_base") == [64, *[0] * 14, 128]


def test_a_logical_core_reads_the_first_of_its_copies():
    two_cores, four_copies = plain(0x3C, 1 << 19), plain(0x40, 1 << 4 | 1 << 3)
    task = decode_task(task_bytes(two_cores, four_copies, plain(0x5560, *range(16))))
    assert task.per_core("coeff_base")[:2] == [0, 4]


def test_a_wide_copy_is_narrowed():
    task = decode_task(task_bytes(plain(0x30, 8 << 16 | 1 << 14), plain(0x4904, 0xC)))
    assert (task.unicast_channels, task.ocg_size) == (1, 0)


RELU = plain(0x3C, 0x20), plain(0x4500, 1 << 5), plain(0x4518, 0x8000_0000)


def test_relu_needs_both_of_its_registers():
    assert decode_task(task_bytes(*RELU, plain(0x4520, 0))).planar_relu
    with pytest.raises(TaskFault, match="other than ReLU"):
        decode_task(task_bytes(*RELU))


@pytest.mark.parametrize(
    ("packets", "message"),
    [
        ([plain(0x10, 2)], "register 0x10, the input's depth,"),
        ([plain(0x4510, 0)], "register 0x4510, PreScale,"),
        ([plain(0x6000, 0)], "register 0x6000 is not"),
        ([plain(0x4900, 0x86)], r"bit 2 of register 0x4900 \(KernelCfg\), a palette,"),
        ([plain(0x4910, 0x13C00)], "bit 16 of .* a shift of PostScale"),
        ([plain(0x5150, 1)], "bit 0 of register 0x5150"),
        ([through(5, 0x5108, 0, 1)], "past 4 GiB"),
        ([plain(0x14, 40000)], "out_width = 40000"),
        ([plain(0x4900, 0x181)], "kernel_format = 1 in a sparse kernel"),
        ([plain(0x4900, 0x81), plain(0x4904, 0x10)], "kernel_format = 1 with a bias"),
        ([plain(0x00, 0x26), plain(0x3C, 0x30)], "source2_format = 1 with task_type = 3"),
        ([plain(0x3C, 4 << 19), plain(0x40, 8)], "2 copies"),
        ([plain(0x4104, 2), plain(0x4D68, 0x100_1000)], "source1_type = 0x1000"),
        ([plain(0x3C, 0x30), plain(0x4108, 2), plain(0x4D6C, 0x2031)], "source2_interleave = 0"),
    ],
)
def test_what_is_not_listed_is_refused_by_name(packets, message):
    with pytest.raises(TaskFault, match=message) as caught:
        decode_task(task_bytes(*packets))
    assert caught.value.fault == Fault.UNIMPLEMENTED_MODE


def fetch(data, address=0, tasks=1, machine=None):
    memory = Memory(np.frombuffer(data, np.uint8))
    submission = Submission(address, 0, tasks, (0,) * 32, Generation.M4)
    return list((machine or Machine(0)).fetches(memory, submission))


def test_tasks_start_on_16_bytes_and_inherit_nothing():
    machine = Machine(0)
    before = machine.registers
    first, second = fetch(task_bytes(plain(0x04, 5)) + b"junk" + task_bytes(), 0, 2, machine)
    assert (first.in_width, second.in_width) == (5, 256)
    assert machine.registers == before


UNLISTED_THEN_LONG = task_bytes(plain(0x10, 0), plain(0x04, 1, 1, 1))


@pytest.mark.parametrize(
    ("data", "address", "fault"),
    [
        (bytes(64), 8, Fault.MISALIGNED),
        (bytes(64), 0, Fault.MALFORMED_PACKET),
        (bytes(64), 64, Fault.BUS_ERROR),
        (UNLISTED_THEN_LONG[:16], 0, Fault.BUS_ERROR),
        (UNLISTED_THEN_LONG[:48], 0, Fault.BUS_ERROR),
        (task_bytes([63 << 15, *[0] * 8])[:48], 0, Fault.MALFORMED_PACKET),
    ],
)
def test_the_order_of_fetch_faults(data, address, fault):
    with pytest.raises(TaskFault) as caught:
        fetch(data, address)
    assert (caught.value.fault, caught.value.task_index) == (fault, 0)


def test_an_engine_without_the_decoder_says_so():
    with pytest.raises(TaskFault, match=r"task 0: unimplemented mode: .* no M4 decoder"):
        fetch(task_bytes(), machine=Machine(0, m4_decoder=False))
