"""Reading and replacing the weights of a program's tasks, in the layouts that they state."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ane_golden.activation import Table, table_bytes
from ane_golden.addressing import with_constant_blocks
from ane_golden.assembler import link
from ane_golden.checks import ADDRESS_SPACE, check_modes, check_size
from ane_golden.coefficients import (
    Coefficients,
    bias_dtype,
    blocks_of,
    pack_coefficients,
    unpack_coefficients,
)
from ane_golden.conversions import stored_as, warn_of_nans
from ane_golden.descriptor import unpack_words
from ane_golden.errors import InputError, TaskFault
from ane_golden.fp16 import Array
from ane_golden.m4.decoder import RESET_VALUES
from ane_golden.m4.packets import packets
from ane_golden.program import CONSTANT_BAR, Program
from ane_golden.regmap import h16
from ane_golden.regmap.modes import DMA_ALIGNMENT, Format, Generation
from ane_golden.regmap.numerics import Numerics
from ane_golden.task import Task
from ane_golden.tensor import DTYPES

_Place = tuple[int, int, int]
"""A BAR, an offset from it, and a size."""
_M4_REGISTERS = {register.name: register for register in h16.REGISTERS}
_REMEDY = "pass move=True to give the task blocks of its own"


def read_weights(program: Program, task: int) -> Coefficients:
    """What the blocks of task number `task` hold: its weights, biases, scales and tables."""
    return _Store(program).read(task)


def replace_weights(
    program: Program,
    weights: Mapping[int, ArrayLike],
    biases: Mapping[int, ArrayLike] | None = None,
    *,
    move: bool = False,
) -> Program:
    """The program with other weights and biases, given by task number. The rest is kept.

    Weights have a task's `kernel_shape` or `stored_kernel_shape`, with groups and kernels on any
    number of axes; there is a bias for each kernel. They go where the descriptors say, so those
    that do not fit there, or that would change a block that something else reads, are refused.
    With `move`, they go to new blocks after the constants, and the descriptors are written anew.
    """
    old, new, biases = _Store(program), _Store(program), biases or {}
    wanted = {}
    for index in sorted({*weights, *biases}):
        try:
            wanted[index] = _merged(old, index, weights.get(index), biases.get(index))
            (new.append if move else new.write)(index, wanted[index])
        except TaskFault:
            raise
        except InputError as error:
            raise InputError(f"task {index}: {error}") from None
    if not move:
        _check_sharing(old, new, wanted)
    return new.program(relink=move)


class _Store:
    """A program's tasks, and the bytes that it holds before it runs."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._numerics = Numerics(table_segments=program.table_segments)
        self._descriptors = [data for _, data, _ in program.walk()]
        self.tasks = program.tasks()
        for index, task in enumerate(self.tasks):
            try:
                check_modes(task)
            except TaskFault as fault:
                raise fault.at(index) from None
            check_size(task, index)
        self._contents: dict[int, bytes | bytearray] = {
            CONSTANT_BAR: program.constants,
            **program.preloaded,
        }
        self.written: list[_Place] = []

    def task(self, index: int) -> Task:
        if index not in range(len(self.tasks)):
            raise InputError(f"the program has tasks 0 to {len(self.tasks) - 1}, not {index!r}")
        task = self.tasks[index]
        if not task.reads_coefficients:
            raise InputError(f"task {index} stores no weights, biases or table")
        for writer, other in enumerate(self.tasks[:index]):
            result = other.result
            if result.bar is not None and self.meet(
                [(result.bar, result.offset, result.span)], task
            ):
                raise InputError(
                    f"the kernel of task {index} is made at run time, by task {writer}"
                )
        for bar, offset, size in self.places(task):
            if size and offset >= len(self._contents.get(bar, b"")):
                raise InputError(
                    f"the kernel of task {index} is not in the program: it is at {offset:#x} "
                    f"from BAR {bar}, which is filled at run time"
                )
        return task

    def places(self, task: Task) -> Iterator[_Place]:
        """The blocks, then any shared table."""
        for block in blocks_of(task):
            yield task.kernel_bar, block.offset % ADDRESS_SPACE, block.size
        if task.shares_table:
            yield task.table_bar, task.table_base, table_bytes(self._numerics)

    def meet(self, places: list[_Place], task: Task) -> bool:
        bars = {bar for bar, _, _ in places}
        may = task.kernel_bar in bars or (task.shares_table and task.table_bar in bars)
        return may and any(_overlap(places, place) for place in self.places(task))

    def bytes_at(self, place: _Place) -> bytes:
        bar, offset, size = place
        return bytes(self._contents.get(bar, b"")[offset : offset + size])

    def read(self, index: int, *, tables_only: bool = False) -> Coefficients:
        task = self.task(index)
        blocks = [self.bytes_at(place) for place in self.places(task)]
        try:
            table = Table(blocks.pop(), numerics=self._numerics) if task.shares_table else None
            if tables_only:
                task = task.replace(kernel_mode=1, bias_mode=0, channel_scales=0)
            return unpack_coefficients(task, blocks, table, self._numerics)
        except TaskFault as fault:
            raise fault.at(index) from None

    def write(self, index: int, coefficients: Coefficients) -> None:
        task = self.tasks[index]
        packed = pack_coefficients(task, coefficients, padded=False)
        shifts = self._copies(index)
        for block, place, data in zip(blocks_of(task), self.places(task), packed, strict=False):
            bar, offset, _ = place
            before = self.bytes_at(place)
            if len(data) > len(before):
                raise InputError(
                    f"the weights do not fit: core {block.core}'s block would take {len(data)} "
                    f"bytes, and has {len(before)}; {_REMEDY}"
                )
            content = self._writable(bar)
            for start in {(offset + shift) % ADDRESS_SPACE for shift in [0, *shifts[block.core]]}:
                if content[start : start + len(data)] == before[: len(data)]:
                    content[start : start + len(data)] = data
                    self.written.append((bar, start, len(data)))

    def append(self, index: int, coefficients: Coefficients) -> None:
        def store(data: bytes) -> int:
            content = self._writable(CONSTANT_BAR)
            content += bytes(-len(content) % DMA_ALIGNMENT) + data
            return len(content) - len(data)

        if CONSTANT_BAR in self._program.buffers:
            raise InputError(f"BAR {CONSTANT_BAR} is a buffer, so there are no constants to add to")
        task = self.tasks[index].replace(kernel_base=0)
        blocks = pack_coefficients(task, coefficients)
        self.tasks[index] = with_constant_blocks(task, CONSTANT_BAR, blocks, store)

    def program(self, *, relink: bool) -> Program:
        program = self._program
        contents = {bar: bytes(content) for bar, content in self._contents.items()}
        constants = b"" if CONSTANT_BAR in program.preloaded else contents.pop(CONSTANT_BAR)
        program = replace(program, constants=constants, preloaded=contents)
        if not relink:
            return program
        linked, first = link(self.tasks, program.generation)
        return replace(program, descriptors=linked, first_bytes=first)

    def _writable(self, bar: int) -> bytearray:
        content = self._contents[bar]
        content = self._contents[bar] = (
            content if isinstance(content, bytearray) else bytearray(content)
        )
        return content

    def _copies(self, index: int) -> list[list[int]]:
        """For each logical core, how far from its block the M4's physical cores find their own."""
        bases = self.tasks[index].per_core("coeff_base")
        if self._program.generation != Generation.M4:
            return [[] for _ in bases]
        found = packets(unpack_words(self._descriptors[index]))
        values = RESET_VALUES | {at: value for packet in found for at, value in packet.writes}
        config = _M4_REGISTERS["NECfg"].unpack(values[_M4_REGISTERS["NECfg"].address])
        count = 1 << config["fat_tile"] + config["stack"]
        slots = [values[at] for at in _M4_REGISTERS["CoeffBaseAddr"].addresses]
        return [[at - base for at in slots[n * count :][:count]] for n, base in enumerate(bases)]


