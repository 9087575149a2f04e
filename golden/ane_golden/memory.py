"""DRAM as the engine sees it, and the request that starts the engine on it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ane_golden.errors import TaskFault
from ane_golden.regmap.modes import Fault, Generation


@dataclass(eq=False)
class Memory:
    """Bytes from address `base` on. Any other address answers with a bus error."""

    data: NDArray[np.uint8]
    base: int = 0

    @property
    def end(self) -> int:
        return self.base + len(self.data)

    def copy(self) -> "Memory":
        return Memory(self.data.copy(), self.base)

    def window(self, address: int, size: int, what: str = "an access") -> NDArray[np.uint8]:
        """A writable view of `size` bytes."""
        if not self.base <= address <= self.end - size:
            raise TaskFault(
                Fault.BUS_ERROR,
                f"{what} covers {address:#x} to {address + size:#x}, "
                f"but memory is {self.base:#x} to {self.end:#x}",
            )
        return self.data[address - self.base :][:size]

    def write(self, address: int, content: bytes) -> None:
        self.window(address, len(content))[:] = np.frombuffer(content, np.uint8)


@dataclass(frozen=True)
class Submission:
    """What the host hands a queue: the first descriptor, the task count and all 32 BARs.

    `words` is the first descriptor's length. An M4 task states its own, so there it is ignored.
    """

    address: int
    words: int
    tasks: int
    bars: tuple[int, ...]
    generation: Generation = Generation.M1
