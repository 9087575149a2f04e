"""Running decoded tasks: their checks, reads and writes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ane_golden.activation import Table, table_bytes
from ane_golden.checks import (
    ADDRESS_SPACE,
    address_of,
    check_addresses,
    check_chain,
    check_modes,
    check_size,
)
from ane_golden.coefficients import Coefficients, blocks_of, unpack_coefficients
from ane_golden.cores import CoreTask, Term
from ane_golden.defaults import CHIP
from ane_golden.errors import InputError, TaskFault
from ane_golden.fp16 import Array, Bits, Overflows, narrow_operand, operand, round_fp32, round_whole
from ane_golden.memory import Memory
from ane_golden.needs import check_table
from ane_golden.planar import run_planar
from ane_golden.regmap.features import Features
from ane_golden.regmap.modes import DMA_ALIGNMENT, Fault, Format
from ane_golden.regmap.numerics import Numerics
from ane_golden.task import Task
from ane_golden.tensor import Tensor


@dataclass(frozen=True, eq=False)
class TaskRun:
    """One finished task: what it wrote, and how it came to that.

    `result` is NCHW, in the result's own type. `saturated` counts saturated accumulators.

    A chained pair runs as one, so its second task counts the MACs, saturations and overflows of
    both, and has the first as its `producer`. The first task's `result` is what it passes on.
    """

    index: int
    address: int
    task: Task
    result: Array
    saturated: int
    cores: CoreTask | None = field(repr=False)
    producer: "TaskRun | None" = field(default=None, repr=False)
    sources: tuple[Array | None, ...] = field(default=(), repr=False)
    """Both sources' operand values: after their ReLU, and before broadcasting."""
    overflowed: int = 0
    """How many of the task's roundings to FP16 gave an infinity, inner steps included."""

    @property
    def macs(self) -> int:
        if self.task.chains_result:
            return 0
        return self.task.macs + (self.producer.task.macs if self.producer else 0)

    @property
    def coefficients(self) -> Coefficients:
        return self.cores.coefficients if self.cores else Coefficients()

    @property
    def numerics(self) -> Numerics:
        """They matter only to a task on the cores."""
        return self.cores.numerics if self.cores else CHIP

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

    def __init__(
        self, l2: Array, memory: Memory, bars: Sequence[int], features: Features, numerics: Numerics
    ) -> None:
        self._features, self._numerics = features, numerics
        self._l2, self._memory, self._bars = l2, memory, bars
        self._producer: TaskRun | None = None
        self._producer_fault: TaskFault | None = None

    def run(self, task: Task, index: int, address: int, *, last: bool) -> TaskRun:
        """Check and run the next task. `last` says that the submission ends with it."""
        check_modes(task, self._features)
        check_chain(self._producer.task if self._producer else None, task, last=last)
        check_addresses(task, self._bars, len(self._l2), self._features)
        if not task.chains_result:
            self._check_mapped(task)
        check_size(task, index)
        for source, kept in ((task.source1, task.kept_source1), (task.source2, task.kept_source2)):
            if source and kept:
                self._write(kept, self._read(source))
        if task.chains_result:
            return self._produce(task, index, address)
        if self._producer_fault:
            detail = f"in task {index - 1}, chained into this one: {self._producer_fault.detail}"
            raise TaskFault(self._producer_fault.fault, detail)
        run = self._compute(task, index, address)
        self._write(task.result, run.result)
        self._producer = None
        return run

    def _produce(self, task: Task, index: int, address: int) -> TaskRun:
        """The hardware starts this task with the next, which therefore reports how it went."""
        try:
            self._check_mapped(task)
            self._producer = self._compute(task, index, address)
        except TaskFault as fault:
            nothing = np.zeros(task.result.shape, np.float16)
            self._producer = TaskRun(index, address, task, nothing, 0, None)
            self._producer_fault = fault
        return replace(self._producer, saturated=0, overflowed=0)

    def _compute(self, task: Task, index: int, address: int) -> TaskRun:
        coefficients = load_coefficients(task, self._memory, self._bars, self._numerics)
        for table in coefficients.tables:
            check_table(table, self._features)
        overflows, source2, producer = Overflows(), task.source2, self._producer
        first = self._operands(task.source1, task.source1_relu, overflows)
        second = self._operands(source2, task.source2_relu, overflows) if source2 else None
        cores, saturated = None, 0
        if task.on_cores:
            cores = CoreTask(
                task, np.broadcast_to(first, task.in_shape), coefficients, self._numerics
            )
            bits, saturated = cores.run(overflows)
        else:
            bits = run_planar(task, first, second, overflows)
        if producer:
            saturated += producer.saturated
            overflows.count += producer.overflowed
        stored = to_stored(bits, task.result)
        return TaskRun(
            index,
            address,
            task,
            stored,
            saturated,
            cores,
            producer,
            (first, second),
            overflows.count,
        )

    def _check_mapped(self, task: Task) -> None:
        for name, tensor in task.tensors().items():
            self._bytes_of(tensor, f"the tensor at {name}_base")

    def _bytes_of(self, tensor: Tensor, what: str = "a kept source") -> tuple[Array, int]:
        """The bytes around a tensor, and the index among them of its BAR, or of L2's 0."""
        if tensor.in_l2:
            return self._l2, 0
        skipped = tensor.start - tensor.offset
        first = address_of(tensor, self._bars) + skipped
        return self._memory.window(first, tensor.span - skipped, what), -tensor.start

    def _read(self, tensor: Tensor) -> Array:
        """The elements as they enter the engine: FP32 is rounded on the way."""
        if tensor.chained and self._producer:
            return self._producer.result
        stored = tensor.read(*self._bytes_of(tensor))
        return round_fp32(stored).view(np.float16) if tensor.fp32 else stored

    def _write(self, tensor: Tensor, values: Array) -> None:
        tensor.write(values, *self._bytes_of(tensor))

    def _operands(self, tensor: Tensor, relu: int, overflows: Overflows) -> Array:
        stored = self._read(tensor)
        if tensor.fp32:
            overflows.note(stored.view("<u2"))
        if tensor.format == Format.FP16:
            values = narrow_operand(stored.view("<u2"))
        else:
            values = stored.astype(np.float32) - np.float32(tensor.zero_point)
        return np.maximum(values, 0) if relu else values


