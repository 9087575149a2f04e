"""Predicts a job with the golden model, and compares the hardware's record with that.

Nothing here knows which simulator made the record, or whether one did.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ane_cosim.driver import Request
from ane_cosim.host import Record
from ane_golden import Fault, Machine, Memory, Task, TaskFault, Tensor
from ane_golden.checks import address_of, check_chain, check_task
from ane_golden.machine import TaskRun

Bytes = NDArray[np.uint8]
Observer = Callable[[TaskRun], None]
"""Is shown each task as the golden model finishes it."""


@dataclass(frozen=True)
class ExpectedTask:
    request: Request
    index: int
    task: Task
    saturated: int
    macs: int
    """The second task of a chained pair counts for both."""

    def name(self, several_queues: bool) -> str:
        return f"task {self.index}" + (f" on queue {self.request.queue}" if several_queues else "")


@dataclass(frozen=True)
class ExpectedFault:
    request: Request
    error: TaskFault
    descriptor_address: int
    interrupted: Task | None
    """The task, if it had begun to run: what it leaves in its destination is unspecified."""


@dataclass(eq=False)
class Prediction:
    requests: Sequence[Request]
    """In the order in which they must finish."""
    memory: Memory
    tasks: list[ExpectedTask] = field(default_factory=list)
    faults: list[ExpectedFault] = field(default_factory=list)

    @property
    def begun(self) -> list[Task]:
        """The tasks that finish, and those that a fault interrupts."""
        interrupted = [fault.interrupted for fault in self.faults if fault.interrupted is not None]
        return [expected.task for expected in self.tasks] + interrupted

    @property
    def elements(self) -> int:
        """Those that leave by DMA, and so are compared."""
        results = (expected.task.result for expected in self.tasks)
        return sum(result.size for result in results if result.bar is not None)


@dataclass(frozen=True)
class Mismatch:
    """The first difference. `task` and `element` (NCHW) are set where they are known."""

    message: str
    task: int | None = None
    element: tuple[int, ...] | None = None


def predict(
    machine: Machine, memory: Memory, requests: Sequence[Request], observe: Observer | None = None
) -> Prediction:
    """Run `requests` in order on `machine`, and on a copy of `memory`."""
    prediction = Prediction(requests, memory.copy())
    for request in requests:
        previous = None
        try:
            for run in machine.steps(prediction.memory, request.submission):
                expected = ExpectedTask(request, run.index, run.task, run.saturated, run.macs)
                prediction.tasks.append(expected)
                previous = run.task
                if observe:
                    observe(run)
        except TaskFault as error:
            task, last = machine.fetched, error.task_index == request.tasks - 1
            if task is not None:
                try:
                    check_task(task, request.bars, len(machine.l2), machine.features)
                    check_chain(previous, task, last=last)
                except TaskFault:
                    task = None
            fault = ExpectedFault(request, error, machine.descriptor_address, task)
            prediction.faults.append(fault)
    return prediction


def compare(prediction: Prediction, record: Record) -> Mismatch | None:
    """Events and faults, then every byte of memory, then the counters that the model defines."""
    return (
        _compare_events(prediction, record)
        or _compare_error_registers(prediction, record)
        or _compare_memory(prediction, np.frombuffer(record.image, np.uint8))
        or _compare_counters(prediction, record)
    )


def _compare_events(prediction: Prediction, record: Record) -> Mismatch | None:
    order = [(request.queue, request.network_id) for request in prediction.requests]
    finished = [(event.queue, event.network_id) for event in record.events]
    if finished != order:
        return Mismatch(f"(queue, network) finished in the order {finished}, expected {order}")
    errors = {fault.request.queue: fault.error for fault in prediction.faults}
    for request, event in zip(prediction.requests, record.events, strict=True):
        error = errors.get(request.queue)
        expected = (error.fault, error.task_index) if error else (Fault.NONE, request.tasks)
        if (event.fault, event.tasks) != expected:
            return Mismatch(
                f"the hardware finished {event.tasks} of {request.tasks} task(s) with fault "
                f"{event.fault.name}; the golden model says: {error or 'no fault'}",
                task=event.tasks,
            )
    faulted = [event for event in record.events if event.fault]
    if record.fault_events != faulted:
        return Mismatch(f"event line 1 has {record.fault_events}, expected {faulted}")
    return None


def _compare_error_registers(prediction: Prediction, record: Record) -> Mismatch | None:
    expected = found = None
    if prediction.faults:
        last = prediction.faults[-1]
        error = last.error
        expected = (error.fault.name, last.request.queue, error.task_index, last.descriptor_address)
    if (seen := record.fault) is not None:
        found = (seen.fault.name, seen.queue, seen.task, seen.descriptor_address)
    if found == expected:
        return None
    return Mismatch(
        f"the error registers give (fault, queue, task, descriptor) = {found}, expected {expected}"
    )


def _compare_memory(prediction: Prediction, actual: Bytes) -> Mismatch | None:
    expected = prediction.memory
    wrong = (actual != expected.data).view(np.uint8)
    for fault in prediction.faults:
        if fault.interrupted is not None and fault.interrupted.result.bar is not None:
            _excuse(wrong, expected.base, fault.interrupted.result, fault.request)
    if not wrong.any():
        return None

    # A wrong byte belongs to the last task that wrote it, and the earliest such task is reported.
    earliest = None
    for each in reversed(prediction.tasks):
        result = each.task.result
        if result.bar is None:
            continue
        origin = address_of(result, each.request.bars) - result.offset - expected.base
        flags = _bits(result, wrong, origin)
        if count := np.count_nonzero(flags):
            element = tuple(map(int, np.unravel_index((flags != 0).argmax(), flags.shape)))
            ours, golden = (
                _show(result, data, origin, element) for data in (actual, expected.data)
            )
            earliest = Mismatch(
                f"{each.name(len(prediction.requests) > 1)}, element {list(element)} (NCHW): "
                f"hardware {ours}, golden {golden}; {count} of {result.size} elements differ",
                each.index,
                element,
            )
            result.write(np.zeros((), result.dtype), wrong, origin)
    if earliest:
        return earliest
    index = int(wrong.argmax())
    return Mismatch(
        f"the hardware changed {np.count_nonzero(wrong)} byte(s) that no task writes; the first, "
        f"at {expected.base + index:#x}, from {expected.data[index]:#04x} to {actual[index]:#04x}"
    )


def _excuse(wrong: Bytes, base: int, result: Tensor, request: Request) -> None:
    """Forget differences within `result`, which may lie partly outside memory."""
    offsets = np.flatnonzero(wrong) + base - address_of(result, request.bars)
    offsets = offsets[(offsets >= 0) & (offsets < result.span)]
    covered = np.zeros(result.span, np.uint8)
    ones = np.full(result.dtype.itemsize, 0xFF, np.uint8).view(result.dtype)
    result.write(ones, covered, -result.offset)
    wrong[offsets[covered[offsets] != 0] + address_of(result, request.bars) - base] = 0


def _bits(tensor: Tensor, data: Bytes, origin: int) -> NDArray[np.uint16]:
    return tensor.read(data, origin).view(f"<u{tensor.dtype.itemsize}")


def _show(tensor: Tensor, data: Bytes, origin: int, element: tuple[int, ...]) -> str:
    bits, value = _bits(tensor, data, origin)[element], tensor.read(data, origin)[element]
    return f"0x{bits:0{2 * tensor.dtype.itemsize}x} ({value.item()!r})"


def _compare_counters(prediction: Prediction, record: Record) -> Mismatch | None:
    logged = prediction.tasks[len(prediction.tasks) - len(record.counters) :]
    for each, counters in zip(logged, record.counters, strict=True):
        for name, golden in (("macs", each.macs), ("saturated", each.saturated)):
            if (counted := getattr(counters, name)) != golden:
                task = each.name(len(prediction.requests) > 1)
                return Mismatch(f"{task}: counter {name} is {counted}, golden {golden}", each.index)
    return None
