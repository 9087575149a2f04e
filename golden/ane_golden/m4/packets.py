"""The words of an M4 task: its header, and the register writes that its packets make."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ane_golden.errors import TaskFault
from ane_golden.regmap import h16
from ane_golden.regmap.modes import Fault
from ane_golden.regmap.schema import Register
from ane_golden.tensor import align

_IDENTITY, _, _CONTROL = h16.HEADER


@dataclass(frozen=True)
class Packet:
    """A packet whose first word, `word`, is at `position`. `writes` are addresses and values."""

    position: int
    word: int
    writes: tuple[tuple[int, int], ...]

    @property
    def layout(self) -> Register:
        return _layout(self.word)

    @property
    def bar(self) -> int | None:
        return h16.BAR_PACKET["bar"].extract(self.word) if self.layout is h16.BAR_PACKET else None


def task_words(data: bytes) -> int:
    """The length that the task at the start of `data` states for itself."""
    return _IDENTITY["words"].extract(int.from_bytes(data[:4], "little"))


def next_task(address: int, size: int) -> int:
    """Where the task after one of `size` bytes starts."""
    return align(address + size, h16.TASK_ALIGNMENT)


def packets(words: Sequence[int]) -> Iterator[Packet]:
    """A task's packets, in order. If `words` stop short of its length, so do the packets."""
    length = _IDENTITY["words"].extract(words[0]) if words else 0
    position = h16.HEADER_WORDS
    if len(words) >= position:
        position += _CONTROL["tenth_word"].extract(words[position - 1])
    if length < position:
        detail = f"a task of {length} words, whose header alone has {position}"
        raise TaskFault(Fault.MALFORMED_PACKET, detail)
    while position < min(length, len(words)):
        addresses = _addresses(words[position])
        end = position + 1 + len(addresses)
        if end > length:
            detail = f"the packet at word {position} runs past the task's {length} words"
            raise TaskFault(Fault.MALFORMED_PACKET, detail)
        writes = zip(addresses, words[position + 1 : end], strict=False)
        yield Packet(position, words[position], tuple(writes))
        position = end


def _layout(word: int) -> Register:
    if h16.MASKED_PACKET["masked"].extract(word):
        return h16.MASKED_PACKET
    return h16.BAR_PACKET if h16.BAR_PACKET["relative"].extract(word) else h16.PLAIN_PACKET


def _addresses(word: int) -> list[int]:
    fields = _layout(word).unpack(word)
    written = fields["mask"] << 1 | 1 if fields["masked"] else (2 << fields["count"]) - 1
    return [4 * (fields["address"] + i) for i in range(written.bit_length()) if written >> i & 1]
