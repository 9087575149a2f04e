"""How a convolution's or a pool's window moves along one axis."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Slide:
    inputs: int
    outputs: int
    kernel: int
    stride: int
    dilation: int
    before: int
    """The padding ahead of the first input."""

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def extent(self) -> int:
        """From the first window's first tap to the last window's last."""
        return (self.outputs - 1) * self.stride + self.span

    @property
    def after(self) -> int:
        return max(0, self.extent - self.before - self.inputs)

    def taps(self) -> NDArray[np.int64]:
        """The input position of each tap of each output."""
        starts = np.arange(self.outputs) * self.stride - self.before
        return np.add.outer(starts, np.arange(self.kernel) * self.dilation)

    def trimmed(self) -> tuple["Slide", slice]:
        """Without the outer taps that only ever read padding; and the taps that stay."""
        travel = (self.outputs - 1) * self.stride
        unread = -(-max(0, self.before - travel) // self.dilation)
        # No task has padding below zero.
        first = min(unread, self.before // self.dilation, self.kernel - 1)
        last = max(first, min(self.kernel - 1, (self.before + self.inputs - 1) // self.dilation))
        slide = replace(
            self,
            kernel=last + 1 - first,
            before=self.before - first * self.dilation,
            dilation=self.dilation if last > first else 1,
        )
        return slide, slice(first, last + 1)
