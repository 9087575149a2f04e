"""A reset or a bus error at a random moment in a valid program."""

from pathlib import Path

import numpy as np

from ane_cosim.host import HostJob
from ane_cosim.session import DEFAULT_SECONDS, Session, request_for
from ane_cosim.stress.footprint import stray_writes
from ane_cosim.stress.rig import CYCLE_LIMIT, Outcome, random_timing, small_case
from ane_cosim.stress.upsetting_host import Aftermath, Upset, count_transfers, run_upset
from ane_golden import Fault, Image, Machine, MismatchError, place
from ane_hdl.config import Config

_UPSETS_PER_PROGRAM = 3
_SLACK_CYCLES = 10_000


def upset(session: Session, rng: np.random.Generator, outcome: Outcome, folder: Path) -> int:
    """Upset one program several times, and return how many.

    After each, with no further reset, the same program must run correctly.
    """
    case = small_case(session.config, rng)
    image = place(case.program, case.inputs, seed=int(rng.integers(1 << 32)))
    session.dram = random_timing(rng)
    lengths = _run_properly(session, image, "before any upset")
    job = HostJob(
        image=image.memory.data.tobytes(),
        base=image.memory.base,
        requests=(request_for(image),),
        cycle_limit=_SLACK_CYCLES + 4 * lengths[Upset.RESET],
        dram=session.dram,
        reset=False,
    )
    for index in rng.integers(len(Upset), size=_UPSETS_PER_PROGRAM):
        kind = list(Upset)[index]
        when = int(rng.integers(lengths[kind])) + 1
        what = f"{kind} at {when} of {lengths[kind]}"
        aftermath = session.simulation.call(
            run_upset, job, session.config.bus_bytes, kind, when, seconds=DEFAULT_SECONDS
        )
        if problem := _find_damage(session.config, image, aftermath):
            raise MismatchError(f"after a {what}, {problem}")
        if aftermath.record is None:
            session.machine.reset()
        _run_properly(session, image, f"after a {what}")
        outcome.count(kind.replace("_", " ") + "s")
        outcome.count("cycles", lengths[Upset.RESET])
    return _UPSETS_PER_PROGRAM


def _run_properly(session: Session, image: Image, when: str) -> dict[Upset, int]:
    """How many moments there were for each kind of upset."""
    requests = [request_for(image)]
    checked = session.check(image.memory, requests, reset=False, cycle_limit=CYCLE_LIMIT)
    if checked.mismatch:
        raise MismatchError(f"{when}: {checked.mismatch.message}")
    reads, writes = session.simulation.call(count_transfers, seconds=DEFAULT_SECONDS)
    cycles = checked.record.events[0].cycles
    return {Upset.RESET: cycles, Upset.READ_ERROR: reads, Upset.WRITE_ERROR: writes}


def _find_damage(config: Config, image: Image, aftermath: Aftermath) -> str | None:
    """After a bus error, tasks before the faulting one are complete and later ones untouched."""
    tasks, expected = image.program.tasks(), image.memory.copy()
    if (record := aftermath.record) is not None:
        [event] = record.events
        if event.fault != Fault.BUS_ERROR or record.fault is None:
            return f"the engine reported {event.fault.name}"
        steps = Machine.like(config).steps(expected, image.submission)
        for _ in range(event.tasks):
            next(steps)
        tasks = tasks[event.tasks : event.tasks + 1]
    return stray_writes(image, tasks, expected, aftermath.image)
