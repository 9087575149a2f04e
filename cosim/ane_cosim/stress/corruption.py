"""Descriptors with flipped bits: the engine must finish, and write only where they say."""

import copy
from contextlib import suppress
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path

import numpy as np

from ane_cosim.session import Session, request_for
from ane_cosim.stress.footprint import is_well_defined, stray_writes
from ane_cosim.stress.rig import CYCLE_LIMIT, Outcome, clear_l2, random_timing, small_case
from ane_golden import Fault, Image, Machine, Memory, MismatchError, Task, TaskFault, place
from ane_golden.checks import check_chain, check_task
from ane_golden.execution import Executor
from ane_golden.m4.decoder import decode_task
from ane_golden.regmap.modes import Generation

MAX_OPERATIONS = 20_000
"""In a corrupted task. One flipped bit can ask for a valid task that would take hours."""
MAX_ELEMENTS = 4000
_CORRUPTIONS_PER_PROGRAM = 10
_IGNORED_KEPT = 0.01
"""Most of a descriptor's bits are ignored, so few flips that change no field in use are kept."""
_UNLISTED_KEPT = 0.1
"""On the M4, most are refused instead."""


@dataclass(frozen=True)
class _Forecast:
    """The tasks to submit. If the last has no single right outcome, it is `unsettled`."""

    tasks: int
    unsettled: Task | None = None
    before: Memory | None = None


def corrupt(session: Session, rng: np.random.Generator, outcome: Outcome, folder: Path) -> int:
    """Run corrupted versions of one program with no reset between them, and return how many."""
    case = small_case(session.config, rng)
    image = place(case.program, case.inputs, seed=int(rng.integers(1 << 32)))
    session.dram = random_timing(rng)
    chain = list(case.program.chain())
    if any(_is_too_large(task) for _, _, task in chain):
        return 0
    clear_l2(session)
    done = 0
    while done < _CORRUPTIONS_PER_PROGRAM:
        index = int(rng.integers(len(chain)))
        memory, change = _flip(image, chain, index, rng)
        # One task, or one chained pair, follows the damaged one, to inherit its registers and link.
        count = min(index + 2, len(chain))
        count += chain[count - 1][2].chains_result
        damaged = replace(image, memory=memory)
        forecast = _forecast(session.machine, damaged, count)
        if forecast is None:
            outcome.count("not run, being over the size cap")
            continue
        try:
            outcome.count(_check(session, damaged, forecast))
        except MismatchError as error:
            raise MismatchError(f"task {index} with {change}: {error}") from None
        done += 1
    return done


def _flip(
    image: Image, chain: list[tuple[int, int, Task]], index: int, rng: np.random.Generator
) -> tuple[Memory, str]:
    """Memory with one to three bits of a descriptor flipped, and what that changed."""
    offset, size, task = chain[index]
    address = image.submission.bars[0] + offset if index else image.submission.address
    previous = chain[index - 1][2] if index else None
    m4 = image.program.generation == Generation.M4
    original = image.memory.window(address, size)
    while True:
        data = original.copy()
        for bit in rng.integers(8 * size, size=rng.choice([1, 1, 1, 2, 3])):
            data[bit // 8] ^= 1 << bit % 8
        try:
            new = decode_task(data.tobytes()) if m4 else Task.decode(data.tobytes(), previous)
        except TaskFault as fault:
            change = fault.detail
            if fault.fault == Fault.MALFORMED_PACKET or rng.random() < _UNLISTED_KEPT:
                break
            continue
        old_fields, fields = task.fields(), new.fields()
        changed = {name: value for name, value in fields.items() if value != old_fields[name]}
        change = ", ".join(f"{name} = {value}" for name, value in changed.items()) or "no change"
        if rng.random() < max(map(_interest, changed), default=_IGNORED_KEPT):
            break
    memory = image.memory.copy()
    memory.write(address, data.tobytes())
    return memory, change


def _interest(field: str) -> float:
    """Addresses have most of the named bits, and would crowd out the modes and the sizes."""
    if field.startswith("coeff_"):
        return 0.05
    return 0.15 if field.endswith(("_base", "_stride")) else 1.0


def _is_too_large(task: Task) -> bool:
    elements = max(prod(task.in_shape), prod(task.out_shape) * task.spread)
    return task.operations > MAX_OPERATIONS or elements > MAX_ELEMENTS


def _forecast(machine: Machine, image: Image, tasks: int) -> _Forecast | None:
    """Step a copy of the golden model, looking at each task before it runs. None is too large."""
    machine, memory = copy.deepcopy(machine), image.memory.copy()
    submission = replace(image.submission, tasks=tasks)
    bars, producer = submission.bars, None
    executor = Executor(machine.l2, memory, bars, machine.features, machine.numerics)
    with suppress(TaskFault):
        for index, task in enumerate(machine.fetches(memory, submission)):
            last = index == tasks - 1
            check_task(task, bars, len(machine.l2), machine.features)
            check_chain(producer, task, last=last)
            if _is_too_large(task):
                return None
            unsettled = _Forecast(index + 1, task, memory.copy())
            if not is_well_defined(task, bars, producer):
                # A submission that ends with a producer is refused before that can matter.
                return _Forecast(index + 1) if task.chains_result else unsettled
            try:
                executor.run(task, index, machine.descriptor_address, last=last)
            except TaskFault:
                # The hardware may meet another of the task's faults first, or never fetch the
                # bytes that are missing.
                return _Forecast(index + 1) if task.chains_result else unsettled
            producer = task if task.chains_result else None
    return _Forecast(tasks)


def _check(session: Session, image: Image, forecast: _Forecast) -> str:
    request = replace(request_for(image), tasks=forecast.tasks)
    checked = session.check(image.memory, [request], reset=False, cycle_limit=CYCLE_LIMIT)
    [event] = checked.record.events
    task, before = forecast.unsettled, forecast.before
    if task is None or before is None:
        if checked.mismatch:
            raise MismatchError(checked.mismatch.message)
        return "fault as predicted" if event.fault else "ran, bit-exact"

    if event.tasks != forecast.tasks - (event.fault != Fault.NONE):
        raise MismatchError(f"{event.fault.name} came after {event.tasks} task(s), too early")
    if stray := stray_writes(image, [task], before, checked.record.image):
        raise MismatchError(stray)
    if task.l2_bytes:
        clear_l2(session, task.l2_bytes)
    if not checked.mismatch and event.fault:
        return "fault as predicted"
    return "no defined result, stayed in the destination"
