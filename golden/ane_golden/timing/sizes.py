"""All that an engine's timing depends on."""

from dataclasses import dataclass, fields
from typing import Any, Self

from ane_golden.defaults import CHIP
from ane_golden.regmap.numerics import Numerics


@dataclass(frozen=True, kw_only=True)
class Sizes:
    """The defaults are those of the `m1` preset, with the default DRAM model."""

    cores: int = 16
    lanes: int = 128
    bus_bytes: int = 32
    drain: int = 16
    kmem_bytes: int = 64 << 10
    prefetch: int = 64
    numerics: Numerics = CHIP
    latency: int = 40
    bytes_per_cycle: int | None = None

    @classmethod
    def of(cls, *described: Any) -> Self:
        """From a `Config`, and perhaps a `DramTiming`, which have these fields between them."""
        names = [field.name for field in fields(cls)]
        return cls(**{n: getattr(each, n) for each in described for n in names if hasattr(each, n)})

    @property
    def beat_cycles(self) -> float:
        """What DRAM takes for one bus word."""
        return max(self.bus_bytes / (self.bytes_per_cycle or self.bus_bytes), 1)
