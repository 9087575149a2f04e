"""Gives intermediate buffers addresses: in L2 while they fit, otherwise in scratch."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ane_compiler.lowering.steps import Step
from ane_compiler.lowering.views import Buffer, Use


@dataclass
class Arena:
    """A memory in which buffers that are never alive together share addresses."""

    capacity: float
    offsets: dict[Buffer, int] = field(default_factory=dict)
    _lives: dict[Buffer, range] = field(default_factory=dict)

    def place(self, buffer: Buffer, life: range) -> bool:
        """At the lowest address that is free for all of `life`, if there is one."""
        taken = sorted(
            (self.offsets[other], other.size)
            for other, span in self._lives.items()
            if span.start < life.stop and life.start < span.stop
        )
        offset = 0
        for start, size in taken:
            if offset + buffer.size <= start:
                break
            offset = max(offset, start + size)
        if offset + buffer.size > self.capacity:
            return False
        self.offsets[buffer], self._lives[buffer] = offset, life
        return True


def plan_memory(steps: Sequence[Step], l2_bytes: int) -> tuple[Arena, Arena]:
    """L2 and scratch. The largest buffers choose first, which leaves the fewest holes."""
    lives: dict[Buffer, range] = {}
    for index, step in enumerate(steps):
        for buffer in step.buffers:
            if buffer.use in (Use.INTERMEDIATE, Use.KERNEL):
                lives[buffer] = range(lives[buffer].start if buffer in lives else index, index + 1)
    l2, scratch = Arena(l2_bytes), Arena(float("inf"))
    for buffer in sorted(lives, key=lambda buffer: -buffer.size):
        if buffer.use is Use.KERNEL or not l2.place(buffer, lives[buffer]):
            scratch.place(buffer, lives[buffer])
    return l2, scratch