def _overlap(places: list[_Place], place: _Place) -> bool:
    bar, start, size = place
    return any(own == bar and at < start + size and start < at + n for own, at, n in places)


def _merged(
    store: _Store, index: int, weights: ArrayLike | None, biases: ArrayLike | None
) -> Coefficients:
    task = store.task(index)
    for given, stored, what in (
        (weights, task.stores_weights, "weights"),
        (biases, task.bias_mode, "biases"),
    ):
        if given is not None and not stored:
            raise InputError(f"its blocks hold no {what}")
    try:
        merged = store.read(index)
    except TaskFault:  # blocks that were left blank
        missing = (weights is None and task.stores_weights) or (biases is None and task.bias_mode)
        if missing or task.channel_scales:
            raise
        merged = store.read(index, tables_only=True)
    if biases is not None:
        values = stored_as(biases, bias_dtype(task), "the biases")
        if values.size != (count := task.groups * task.kernel_shape[1]):
            raise InputError(f"{values.size} biases for {count} kernels")
        warn_of_nans(values, f"the biases of task {index}")
        merged = replace(merged, biases=values.reshape(task.kernel_shape[:2]))
    if weights is not None:
        taps = _all_taps(task, weights, merged.all_taps)
        warn_of_nans(taps, f"the weights of task {index}")
        merged = replace(merged, weights=None, all_taps=taps)
    return merged


