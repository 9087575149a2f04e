"""The whole engine on seeded random chains of tasks, with data aimed at corner cases.

Each case has a memory of its own: near or far, wide or narrow, steady or stalling.
"""

from pathlib import Path

import numpy as np

from ane_cosim.benches import counters
from ane_cosim.benches.engine import EngineBench
from ane_cosim.benches.plugin import require
from ane_cosim.benches.settings import Settings
from ane_cosim.host import DramTiming
from ane_cosim.stress.rig import Outcome
from ane_cosim.stress.upsets import upset
from ane_golden import place
from ane_golden.errors import Lacking
from ane_golden.generator import Feature, random_case

_LATENCIES = (2, 3, 7, 19, 40, 40, 130, 300, 700)
_RUN_TWICE_IN = 3


def _random_memory(rng: np.random.Generator, settings: Settings) -> DramTiming:
    near = [latency for latency in _LATENCIES if latency <= 50 * settings.effort]
    slow = rng.random(2) < np.array([0.015, 0.03]) * settings.effort
    return DramTiming(
        latency=int(rng.choice(near)),
        bytes_per_cycle=max(settings.config.bus_bytes >> int(rng.integers(1, 4)), 1)
        if slow[0]
        else None,
        stall_seed=int(rng.integers(1 << 32)) if slow[1] else None,
    )


def test_random(
    random_index: int, engine: EngineBench, settings: Settings, rng: np.random.Generator
) -> None:
    # Only Verilator has the time for chunks that outgrow KMem; the core bench has them everywhere.
    fast = settings.simulator == "verilator"
    case = random_case(
        int(rng.integers(1 << 62)),
        features=Feature.ALL if fast else Feature.ALL & ~Feature.LARGE_CHUNKS,
        max_operations=1250 * settings.effort,
        max_elements=100 * settings.effort,
        l2_bytes=settings.config.l2_bytes,
        kmem_bytes=settings.config.kmem_bytes,
        engine_features=settings.config.features,
        numerics=settings.config.numerics,
    )
    image, runs = place(case.program, case.inputs, seed=int(rng.integers(1 << 32))), []
    for _ in range(2 if fast and random_index % _RUN_TWICE_IN == 0 else 1):
        with engine.memory(_random_memory(rng, settings)):
            try:
                runs.append(engine.run_image(image).record)
            except Lacking as error:
                require(False, f"the generator passed the engine's limits: {error}")
            counters.require_bounds(engine.session, image, runs[-1])
    counters.require_the_same_work(runs)


def test_upsets(rare_index: int, engine: EngineBench, rng: np.random.Generator) -> None:
    """Resets and bus errors at random moments, as in `anesim signoff upset`."""
    engine.needs_verilator()
    outcome = Outcome()
    with engine.memory(DramTiming()):
        upsets = upset(engine.session, rng, outcome, Path())
    engine.tally.add(vectors=upsets, cycles=outcome.counts["cycles"])
