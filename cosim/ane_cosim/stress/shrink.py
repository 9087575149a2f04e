"""Reduces a failing program to a small one that fails too."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from shlex import join

import numpy as np

from ane_cosim.session import Session, request_for
from ane_cosim.stress.footprint import is_well_defined
from ane_cosim.stress.rig import CYCLE_LIMIT, clear_l2
from ane_golden import InputError, Machine, MismatchError, Task, atomic_path, place, save_program
from ane_golden.assembler import link
from ane_golden.generator import Case
from ane_golden.regmap.choices import written
from ane_golden.regmap.modes import FP16_ONE
from ane_hdl.config import PRESETS, Config

MAX_TRIALS = 400
_SIZES = (
    *("groups", "out_channels", "out_height", "out_width"),
    *("in_channels", "in_height", "in_width", "unicast_channels"),
    *("kernel_height", "kernel_width", "stride_y", "stride_x"),
)
_PLAIN = {
    **dict.fromkeys(("pad_x", "pad_y", "nonlinear_mode", "acc_bias", "post_right_shift"), 0),
    **dict.fromkeys(("source1_relu", "source2_relu", "planar_relu", "planar_abs"), 0),
    **dict.fromkeys(("negate_source1", "planar_bias", "epsilon", "final_function"), 0),
    **dict.fromkeys(("post_scale", "planar_scale"), FP16_ONE),
}


def shrink(case: Case, fails: Callable[[Case], bool]) -> Case:
    """Greedily drop tasks, then shrink what is left, while the case is valid and `fails`."""
    trials, position = 0, 0
    progressed = False
    while trials < MAX_TRIALS:
        candidates = list(_simpler(case.program.tasks()))
        if position >= len(candidates):
            if not progressed:
                break
            position, progressed = 0, False
            continue
        candidate = _with_tasks(case, candidates[position])
        trials += (valid := _is_valid(candidate))
        if valid and fails(candidate):
            case, progressed = candidate, True
        else:
            position += 1
    return case


def _simpler(tasks: list[Task]) -> Iterator[list[Task]]:
    for index in reversed(range(len(tasks)) if len(tasks) > 1 else range(0)):
        yield tasks[:index] + tasks[index + 1 :]
    for index, task in enumerate(tasks):
        changes = [(name, plain) for name, plain in _PLAIN.items() if getattr(task, name) != plain]
        for name in _SIZES:
            size = getattr(task, name)
            changes += [
                (name, less) for less in sorted({1, size // 2, size - 1}) if 0 < less < size
            ]
        for name, value in changes:
            yield [*tasks[:index], task.replace(**{name: value}), *tasks[index + 1 :]]


def _with_tasks(case: Case, tasks: list[Task]) -> Case:
    descriptors, first_bytes = link(tasks, case.program.generation)
    program = replace(
        case.program, descriptors=descriptors, first_bytes=first_bytes, task_count=len(tasks)
    )
    return Case(program, case.inputs)


def _is_valid(case: Case) -> bool:
    image = place(case.program, case.inputs)
    with suppress(InputError):
        runs = Machine(case.program.l2_bytes).steps(image.memory, image.submission)
        tasks = [run.task for run in runs]
        producers = [None, *(task if task.chains_result else None for task in tasks)]
        return all(map(is_well_defined, tasks, repeat(image.submission.bars), producers))
    return False


def save_reproducer(session: Session, case: Case, folder: Path) -> str | None:
    """If `case` fails when placed as `anesim run` would, save it shrunk, and say how to run it."""

    def fails(candidate: Case) -> bool:
        image = place(candidate.program, candidate.inputs)
        try:
            clear_l2(session)
            requests = [request_for(image)]
            checked = session.check(image.memory, requests, reset=False, cycle_limit=CYCLE_LIMIT)
        except MismatchError:
            return True
        return checked.mismatch is not None

    if not fails(case):
        return None
    small = shrink(case, fails)
    folder /= f"seed-{case.program.metadata['seed']}"
    folder.mkdir(parents=True, exist_ok=True)
    program = folder / "program.anec"
    save_program(small.program, program)
    inputs = [folder / f"{port.name}.npy" for port in small.program.inputs]
    for path, port in zip(inputs, small.program.inputs, strict=True):
        with atomic_path(path) as staging, staging.open("wb") as file:
            np.save(file, small.inputs[port.name])
    operations = [sum(task.operations for task in c.program.tasks()) for c in (case, small)]
    return (
        f"Shrunk from {case.program.task_count} task(s) and {operations[0]} operations to "
        f"{small.program.task_count} and {operations[1]}.\n"
        f"{_replay(session.config, program, inputs)}"
    )


def _replay(config: Config, program: Path, inputs: list[Path]) -> str:
    command = ["anesim", "run", str(program), *(f"-i{path}" for path in inputs)]
    command += [f"-o{program.with_name('outputs.npz')}", "--preset=tiny"]
    if changes := config.changes_from(PRESETS["tiny"]):
        command += [f"--set={written(changes)}"]
    return f"Replay: {join(command)}\nIf that passes, the bug needs stalls or another latency"
