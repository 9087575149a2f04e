"""What the stress runs share: the engines that they cover, small programs, and a clean L2."""

from dataclasses import dataclass, field, replace

import numpy as np

from ane_cosim.host import DramTiming
from ane_cosim.session import Session, request_for
from ane_golden import Builder, MismatchError, place
from ane_golden.generator import Case, Feature, random_case
from ane_golden.regmap.modes import Generation
from ane_hdl.config import KIB, PRESETS, Config

L2_BYTES = 4 * KIB
"""Small, so that clearing it is quick."""
CYCLE_LIMIT = 3_000_000
"""Over ten times what the longest of these programs takes."""

_BASE = replace(PRESETS["tiny"], l2_bytes=L2_BYTES)
ENGINES: dict[int, Config] = {
    cores: replace(
        _BASE, cores=cores, lanes=lanes, bus_bytes=bus_bytes, max_drain=drain, prefetch=prefetch
    )
    for cores, lanes, bus_bytes, drain, prefetch in [
        (1, 128, 64, 8, 64),
        (2, 32, 8, 4, 8),
        (3, 4, 64, 2, 4),
        (4, 16, 16, 4, 32),
        (5, 8, 8, 2, 16),
        (6, 8, 32, 1, 4),
        (7, 4, 4, 1, 256),
        (8, 8, 32, 8, 64),
        (9, 4, 16, 1, 8),
        (10, 4, 4, 2, 16),
        (11, 4, 8, 1, 32),
        (12, 4, 32, 4, 16),
        (13, 4, 16, 2, 4),
        (14, 4, 64, 1, 128),
        (15, 4, 8, 4, 8),
        (16, 4, 4, 1, 4),
    ]
}
"""By core count. Between them they have every bus width, and both ends of the other ranges."""


@dataclass
class Outcome:
    """How many cases ended in each way, and a line for each that failed."""

    counts: dict[str, int] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    def count(self, what: str, number: int = 1) -> None:
        self.counts[what] = self.counts.get(what, 0) + number


def verilator_session(config: Config) -> Session:
    return Session(config, simulator="verilator")


def small_case(config: Config, rng: np.random.Generator) -> Case:
    """One in 16 may have chunks that outgrow KMem, which takes far longer."""
    features = Feature.ALL if rng.random() < 1 / 16 else Feature.ALL & ~Feature.LARGE_CHUNKS
    return random_case(
        int(rng.integers(1 << 62)),
        features=features,
        max_steps=2,
        max_operations=2000,
        max_elements=200,
        l2_bytes=min(config.l2_bytes, L2_BYTES),
        kmem_bytes=config.kmem_bytes,
        engine_features=config.features,
        numerics=config.numerics,
        generation=Generation(int(rng.integers(1 + config.features.m4_decoder))),
    )


def random_timing(rng: np.random.Generator) -> DramTiming:
    latency = int(rng.choice([2, 3, 5, 11, 40, 97, 500]))
    return DramTiming(latency=latency, stall_seed=int(rng.integers(1 << 32)))


def clear_l2(session: Session, size: int = L2_BYTES) -> None:
    """Bring the two models' L2 and registers back in step, after a task that was cut short."""
    builder, config, columns = Builder(features=session.config.features), session.config, 128
    rows = -(-min(config.l2_bytes, size) // (2 * columns))
    whole = builder.l2((1, rows, columns)) if config.features.l2 else builder.output("y", (1,))
    builder.copy(builder.constant(np.zeros(1)), whole)
    image = place(builder.program(), [])
    checked = session.check(
        image.memory, [request_for(image)], cycle_limit=CYCLE_LIMIT, reset=False
    )
    if checked.mismatch:
        raise MismatchError(f"while clearing L2: {checked.mismatch.message}")
