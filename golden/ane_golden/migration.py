"""Descriptors that version 0.1.0 wrote, given the meaning that it gave them.

It ignored some bits that now choose a mode, and had rules of its own that need a bit today.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from ane_golden.assembler import link
from ane_golden.descriptor import FIELDS, register_writes
from ane_golden.errors import TaskFault
from ane_golden.machine import Machine
from ane_golden.memory import Memory
from ane_golden.program import Program
from ane_golden.regmap.modes import FP16_ONE, L2_RING_BYTES, Padding, SourceMode
from ane_golden.task import Task

_APPLE_DMA_CONFIG = FIELDS["dma_source1_base"][0].address - 8
"""Apple's compiler enables the source DMA here. This project has always written 0."""


def migrate_task(task: Task) -> Task:
    """A task that gives today what this one gave in 0.1.0."""
    task = task.replace(
        long_header=0,
        pre_scale=FP16_ONE,
        padding_mode=Padding.ZEROS,
        source2_mode=task.source2_mode & SourceMode.DMA,
        source_interleave=1 if task.source1_mode == SourceMode.L2 else task.source_interleave,
        small_source=task.stores_weights and task.sparse,
        nominal_taps=task.stores_weights and task.stored_kernel_shape != task.kernel_shape,
        flat_l2=1,
    )
    with suppress(ValueError):  # a format that has no name, which a run will refuse
        task = task.replace(flat_l2=task.l2_bytes > L2_RING_BYTES)
    return task


class MigratingMachine(Machine):
    """Runs the memory images of 0.1.0, such as those in its traces' stimulus files."""

    def _fetch(self, memory: Memory, address: int, words: int) -> Task:
        return migrate_task(super()._fetch(memory, address, words))

    def _apply(self, data: bytes, missing_words: int = 0) -> None:
        super()._apply(_with_short_header(data), missing_words)


def migrate_program(program: Program) -> Program:
    """The same program with migrated descriptors, at their old places if they fit there.

    Apple's descriptors, which 0.1.0 could save again, are left to mean what Apple meant.
    """
    with suppress(TaskFault):
        first = _with_short_header(program.descriptors[: program.first_bytes])
        if dict(register_writes(first)).get(_APPLE_DMA_CONFIG):
            return program
    descriptors, tasks, all_fit = bytearray(program.descriptors), [], True
    for offset, size, task in _old_chain(program):
        tasks.append(migrate_task(task))
        if len(data := tasks[-1].encode()) == size:
            descriptors[offset : offset + size] = data
        else:
            all_fit = False
    if all_fit or len(tasks) < program.task_count:
        return replace(program, descriptors=bytes(descriptors))
    linked, first_bytes = link(tasks)
    return replace(program, descriptors=linked, first_bytes=first_bytes)


def _old_chain(program: Program) -> Iterator[tuple[int, int, Task]]:
    """As `Program.chain`, but it just stops at a broken link, for the loader or a run to report."""
    offset, size, task = 0, program.first_bytes, None
    seen: set[int] = set()
    with suppress(TaskFault):
        while len(seen) < program.task_count and offset not in seen and not offset % 4:
            if len(data := program.descriptors[offset : offset + size]) < size:
                return
            seen.add(offset)
            task = Task.decode(_with_short_header(data), task)
            yield offset, size, task
            offset, size = task.next_offset, 4 * (task.next_words + 1)


def _with_short_header(data: bytes) -> bytes:
    register, field, _ = FIELDS["long_header"]
    start, end = register.address, register.address + 4
    if len(data) < end:
        return data
    word = int.from_bytes(data[start:end], "little") & ~field.mask
    return data[:start] + word.to_bytes(4, "little") + data[end:]
