"""Checks what a task sends to memory: its bursts' addresses, and every byte that it writes."""

from collections import deque
from collections.abc import Iterator, Sequence

from ane_golden import Memory
from ane_waveforms.findings import Reading, TracedUnit
from ane_waveforms.trace import State, Trace
from ane_waveforms.values import Verbatim, bit_field

KERNEL_ID = 1
DMA_IDS = {2: "source", 3: "operand"}

_AR = tuple(f"dram.m_axi_ar{name}" for name in ("valid", "ready", "addr", "len", "id"))
_REQUESTS = {
    path: tuple(f"{dma}.{name}" for name in ("request", "address", "beats"))
    for path, dma in DMA_IDS.items()
}
_AW = tuple(f"dram.m_axi_aw{name}" for name in ("valid", "ready", "addr", "len"))
_W = tuple(f"dram.m_axi_w{name}" for name in ("valid", "ready", "data", "strb"))
_L2 = tuple(f"l2.{name}" for name in ("write", "address", "data", "strobes"))

Finding = tuple[Reading, str]
"""With what it concerns."""


class TracedBus:
    """Feed it every cycle of one task, from its start, in a state that has `names(trace)`.

    `dram` and `l2` are as the task should leave them.
    """

    def __init__(self, trace: Trace, dram: Memory, l2: Memory, kernel: Sequence[range]) -> None:
        self._size, self._dram, self._l2, self._kernel = trace.engine().bus_bytes, dram, l2, kernel
        self._names = set(self.names(trace))
        self._requested: dict[int, deque[int]] = {path: deque() for path in DMA_IDS}
        self._addresses: deque[int] = deque()
        self._beats: deque[tuple[int, int, int]] = deque()

    @staticmethod
    def names(trace: Trace) -> list[str]:
        groups = (sum(_REQUESTS.values(), _AR), _AW + _W, _L2)
        return [name for own in groups if set(own) <= trace.widths.keys() for name in own]

    def _words(self, address: int, beats: int) -> range:
        return range(address, address + beats * self._size, self._size)

    def bursts(self, cycle: int, state: State) -> Iterator[Finding]:
        """A source's must be those that its DMA asked for, and a kernel's must lie in a block."""
        if _AR[0] not in self._names:
            return
        for path, (request, address, beats) in _REQUESTS.items():
            if state[request]:
                self._requested[path].extend(self._words(state[address], state[beats]))
        valid, ready, start, more, path = (state[name] for name in _AR)
        if not (valid and ready):
            return
        words, found = self._words(start, more + 1), f"{start:#x}"
        if path == KERNEL_ID:
            inside = any(words[0] in block and words[-1] in block for block in self._kernel)
            golden = found if inside else "within a block of coefficients"
            yield Reading(cycle, _AR[2], found, golden, TracedUnit.KERNEL_DMA), "reading the kernel"
        elif (requested := self._requested.get(path)) is not None:
            due = [requested.popleft() for _ in words if requested]
            if due != list(words):
                found += f", {len(words)} beats"
                golden = f"{due[0]:#x}, up to {due[-1]:#x}" if due else "no read"
                yield (
                    Reading(cycle, _AR[2], found, golden, TracedUnit.READ_PORT),
                    "reading a source",
                )

    def writes(self, cycle: int, state: State, *, of_l2: bool) -> Iterator[list[Finding]]:
        """For each beat, its wrong bytes."""
        if of_l2 and _L2[0] in self._names and state[_L2[0]]:
            address, data, strobes = (state[name] for name in _L2[1:])
            yield list(self._wrong_bytes(cycle, "l2.data", self._l2, address, data, strobes))
        if _W[0] not in self._names:
            return
        valid, ready, address, more = (state[name] for name in _AW)
        if valid and ready:
            self._addresses.extend(self._words(address, more + 1))
        valid, ready, data, strobes = (state[name] for name in _W)
        if valid and ready:
            self._beats.append((cycle, data, strobes))
        while self._addresses and self._beats:
            address, (cycle, data, strobes) = self._addresses.popleft(), self._beats.popleft()
            yield list(self._wrong_bytes(cycle, _W[2], self._dram, address, data, strobes))

    def _wrong_bytes(
        self, cycle: int, signal: str, memory: Memory, start: int, data: int, strobes: int
    ) -> Iterator[Finding]:
        for at in (at for at in range(self._size) if strobes >> at & 1):
            byte, address = bit_field(data, 8 * at, 8), start + at
            if memory is self._l2:
                address %= memory.end
            inside = memory.base <= address < memory.end
            golden = f"{memory.data[address - memory.base]:#04x}" if inside else "no write"
            found = "x" if isinstance(byte, Verbatim) else f"{byte:#04x}"
            if found != golden:
                name = f"{signal}[{8 * at + 7}:{8 * at}]"
                yield (
                    Reading(cycle, name, found, golden, TracedUnit.RESULT_DMA),
                    f"address {address:#x}",
                )
