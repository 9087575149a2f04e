"""The interpreter: it fetches descriptors from memory and runs them, as the hardware does."""

from collections.abc import Iterator

import numpy as np

from ane_golden.checks import ADDRESS_SPACE
from ane_golden.descriptor import RESET_WORDS, apply_descriptor
from ane_golden.errors import TaskFault
from ane_golden.execution import Executor, TaskRun
from ane_golden.limits import M1_L2_BYTES
from ane_golden.memory import Memory, Submission
from ane_golden.regmap.modes import Fault
from ane_golden.regmap.task import HEADER_WORDS
from ane_golden.task import Task

__all__ = ["Machine", "TaskRun"]


class Machine:
    """The engine's state: task registers and L2, both of which outlive a submission."""

    def __init__(self, l2_bytes: int = M1_L2_BYTES) -> None:
        self.l2 = np.zeros(l2_bytes, np.uint8)
        self._words = list(RESET_WORDS)

    @property
    def registers(self) -> Task:
        return Task(tuple(self._words))

    def reset(self) -> None:
        """Clear the registers. L2 keeps its contents."""
        self._words = list(RESET_WORDS)

    def run(self, memory: Memory, submission: Submission) -> None:
        """Run every task, changing `memory`. A `TaskFault` leaves the earlier tasks done."""
        for _ in self.steps(memory, submission):
            pass

    def steps(self, memory: Memory, submission: Submission) -> Iterator[TaskRun]:
        """As `run`, but yield after each task."""
        address, words = submission.address, submission.words
        executor = Executor(self.l2, memory, submission.bars)
        for index in range(submission.tasks):
            try:
                task = self._fetch(memory, address, words)
                finished = executor.run(task, index, address, last=index == submission.tasks - 1)
            except TaskFault as fault:
                raise fault.at(index) from None
            yield finished
            address = (submission.bars[0] + task.next_offset) % ADDRESS_SPACE
            words = task.next_words + 1

    def _fetch(self, memory: Memory, address: int, words: int) -> Task:
        if address % 4:
            detail = f"the descriptor's address {address:#x} is not a multiple of 4"
            raise TaskFault(Fault.MISALIGNED, detail)
        readable = (memory.end - address) // 4
        if address >= memory.base and HEADER_WORDS <= readable < words:
            # Packets are decoded as they arrive, so a malformed one comes before the bus error.
            start = bytes(memory.window(address, 4 * readable))
            apply_descriptor(start, self._words, missing_words=words - readable)
        too_short = words < HEADER_WORDS  # refused before any byte is read
        data = (
            bytes(4 * words) if too_short else memory.window(address, 4 * words, "the descriptor")
        )
        apply_descriptor(bytes(data), self._words)
        return self.registers
