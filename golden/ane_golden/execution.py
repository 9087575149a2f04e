"""Running decoded tasks: their checks, reads and writes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ane_golden.checks import ADDRESS_SPACE, address_of, check_size, check_task
from ane_golden.coefficients import Coefficients, unpack_coefficients
from ane_golden.cores import CoreTask, Term
from ane_golden.errors import InputError, TaskFault
from ane_golden.fp16 import Array, Bits, operand
from ane_golden.memory import Memory
from ane_golden.planar import run_planar
from ane_golden.regmap.modes import DMA_ALIGNMENT, Fault, Format
from ane_golden.task import Task
from ane_golden.tensor import Tensor


@dataclass(frozen=True, eq=False)
class TaskRun:
    """One finished task: what it wrote, and how it came to that.

    `result` is NCHW, in the result's own type. `saturated` counts saturated accumulators.
    """

    index: int
    address: int
    task: Task
    result: Array
    saturated: int
    cores: CoreTask | None = field(repr=False)

    @property
    def macs(self) -> int:
        return self.task.macs

    @property
    def coefficients(self) -> Coefficients:
        return self.cores.coefficients if self.cores else Coefficients()

    def dropped_products(self) -> int:
        """Count the products of non-zero operands that were too small for the lane."""
        return self.cores.dropped_products() if self.cores else 0

    def terms(self, group: int, channel: int, row: int, column: int) -> list[Term]:
        """The steps of one output's sum, in stream order."""
        if self.cores is None or not self.task.accumulates:
            raise InputError(f"task {self.index} is not a convolution, so it has no terms")
        element = (group, channel, row, column)
        if not all(0 <= at < size for at, size in zip(element, self.result.shape, strict=True)):
            raise InputError(f"task {self.index} has shape {self.result.shape}: no {element}")
        return self.cores.terms(*element)


class Executor:
    """Runs the tasks of one submission, in order."""

    def __init__(self, l2: Array, memory: Memory, bars: Sequence[int]) -> None:
        self.l2, self.memory, self.bars = l2, memory, bars

    def run(self, task: Task, index: int, address: int, *, last: bool) -> TaskRun:
        """Check and run the next task. `last` says that the submission ends with it."""
        memory, bars = self.memory, self.bars
        check_task(task, bars, len(self.l2))
        views: dict[Tensor, Array] = {}
        for name, tensor in task.tensors().items():
            if tensor.in_l2:
                views[tensor] = tensor.view(self.l2)
            else:
                what = f"the tensor at {name}_base"
                window = memory.window(address_of(tensor, bars), tensor.span, what)
                views[tensor] = tensor.view(window, -tensor.offset)
        check_size(task, index)
        coefficients = _load_coefficients(task, memory, bars)

        source1, source2, kept, result = task.source1, task.source2, task.kept_source1, task.result
        if kept is not None:
            views[kept][...] = views[source1]
        first = _read(views[source1], source1, task.source1_relu)
        cores, saturated = None, 0
        if task.on_cores:
            cores = CoreTask(task, np.broadcast_to(first, task.in_shape), coefficients)
            bits, saturated = cores.run()
        else:
            second = _read(views[source2], source2, task.source2_relu) if source2 else None
            bits = run_planar(task, first, second)
        stored = _to_stored(bits, result)
        views[result][...] = stored
        return TaskRun(index, address, task, stored, saturated, cores)


def _load_coefficients(task: Task, memory: Memory, bars: Sequence[int]) -> Coefficients:
    if not task.reads_coefficients:
        return Coefficients()
    enabled, bases, sizes = (task.per_core(f"coeff_{n}") for n in ("enable", "base", "size"))
    blocks: list[Array | bytes] = []
    for core in range(min(1 << task.active_ne, task.out_channels)):
        address = (bars[task.kernel_bar] + bases[core]) % ADDRESS_SPACE
        if address % DMA_ALIGNMENT:
            detail = f"coeff_base of core {core} gives {address:#x}, not a multiple of 64"
            raise TaskFault(Fault.MISALIGNED, detail)
        size = sizes[core] * enabled[core]
        blocks.append(memory.window(address, size, f"core {core}'s block") if size else b"")
    return unpack_coefficients(task, blocks)


def _read(stored: Array, tensor: Tensor, relu: int) -> Array:
    """Operand values, which float32 holds exactly."""
    if tensor.format == Format.FP16:
        values = operand(stored.view("<u2")).astype(np.float32)
    else:
        values = stored.astype(np.float32) - np.float32(tensor.zero_point)
    return np.maximum(values, 0) if relu else values


def _to_stored(bits: Bits, tensor: Tensor) -> Array:
    if tensor.format == Format.FP16:
        return bits.view(np.float16)
    value = operand(bits)
    whole = np.trunc(value + np.copysign(0.5, value)) + tensor.zero_point
    limits = np.iinfo(tensor.dtype)
    return np.asarray(np.clip(whole, limits.min, limits.max), tensor.dtype)
