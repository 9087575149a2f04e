"""Descriptors that are one register away from a valid task's, and that the engine must refuse."""

from collections.abc import Iterator
from dataclasses import replace

from ane_golden.checks import check_chain, check_task
from ane_golden.descriptor import encode_packet, register_writes, unpack_words
from ane_golden.errors import TaskFault
from ane_golden.generator.data import Random, pick
from ane_golden.generator.stream_defects import written_again
from ane_golden.m4.decoder import REGISTER_AT, decode_task
from ane_golden.m4.encoder import encode_task, join_tasks
from ane_golden.m4.packets import packets
from ane_golden.program import Program
from ane_golden.regmap import h16
from ane_golden.regmap.features import Features
from ane_golden.regmap.modes import DMA_ALIGNMENT, Generation
from ane_golden.regmap.schema import Register
from ane_golden.regmap.task import REGISTERS
from ane_golden.task import Task

_MODE_BITS = 5
"""A field that is no wider has each of its bits tried."""


def near_misses(
    program: Program, task: Task, random: Random, l2_bytes: int, features: Features
) -> Iterator[Program]:
    """`program` with `task` alone in it, damaged in each field that can make it invalid."""
    m4 = program.generation == Generation.M4
    data = encode_task(task, omit_resets=False) if m4 else task.encode()
    values = dict(
        (write for packet in packets(unpack_words(data)) for write in packet.writes)
        if m4
        else register_writes(data)
    )

    def is_refused(damaged: bytes) -> bool:
        try:
            changed = decode_task(damaged) if m4 else Task.decode(damaged)
            check_task(changed, l2_bytes=l2_bytes, features=features)
            check_chain(None, changed, last=True)
        except TaskFault:
            return True
        return False

    for register in h16.REGISTERS if m4 else REGISTERS:
        if (at := register.address) not in values or register.count > 1:
            continue
        for others in _other_values(register, values[at], random):
            tries = (
                written_again(data, at, value) if m4 else data + encode_packet(at, [value])
                for value in random.permutation(others).tolist()
            )
            if damaged := next(filter(is_refused, tries), None):
                yield _alone(program, damaged)


def forbidden_writes(program: Program, random: Random) -> Iterator[Program]:
    """An M4 program's first task, and then a write that the map forbids, to each register."""
    data = encode_task(program.tasks()[0])
    for address, register in REGISTER_AT.items():
        if unlisted := [1 << bit for bit in range(32) if ~register.listed >> bit & 1]:
            value = register.reset | pick(random, unlisted)
            yield _alone(program, written_again(data, address, value))
        if address not in h16.BAR_PACKET_TARGETS:
            yield _alone(program, written_again(data, address, register.reset, bar=1))


def _alone(program: Program, data: bytes) -> Program:
    stream, size = join_tasks([data]) if program.generation == Generation.M4 else (data, len(data))
    return replace(program, descriptors=stream, first_bytes=size, task_count=1)


def _other_values(register: Register, word: int, random: Random) -> Iterator[list[int]]:
    """For each field, the register with that field zero, or with one of its bits flipped."""
    for field in register.fields:
        bits = list(range(field.width))
        if field.width > _MODE_BITS:
            bits = [pick(random, bits), pick(random, bits[: DMA_ALIGNMENT.bit_length() - 1])]
        yield [word & ~field.mask, *(word ^ 1 << field.lsb + bit for bit in bits)]
