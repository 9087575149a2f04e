"""The builder's lower half: it hands out memory, and links finished tasks into a program."""

import hashlib
import io
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from ane_golden.checks import check_chain, check_size, check_task
from ane_golden.coefficients import blocks_of
from ane_golden.conversions import stored_as
from ane_golden.defaults import CHIP
from ane_golden.descriptor import EXTENDED_SLOT, FIELDS
from ane_golden.errors import InputError, TaskFault
from ane_golden.m4.decoder import decode_task
from ane_golden.m4.encoder import encode_task, link_tasks
from ane_golden.needs import lacking
from ane_golden.program import CONSTANT_BAR, FIRST_PORT_BAR, SCRATCH_BAR, Port, Program
from ane_golden.regmap.features import Features
from ane_golden.regmap.modes import (
    BAR_COUNT,
    DMA_ALIGNMENT,
    FP16_ONE,
    INTERLEAVES,
    Format,
    Generation,
)
from ane_golden.regmap.numerics import Numerics
from ane_golden.task import Task
from ane_golden.tensor import Shape, Strides, Tensor, align

_DESCRIPTOR_ALIGNMENT = 256


class StorageOptions(TypedDict, total=False):
    """How a new tensor is stored. By default it is FP16, with the smallest strides."""

    format: Format
    transposed: bool
    zero_point: int
    strides: Strides
    interleave: int
    """1, 2, 4 or 8, for FP16 in scratch or among the constants."""
    fp32: bool
    """M4 only: FP32 in DRAM, which the engine converts."""


def check_options(given: Iterable[str], known: Collection[str]) -> None:
    """Python lets any keyword through `**options`, and a misspelt one would change nothing."""
    for name in given:
        if name not in known:
            raise InputError(f"unknown option {name!r}; the options are: {', '.join(known)}")


def as_nchw(shape: Sequence[int]) -> Shape:
    if len(shape) > 4 or min(shape, default=1) < 1:
        raise InputError(f"a tensor has up to four axes, none of them empty, not {tuple(shape)}")
    n, c, h, w = (1,) * (4 - len(shape)) + tuple(map(int, shape))
    return n, c, h, w


def link(tasks: Sequence[Task], generation: Generation = Generation.M1) -> tuple[bytes, int]:
    """Chain tasks as Apple's compiler does. Returns the bytes, and the first descriptor's size."""
    if generation == Generation.M4:
        return link_tasks(tasks)
    sizes = [len(task.encode()) for task in tasks]
    chain = bytearray()
    for index, task in enumerate(tasks):
        chain += bytes(-len(chain) % _DESCRIPTOR_ALIGNMENT)
        last = index == len(tasks) - 1
        chain += task.replace(
            task_id=index,
            end_of_network=last,
            next_words=0 if last else sizes[index + 1] // 4 - 1,
            next_offset=0 if last else align(len(chain) + sizes[index], _DESCRIPTOR_ALIGNMENT),
        ).encode()
    return bytes(chain), sizes[0]


def moved_ports(ports: Iterable[Port], bars: Mapping[int, int]) -> tuple[Port, ...]:
    return tuple(replace(port, tensor=replace(port.tensor, bar=bars[port.bar])) for port in ports)


