"""The M1's task descriptors: bytes to register values, and back."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from ane_golden.errors import InputError, TaskFault
from ane_golden.regmap.modes import Fault
from ane_golden.regmap.schema import Field, Register
from ane_golden.regmap.task import EXTENDED, HEADER, HEADER_WORDS, PACKET, REGISTERS

FieldValues = Mapping[str, int | Sequence[int]]

# A task's state is one flat tuple of words: the header, every listed register, and `EXTENDED`.
_ADDRESSES = [r.address + 4 * index for r in REGISTERS for index in range(r.count)]
_SLOTS = {address: HEADER_WORDS + slot for slot, address in enumerate(_ADDRESSES)}
EXTENDED_SLOT = HEADER_WORDS + len(_SLOTS)
RESET_WORDS = (0,) * (EXTENDED_SLOT + len(EXTENDED))

FIELDS: dict[str, tuple[Register, Field, int]] = {
    **{field.name: (r, field, r.address // 4) for r in HEADER for field in r.fields},
    **{field.name: (r, field, _SLOTS[r.address]) for r in REGISTERS for field in r.fields},
    **{f.name: (r, f, EXTENDED_SLOT + r.address // 4) for r in EXTENDED for f in r.fields},
}
"""For each field's name: its register, its bits, and its place among a task's words."""


def _address_of(name: str) -> int:
    return FIELDS[name][0].address


def _header_words(words: Sequence[int]) -> int:
    _, field, slot = FIELDS["long_header"]
    return HEADER_WORDS + field.extract(words[slot])


# Apple's packets, as (first address, words). Some begin before the first listed register.
_COEFFICIENT_START = _address_of("coeff_enable") - 8
_COEFFICIENT_PACKETS = ((_COEFFICIENT_START, 62),)
_NO_COEFFICIENT_PACKETS = ((_COEFFICIENT_START, 18), (_COEFFICIENT_START + 4 * 50, 12))
_COMMON_PACKETS = (
    (_address_of("in_width"), 16),
    (_address_of("dma_source1_base") - 8, 28),
    (_address_of("source1_relu"), 18),
    (_address_of("reduction"), 4),
    (_address_of("kernel_format"), 5),
    (_address_of("dma_result_base") - 4, 7),
)


def with_fields(words: Sequence[int], values: FieldValues) -> tuple[int, ...]:
    """A task's words with some fields changed."""
    changed = list(words)
    for name, value in values.items():
        if name not in FIELDS:
            raise InputError(f"a descriptor has no field named {name!r}")
        register, field, slot = FIELDS[name]
        items = list(value) if isinstance(value, Sequence) else [value]
        if len(items) != register.count:
            raise InputError(f"{name} takes {register.count} value(s), not {len(items)}")
        for index, item in enumerate(items, slot):
            try:
                changed[index] = changed[index] & ~field.mask | field.place(_whole(name, item))
            except ValueError as error:
                raise InputError(str(error)) from None
    return tuple(changed)


def _whole(name: str, value: Any) -> int:
    with suppress(TypeError, ValueError, OverflowError):
        if int(value) == value:
            return int(value)
    raise InputError(f"{name} takes a whole number, not {value!r}")


@lru_cache(maxsize=256)
def _packet_plan(word: int) -> tuple[int, int, tuple[tuple[int, int], ...]]:
    """A packet's address, its count, and (slot, position) for each listed register in it."""
    fields = PACKET.unpack(word)
    address, count = fields["address"], fields["count"] + 1
    targets = ((_SLOTS.get(address + 4 * index), index + 1) for index in range(count))
    return address, count, tuple((slot, at) for slot, at in targets if slot is not None)


def apply_descriptor(data: bytes, state: list[int], *, missing_words: int = 0) -> None:
    """Write a descriptor into a task's words. Packets before a malformed one stay written.

    `missing_words` more belong to the descriptor, after `data`, but could not be read.
    """
    words = unpack_words(data)
    if len(words) < HEADER_WORDS or len(data) % 4:
        detail = f"a descriptor of {len(data)} bytes; it needs whole words, {HEADER_WORDS} or more"
        raise TaskFault(Fault.MALFORMED_PACKET, detail)
    state[:HEADER_WORDS] = words[:HEADER_WORDS]
    for position in _packet_positions(words, len(words) + missing_words):
        for slot, at in _packet_plan(words[position])[2]:
            if position + at < len(words):
                state[slot] = words[position + at]


def _packet_positions(words: Sequence[int], length: int) -> Iterator[int]:
    position = _header_words(words)
    if position > length:
        detail = f"a descriptor of {length} words, whose header alone has {position}"
        raise TaskFault(Fault.MALFORMED_PACKET, detail)
    while position < len(words):
        address, count, _ = _packet_plan(words[position])
        if address % 4:
            detail = f"the packet at word {position} has the unaligned address {address:#x}"
            raise TaskFault(Fault.MALFORMED_PACKET, detail)
        if position + count >= length:
            detail = f"the packet at word {position} runs past the descriptor's {length} words"
            raise TaskFault(Fault.MALFORMED_PACKET, detail)
        yield position
        position += count + 1


def register_writes(data: bytes) -> Iterator[tuple[int, int]]:
    """Each address that a descriptor writes, listed or not, and the value, up to any fault."""
    words = unpack_words(data)
    for position in _packet_positions(words, len(words)) if len(words) >= HEADER_WORDS else ():
        address, count, _ = _packet_plan(words[position])
        yield from ((address + 4 * index, words[position + 1 + index]) for index in range(count))


def unpack_words(data: bytes) -> tuple[int, ...]:
    return struct.unpack_from(f"<{len(data) // 4}I", data)


def encode_packet(address: int, values: Sequence[int]) -> bytes:
    header = PACKET.pack(address=address, count=len(values) - 1)
    return struct.pack(f"<{len(values) + 1}I", header, *values)


def _encode_header(words: Sequence[int]) -> bytes:
    for name, (_, field, slot) in FIELDS.items() if any(words[EXTENDED_SLOT:]) else ():
        if slot >= EXTENDED_SLOT and (value := field.extract(words[slot])):
            raise InputError(f"an M1 descriptor cannot say {name} = {value}; only the M4's can")
    header = struct.pack(f"<{HEADER_WORDS}I", *words[:HEADER_WORDS])
    return header.ljust(4 * _header_words(words), b"\0")


def encode_descriptor(words: Sequence[int], *, coefficients: bool = True) -> bytes:
    """Apple's packets: 628 bytes, or 504 without the blocks' addresses. A long header adds 4."""
    parts = [_encode_header(words)]
    first = _COEFFICIENT_PACKETS if coefficients else _NO_COEFFICIENT_PACKETS
    for start, count in (*first, *_COMMON_PACKETS):
        slots = (_SLOTS.get(start + 4 * index) for index in range(count))
        parts.append(encode_packet(start, [0 if s is None else words[s] for s in slots]))
    return b"".join(parts)


def encode_changes(words: Sequence[int], previous: Sequence[int]) -> bytes:
    """The header, and one packet for each register that differs from the previous task's."""
    header = _encode_header(words)
    changed = ((at, words[slot]) for at, slot in _SLOTS.items() if words[slot] != previous[slot])
    return header + b"".join(encode_packet(address, [value]) for address, value in changed)
