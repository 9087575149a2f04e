"""Programs with one planted defect: a good task, the faulting one, and one that must not run."""

import struct
from dataclasses import replace

import numpy as np

from ane_golden.assembler import link
from ane_golden.builder import Builder
from ane_golden.errors import InputError
from ane_golden.generator.case import Case
from ane_golden.generator.data import Mood, random_fp16
from ane_golden.generator.defects import DEFECTS
from ane_golden.generator.subjects import SHAPE, Subject
from ane_golden.m4.encoder import encode_task, join_tasks
from ane_golden.regmap.modes import Fault, Generation
from ane_golden.task import Task

FAULT_VARIANTS: dict[Fault, tuple[str, ...]] = {f: tuple(ways) for f, ways in DEFECTS.items()}
"""The names of the defects that can be planted, for each cause. The M4's come last."""


def faulting_case(
    fault: Fault, seed: int = 0, *, l2_bytes: int = 16 << 10, generation: Generation | None = None
) -> Case:
    """A program whose second task raises `fault` on an engine with `l2_bytes` of L2.

    If that task starts a chained pair, the third may be the one: see the case's `fault_task`.
    The defect is `FAULT_VARIANTS[fault][seed % len(FAULT_VARIANTS[fault])]`, counting only those
    of `generation` if that is given.
    """
    if fault not in DEFECTS or seed < 0:
        raise InputError(f"cannot plant {fault!r} with seed {seed}")
    variants = [n for n, own in DEFECTS[fault].items() if generation in (None, own.generation)]
    variant = variants[seed % len(variants)]
    defect = DEFECTS[fault][variant]

    random = np.random.default_rng(seed)
    builder = Builder(generation=defect.generation)
    source = builder.input("in0", SHAPE)
    results = [builder.output(f"out{index}", SHAPE) for index in range(3)]
    builder.copy(source, results[0])
    weights = random_fp16(random, (SHAPE[1], SHAPE[1], 3, 3), Mood.PLAIN, gain=0.2)
    defect.middle(builder, source, results[1], weights)
    builder.copy(source, results[2], activation="relu")

    program = builder.program({"defect": variant})
    subject = Subject(program.tasks(), bytearray(program.constants), l2_bytes, defect.at)
    defect.damage(subject)
    relink = _relinked_m4 if defect.generation == Generation.M4 else _relinked
    program = replace(
        program,
        descriptors=relink(subject),
        task_count=len(subject.tasks),
        constants=bytes(subject.constants),
    )
    inputs = {"in0": random_fp16(random, SHAPE, Mood.PLAIN)}
    return Case(program, inputs, fault, defect.reported_by or defect.at)


def _relinked(subject: Subject) -> bytes:
    linked, first_bytes = link(subject.tasks)
    chain = bytearray(linked)
    first = Task.decode(linked[:first_bytes])
    if subject.packet is not None:
        end = first.next_offset + 4 * (first.next_words + 1)
        chain[end : end + 8] = struct.pack("<II", subject.packet, 0)
        first = first.replace(next_words=first.next_words + 2)
    chain[:first_bytes] = first.replace(**subject.first_fields).encode()
    return bytes(chain)


def _relinked_m4(subject: Subject) -> bytes:
    encoded = [encode_task(task) for task in subject.tasks]
    if subject.stream_defect:
        encoded[subject.at] = subject.stream_defect(encoded[subject.at])
    return join_tasks(encoded)[0]