class Assembler:
    """Tensors in ports, scratch, constants and L2, and the tasks that use them, in order.

    A task may also use any `Tensor` made by hand: scratch grows to hold whatever tasks touch.
    Ports have provisional BARs until `program` puts the outputs first.
    """

    def __init__(self, generation: Generation, features: Features, numerics: Numerics) -> None:
        self.generation, self.features, self.numerics = Generation(generation), features, numerics
        if self.generation == Generation.M4 and not features.m4_decoder:
            raise lacking(features, "m4_decoder", True, "a program for the M4")
        self.tasks: list[Task] = []
        self._inputs: list[Port] = []
        self._outputs: list[Port] = []
        self._constants = io.BytesIO()
        self.constant_offsets: dict[bytes, int] = {}
        """By digest."""
        self._ends: dict[int | None, int] = {}

    def input(
        self,
        name: str,
        shape: Sequence[int],
        *,
        user_shape: Sequence[int] | None = None,
        **storage: Unpack[StorageOptions],
    ) -> Tensor:
        """A new input. Users' arrays have `user_shape`, any reshape of `shape`."""
        return self._port(self._inputs, name, shape, user_shape, storage)

    def output(
        self,
        name: str,
        shape: Sequence[int],
        *,
        user_shape: Sequence[int] | None = None,
        **storage: Unpack[StorageOptions],
    ) -> Tensor:
        return self._port(self._outputs, name, shape, user_shape, storage)

    def scratch(self, shape: Sequence[int], **storage: Unpack[StorageOptions]) -> Tensor:
        """A tensor in scratch DRAM, after everything used there so far."""
        return self._allocate(SCRATCH_BAR, shape, storage)

    def l2(self, shape: Sequence[int], **storage: Unpack[StorageOptions]) -> Tensor:
        """A tensor in L2, after everything used there so far."""
        return self._allocate(None, shape, storage)

    def chained(self, shape: Sequence[int]) -> Tensor:
        """A result that goes straight to the next task, through neither DRAM nor L2.

        The cores can feed an element-wise task in this way, and an element-wise task a copy.
        """
        return Tensor(None, 0, as_nchw(shape), (0, 0, 0), chained=True)

    def constant(self, values: ArrayLike, **storage: Unpack[StorageOptions]) -> Tensor:
        """A tensor among the constants."""
        tensor = _new_tensor(CONSTANT_BAR, np.shape(values), storage)
        data = np.zeros(tensor.span, np.uint8)
        tensor.write(stored_as(values, tensor.dtype, "a constant"), data)
        return replace(tensor, offset=self.constant_bytes(data.tobytes()))

    def constant_bytes(self, data: bytes) -> int:
        """Add bytes to the constants, once however often they are given; return their offset."""
        digest = hashlib.sha256(data).digest()
        if digest not in self.constant_offsets:
            self.constant_offsets[digest] = self._constants.tell()
            self._constants.writelines([data, bytes(-len(data) % DMA_ALIGNMENT)])
        return self.constant_offsets[digest]

    def start_with(self, constants: bytes, offsets: Mapping[bytes, int]) -> None:
        """Begin with another program's constants, so that the two can share them in memory."""
        self._constants, self.constant_offsets = io.BytesIO(constants), dict(offsets)
        self._constants.seek(len(constants))

    def add(self, task: Task) -> Task:
        """Append a task, refusing one that the engine would.

        A planar task that leaves `pre_scale` at 0 gets 1.0. To multiply by zero, give -0: 0x8000.
        """
        if not task.on_cores and not task.pre_scale:
            task = task.replace(pre_scale=FP16_ONE)
        try:
            check_task(task, features=self.features)
            check_chain(self.tasks[-1] if self.tasks else None, task, last=False)
            if self.generation == Generation.M4:
                decode_task(encode_task(task))
            elif any(task.words[EXTENDED_SLOT:]):
                name = next(n for n in task.nonzero_fields() if FIELDS[n][2] >= EXTENDED_SLOT)
                raise InputError(f"only the M4 has {name}; use Builder(generation=Generation.M4)")
        except TaskFault as fault:
            raise fault.at(len(self.tasks)) from None
        check_size(task, len(self.tasks))
        for tensor in task.tensors().values():
            self._reserve(tensor.bar, tensor.end)
        for block in blocks_of(task):
            self._reserve(task.kernel_bar, block.offset + block.size)
        self.tasks.append(task)
        return task

    def program(self, metadata: Mapping[str, Any] | None = None) -> Program:
        if not self.tasks:
            raise InputError("a program needs at least one task")
        if self.tasks[-1].chains_result:
            raise InputError("the last task chains its result, and no task follows to take it")
        ports = [*self._outputs, *self._inputs]
        bars = {port.bar: bar for bar, port in enumerate(ports, FIRST_PORT_BAR)}
        tasks = [task.with_bars(bars) for task in self.tasks]
        inputs, outputs = moved_ports(self._inputs, bars), moved_ports(self._outputs, bars)
        buffers = {
            bars.get(bar, bar): align(end, DMA_ALIGNMENT)
            for bar, end in self._ends.items()
            if bar is not None and bar > CONSTANT_BAR
        }
        descriptors, first_bytes = link(tasks, self.generation)
        constants = self._constants.getvalue()
        tables_for = self.numerics if any(task.has_table for task in tasks) else CHIP
        return Program(
            descriptors,
            first_bytes,
            len(tasks),
            constants,
            buffers,
            inputs,
            outputs,
            metadata or {},
            generation=self.generation,
            table_segments=tables_for.table_segments,
        )

    def _port(
        self,
        ports: list[Port],
        name: str,
        shape: Sequence[int],
        user_shape: Sequence[int] | None,
        storage: StorageOptions,
    ) -> Tensor:
        bar = FIRST_PORT_BAR + len(self._inputs) + len(self._outputs)
        if bar == BAR_COUNT:
            raise InputError(
                f"a program has at most {BAR_COUNT - FIRST_PORT_BAR} inputs and outputs"
            )
        if storage.get("interleave", 1) != 1:
            raise InputError("an input or output cannot be interleaved; copy through scratch")
        tensor = self._allocate(bar, shape, storage)
        ports.append(
            Port(name, tensor, tuple(map(int, shape if user_shape is None else user_shape)))
        )
        return tensor

    def _allocate(self, bar: int | None, shape: Sequence[int], storage: StorageOptions) -> Tensor:
        tensor = _new_tensor(bar, shape, storage)
        tensor = replace(tensor, offset=align(self._ends.get(bar, 0), tensor.alignment))
        self._reserve(bar, tensor.end)
        return tensor

    def _reserve(self, bar: int | None, end: int) -> None:
        self._ends[bar] = max(self._ends.get(bar, 0), end)


def _new_tensor(bar: int | None, shape: Sequence[int], storage: StorageOptions) -> Tensor:
    check_options(storage, StorageOptions.__annotations__)
    if storage.get("interleave", 1) not in INTERLEAVES:
        raise InputError(f"interleave is one of {INTERLEAVES}, not {storage['interleave']!r}")
    tensor = Tensor.packed(
        bar,
        0,
        as_nchw(shape),
        storage.get("format", Format.FP16),
        transposed=storage.get("transposed", False),
        zero_point=storage.get("zero_point", 0),
        interleave=storage.get("interleave", 1),
        fp32=storage.get("fp32", False),
    )
    return replace(tensor, strides=storage.get("strides", tensor.strides))
