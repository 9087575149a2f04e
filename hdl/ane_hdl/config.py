"""The one object that sizes the engine, and its presets."""

from dataclasses import dataclass

from ane_golden.regmap.modes import LOGICAL_CORES

KIB = 1024
MAX_LANES = 256
_LANES_PER_BUS_BYTE = 32  # or a window's row would not fit in one burst


class ConfigError(ValueError):
    """A configuration that the hardware cannot be built with."""


@dataclass(frozen=True, kw_only=True)
class Config:
    """The size of an engine. A program gives the same bits on every one that has its L2."""

    cores: int = 4
    lanes: int = 16
    """MAC lanes in each core."""
    l2_bytes: int = 256 * KIB
    kmem_bytes: int = 16 * KIB
    """Kernel memory in each core."""
    bus_bytes: int = 16
    """Width of the AXI4 master."""
    max_drain: int = 4
    """The most results finished in a cycle; see `drain`."""
    prefetch: int = 32
    """Read bursts in flight on each DMA path, and input windows loaded ahead."""
    log_depth: int = 1024
    """Tasks whose counters the host can read back."""
    m4_decoder: bool = True
    """Whether the M4's descriptors are decoded, as well as the M1's."""

    def __post_init__(self) -> None:
        if not isinstance(self.cores, int) or not 1 <= self.cores <= LOGICAL_CORES:
            raise ConfigError(f"cores must be 1 to {LOGICAL_CORES}, not {self.cores}")
        for name, (low, high) in _POWER_OF_TWO_RANGES.items():
            value = getattr(self, name)
            if not isinstance(value, int) or not low <= value <= high or value & (value - 1):
                raise ConfigError(f"{name} must be a power of two, {low} to {high}, not {value}")
        if not isinstance(self.m4_decoder, bool):
            raise ConfigError(f"m4_decoder must be True or False, not {self.m4_decoder}")
        if self.lanes > _LANES_PER_BUS_BYTE * self.bus_bytes:
            least = self.lanes // _LANES_PER_BUS_BYTE
            raise ConfigError(f"{self.lanes} lanes need a bus of at least {least} bytes")

    @property
    def drain(self) -> int:
        """Readout, activation and planar units: no more than the lanes, or a bus beat, can use."""
        return min(self.max_drain, self.lanes, self.bus_bytes // 2)


_POWER_OF_TWO_RANGES = {
    "lanes": (4, MAX_LANES),
    "l2_bytes": (KIB, 8192 * KIB),
    "kmem_bytes": (KIB, 256 * KIB),
    "bus_bytes": (4, 64),
    "max_drain": (1, 32),
    "prefetch": (4, 256),
    "log_depth": (2, 65536),
}

PRESETS: dict[str, Config] = {
    "tiny": Config(
        cores=1,
        lanes=4,
        l2_bytes=16 * KIB,
        kmem_bytes=KIB,
        bus_bytes=4,
        max_drain=1,
        prefetch=16,
        log_depth=64,
    ),
    "small": Config(),
    "fpga": Config(
        cores=2,
        lanes=16,
        l2_bytes=64 * KIB,
        kmem_bytes=4 * KIB,
        bus_bytes=4,
        max_drain=1,
        prefetch=16,
        log_depth=16,
        m4_decoder=False,
    ),
    "m1": Config(
        cores=16,
        lanes=128,
        l2_bytes=2048 * KIB,
        kmem_bytes=64 * KIB,
        bus_bytes=32,
        max_drain=16,
        prefetch=64,
        log_depth=4096,
    ),
    "m4": Config(
        cores=16,
        lanes=256,
        l2_bytes=2048 * KIB,
        kmem_bytes=64 * KIB,
        bus_bytes=64,
        max_drain=32,
        prefetch=64,
        log_depth=4096,
    ),
}
