"""Random valid programs on a bus that stalls, one after another and all eight queues at once."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ane_cosim.session import Session, request_for
from ane_cosim.stress.rig import CYCLE_LIMIT, Outcome, random_timing, small_case
from ane_cosim.stress.shrink import save_reproducer
from ane_golden import Memory, MismatchError, place
from ane_golden.regmap.host import QUEUES


def soak(session: Session, rng: np.random.Generator, outcome: Outcome, folder: Path) -> int:
    """Run up to eight programs, on a queue each, and return how many.

    A program that fails is shrunk, and saved in `folder`.
    """
    queues = rng.permutation(QUEUES)[: rng.choice([1, QUEUES])].tolist()
    features = session.config.features
    queues = queues if features.extra_queues else queues[:1]
    cases = [small_case(session.config, rng) for _ in queues]
    space = 1 << features.address_bits
    base = end = int(rng.choice([0, space // 2 - (1 << 14), space - (1 << 23)]))
    images = []
    for case in cases:
        # Shuffled buffers and gaps put the 4 KiB boundaries somewhere new in each.
        images.append(place(case.program, case.inputs, base=end, seed=int(rng.integers(1 << 32))))
        end = images[-1].memory.end
    requests = [
        replace(request_for(image), queue=queue, priority=int(rng.integers(4)))
        for image, queue in zip(images, queues, strict=True)
    ]
    memory = Memory(np.concatenate([image.memory.data for image in images]), base)
    session.dram = random_timing(rng)
    try:
        checked = session.check(
            memory,
            requests,
            reset=bool(rng.random() < 0.2),
            held=True,
            allow_faults=False,
            cycle_limit=CYCLE_LIMIT * len(cases),
        )
        if checked.mismatch:
            raise MismatchError(checked.mismatch.message)
    except MismatchError as error:
        session.close()
        saved = (save_reproducer(session, case, folder) for case in cases)
        advice = next(filter(None, saved), "No program fails when it is run alone.")
        raise MismatchError(f"{error}\n{advice}") from None
    outcome.count("programs", len(cases))
    outcome.count("tasks", len(checked.prediction.tasks))
    outcome.count("runs with all queues busy", len(cases) == QUEUES)
    outcome.count("cycles", max(event.cycles for event in checked.record.events))
    return len(cases)
