"""Spreads a stress run over engines of every core count."""

from collections.abc import Callable, Sequence
from enum import StrEnum, auto
from pathlib import Path

import numpy as np

from ane_cosim.progress import Progress
from ane_cosim.session import Session
from ane_cosim.stress.corruption import corrupt
from ane_cosim.stress.rig import ENGINES, Outcome, verilator_session
from ane_cosim.stress.soak import soak
from ane_cosim.stress.upsets import upset
from ane_golden import MismatchError
from ane_hdl.config import PRESETS

MAX_FAILURES = 5


class Stress(StrEnum):
    SOAK = auto()
    CORRUPT = auto()
    UPSET = auto()


_ROUNDS: dict[Stress, Callable[[Session, np.random.Generator, Outcome, Path], int]] = {
    Stress.SOAK: soak,
    Stress.CORRUPT: corrupt,
    Stress.UPSET: upset,
}


def run_stress(
    kind: Stress,
    cases: int,
    folder: Path,
    *,
    core_counts: Sequence[int] = tuple(ENGINES),
    preset: str | None = None,
    seed: int = 0,
    progress: Progress | None = None,
    start_session: Callable[..., Session] = verilator_session,
) -> Outcome:
    """At least `cases` cases, shared equally by the engines. It stops at MAX_FAILURES.

    A `preset` takes the engines' place. Shrunk programs go in `folder`.
    """
    outcome, progress = Outcome(), progress or Progress()
    engines = [PRESETS[preset]] if preset else [ENGINES[cores] for cores in core_counts]
    share = -(-cases // len(engines))
    for config in engines:
        cores = config.cores
        option = f"--preset={preset}" if preset else f"--cores={cores}"
        with start_session(config) as session:
            done = rounds = 0
            while done < share and len(outcome.failures) < MAX_FAILURES:
                progress.stage(f"{kind} on {cores} core(s): {done} of {share}")
                rng = np.random.default_rng([seed, list(Stress).index(kind), cores, rounds])
                rounds += 1
                try:
                    done += _ROUNDS[kind](session, rng, outcome, folder)
                except MismatchError as error:
                    done += 1
                    session.close()
                    command = f"anesim signoff {kind} {option} --seed={seed} --cases={done}"
                    outcome.failures.append(f"{error}\nReproduce: {command}")
            outcome.count("cases", done)
    return outcome