def load_coefficients(
    task: Task, memory: Memory, bars: Sequence[int], numerics: Numerics
) -> Coefficients:
    if not task.reads_coefficients:
        return Coefficients()

    def fetch(bar: int, offset: int, size: int, name: str, what: str) -> Array | bytes:
        address = (bars[bar] + offset) % ADDRESS_SPACE
        if address % DMA_ALIGNMENT:
            detail = f"{name} gives {address:#x}, not a multiple of {DMA_ALIGNMENT}"
            raise TaskFault(Fault.MISALIGNED, detail)
        return memory.window(address, size, what) if size else b""

    table = None
    if task.shares_table:
        data = fetch(
            task.table_bar, task.table_base, table_bytes(numerics), "table_base", "the table"
        )
        table = Table(bytes(data), numerics=numerics)
    blocks = []
    for block in blocks_of(task):
        names = f"coeff_base of core {block.core}", f"core {block.core}'s block"
        blocks.append(fetch(task.kernel_bar, block.offset, block.size, *names))
    return unpack_coefficients(task, blocks, table, numerics)


def to_stored(bits: Bits, tensor: Tensor) -> Array:
    """FP16 results in the tensor's own type."""
    if tensor.format == Format.FP16:
        return bits.view(np.float16).astype(tensor.dtype, copy=False)
    whole = round_whole(operand(bits)) + tensor.zero_point
    limits = np.iinfo(tensor.dtype)
    return np.asarray(np.clip(whole, limits.min, limits.max), tensor.dtype)