def _all_taps(task: Task, weights: ArrayLike, old: Array | None) -> Array:
    values = stored_as(weights, DTYPES[Format(task.kernel_format)], "the weights")
    nominal, stored = task.kernel_shape, task.stored_kernel_shape
    shape = next((own for own in (nominal, stored) if values.shape[-3:] == own[2:]), None)
    if shape is None or values.size != np.prod(shape):
        raise InputError(f"weights {values.shape} do not suit its kernel of shape {nominal}")

    def has_outside_taps(taps: Array) -> bool:
        return bool(taps[..., nominal[3] :, :].any() or taps[..., nominal[4] :].any())

    if shape != stored and old is not None and has_outside_taps(old):
        raise InputError(f"it has weights outside its {nominal[3:]} kernel: give shape {stored}")
    taps = np.zeros(stored, values.dtype)
    taps[..., : shape[3], : shape[4]] = values.reshape(shape)
    if task.nominal_taps and has_outside_taps(taps):
        raise InputError(f"it reads the weights outside its {nominal[3:]} kernel as zero")
    return taps


def _check_sharing(old: _Store, new: _Store, wanted: Mapping[int, Coefficients]) -> None:
    """Each changed task must now read what was asked for, and everything else what it did."""
    for index, task in enumerate(old.tasks):
        if index in wanted:
            packed = pack_coefficients(task, wanted[index], padded=False)
            places = zip(old.places(task), packed, strict=False)
            intact = all(
                new.bytes_at((bar, at, len(data))) == data for (bar, at, _), data in places
            )
        else:
            intact = not old.meet(new.written, task) or _same_coefficients(old, new, index)
        for tensor in (task.source1, task.source2):
            if tensor and tensor.bar is not None:
                place = (tensor.bar, tensor.offset, tensor.span)
                intact &= not _overlap(new.written, place) or old.bytes_at(place) == new.bytes_at(
                    place
                )
        if not intact:
            raise InputError(
                f"task {index} reads a block that is shared with another core or task, which "
                f"would now need other bytes there; {_REMEDY}"
            )


def _same_coefficients(old: _Store, new: _Store, index: int) -> bool:
    task = old.tasks[index]
    if all(old.bytes_at(place) == new.bytes_at(place) for place in old.places(task)):
        return True
    try:  # a block may state more bytes than it uses
        before, after = old.read(index), new.read(index)
    except InputError:
        return False
    same_blocks = pack_coefficients(task, before) == pack_coefficients(task, after)
    return same_blocks and before.tables == after.tables
