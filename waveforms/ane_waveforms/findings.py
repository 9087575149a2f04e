"""A traced value beside the golden model's, and the unit that answers for it."""

from dataclasses import dataclass, field
from enum import StrEnum

from ane_waveforms.values import Verbatim, fp16_text

Element = tuple[int, int, int, int]
"""Group, channel, row and column."""


class TracedUnit(StrEnum):
    CONTROLLER = "controller"
    DECODER = "descriptor decoder"
    READ_PORT = "read port"
    KERNEL_DMA = "kernel DMA"
    KERNEL_PATH = "kernel memory or its decoder"
    ALLOCATOR = "window allocator"
    SOURCE_DMA = "source DMA"
    OPERAND_DMA = "operand DMA"
    SEQUENCER = "sequencer"
    GATHER = "gather"
    LANE = "lane"
    ACCUMULATOR = "accumulator"
    POOL = "pool"
    FINISHER = "finisher"
    PLANAR = "planar unit"
    REDUCER = "reducer"
    COMBINER = "combiner"
    READOUT = "readout"
    INTERPOLATOR = "interpolator"
    ACTIVATION = "activation unit"
    QUANTISER = "quantiser"
    RESULT_DMA = "result DMA"


@dataclass(frozen=True, slots=True)
class SignalSample:
    cycle: int
    signal: str
    bits: int


@dataclass(frozen=True, slots=True)
class Reading:
    """One signal in one cycle, and what the golden model says that it should be.

    `unit` drives the signal. It is None if the trace does not show that unit's inputs too.
    """

    cycle: int
    signal: str
    hardware: str
    golden: str
    unit: TracedUnit | None = field(default=None, compare=False)

    @property
    def differs(self) -> bool:
        return self.hardware != self.golden


@dataclass(frozen=True, slots=True)
class CheckedStep:
    """One value on the way to a result. It has a `reading` if a traced signal holds it."""

    what: str
    golden: str
    reading: Reading | None = None
    address: str = ""
    """Where an operand lies."""
    origin: str = ""
    """Where a wrong operand came from."""
    cause: Reading | None = None
    """The earlier value that made it wrong."""

    @property
    def differs(self) -> bool:
        return self.reading is not None and self.reading.differs


def known(text: str, *bits: int) -> str:
    """`text`, unless any of the values that it was made from has X or Z in it."""
    return "x" if any(isinstance(each, Verbatim) for each in bits) else text


def half_with_bits(bits: int) -> str:
    return known(f"{fp16_text(bits)} ({bits:#06x})", bits)
