"""What a bench may do to a design, the same on every simulator."""

from typing import Protocol

CLOCK_NS = 10


class Pins(Protocol):
    """The ports of the top module, by their flattened names."""

    @property
    def cycle(self) -> int:
        """Clock cycles since the simulator started."""

    def set(self, **values: int) -> None:
        """Drive inputs, from now until they are set again."""

    async def tick(self, *names: str) -> tuple[int, ...]:
        """Wait for a rising edge, and return the values that flip-flops see at it."""

    async def run(self, cycles: int, until: str | None = None) -> None:
        """Let `cycles` pass without Python, or fewer if the output `until` goes high."""

    async def load(self, image: bytes, word_bytes: int) -> None:
        """Replace the contents of the harness's storage with little-endian words."""

    async def dump(self) -> bytes:
        """The storage's contents, as many words as were loaded."""

    def report(self, cycles: int) -> None:
        """Tell whoever is waiting for this job how far it has come."""


async def reset(pins: Pins) -> None:
    pins.set(rst=1)
    await pins.run(2)
    pins.set(rst=0)
    await pins.tick()
