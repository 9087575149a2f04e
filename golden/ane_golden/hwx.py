"""Apple's .hwx files: Mach-O containers, as three generations of its compiler write them."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ane_golden.errors import ProgramError
from ane_golden.limits import MAX_IMAGE_BYTES, check_limit
from ane_golden.program import CONSTANT_BAR, DESCRIPTOR_BAR, Port, Program
from ane_golden.regmap.modes import BAR_COUNT
from ane_golden.tensor import Tensor

MAGIC = struct.pack("<I", 0xBEEFFACE)

_CPU_TYPE, _H13 = 0x80, 4
_HEADER_BYTES = 32
_MOST_RECORDS = 4096
"""Load commands, or sections. Real files have a few dozen."""
_LONGEST_NAME = 1024

_SEGMENT, _STATE = 0x19, 4
_PORT_ADDRESS_FORMATS = {6: "I", 0x40: "Q"}
_PROGRAM_STATE, _TENSOR_STATE = 1, 3
_INPUT, _OUTPUT = 1, 2
_FP16_TYPE = 5
_SEGMENT_BYTES, _SECTION_BYTES = 72, 80


@dataclass(frozen=True)
class _Section:
    """`content` is None for ports and scratch, which have no bytes in the file."""

    address: int
    size: int
    content: memoryview | None


def read_hwx(data: bytes) -> Program:
    file = memoryview(data)
    sections: list[_Section] = []
    addresses: dict[str, int] = {}
    tensors: dict[str, memoryview] = {}
    states = []
    for kind, command in _commands(file):
        if kind == _SEGMENT:
            sections += _sections(file, command)
            check_limit("sections", len(sections), _MOST_RECORDS)
        elif kind in _PORT_ADDRESS_FORMATS:
            name = _name(command, 0x8)
            if name in addresses:
                raise ProgramError(f"two ports are named {name!r}")
            addresses[name] = _unpack(_PORT_ADDRESS_FORMATS[kind], command, 0x10)[0]
        elif kind == _STATE and _unpack("I", command, 0x8) == (_PROGRAM_STATE,):
            states.append(command)
        elif kind == _STATE and _unpack("I", command, 0x8) == (_TENSOR_STATE,):
            tensors[_name(command, 0x20)] = command
    if len(states) != 1:
        raise ProgramError(f"it holds {len(states)} programs, where exactly one is supported")

    bars = _unpack(f"{BAR_COUNT}Q", states[0], 0x10)
    last_word, task_count = _unpack("II", states[0], 0x818)
    mapped = {bar: _section_at(sections, address) for bar, address in enumerate(bars) if address}
    found = {bar: section for bar, section in mapped.items() if section is not None}
    check_limit("bytes in its buffers", sum(s.size for s in found.values()), MAX_IMAGE_BYTES)
    contents = {bar: bytes(s.content) for bar, s in found.items() if s.content is not None}
    if DESCRIPTOR_BAR not in contents:
        raise ProgramError("BAR 0 does not point at descriptors in the file")
    descriptors = contents.pop(DESCRIPTOR_BAR)
    constants = contents.pop(CONSTANT_BAR, b"")
    buffers = {bar: s.size for bar, s in found.items() if s.content is None or bar in contents}

    ports: dict[int, list[Port]] = {_INPUT: [], _OUTPUT: []}
    for name, address in addresses.items():
        if name not in tensors or address not in bars:
            raise ProgramError(f"port {name!r} has no description, or no BAR")
        direction = _unpack("I", tensors[name], 0x14)[0]
        if direction not in ports:
            raise ProgramError(f"port {name!r} is neither an input nor an output")
        ports[direction].append(_port(name, bars.index(address), tensors[name]))
    inputs, outputs = tuple(ports[_INPUT]), tuple(ports[_OUTPUT])
    first_bytes = 4 * (last_word + 1)
    program = Program(
        descriptors, first_bytes, task_count, constants, buffers, inputs, outputs, {}, contents
    )
    program.check_structure()
    return program


def _unpack(layout: str, data: memoryview, offset: int) -> tuple[Any, ...]:
    try:
        return struct.unpack_from(f"<{layout}", data, offset)
    except struct.error:
        raise ProgramError("truncated or damaged: a load command is cut short") from None


def _bytes_at(file: memoryview, offset: int, size: int) -> memoryview:
    if offset + size > len(file):
        raise ProgramError(f"truncated or damaged: it has {len(file)} bytes of {offset + size}")
    return file[offset : offset + size]


def _commands(file: memoryview) -> Iterator[tuple[int, memoryview]]:
    cpu, subtype, _, count = _unpack("4I", _bytes_at(file, 0, _HEADER_BYTES), 4)
    if (cpu, subtype) != (_CPU_TYPE, _H13):
        raise ProgramError(
            f"compiled for another chip (CPU type {cpu:#x}, subtype {subtype}); "
            f"compile it for the M1's H13, subtype {_H13}"
        )
    check_limit("load commands", count, _MOST_RECORDS)
    offset = _HEADER_BYTES
    for _ in range(count):
        kind, size = _unpack("II", file, offset)
        if size < 8:
            raise ProgramError(f"damaged: the load command at {offset:#x} has {size} bytes")
        yield kind, _bytes_at(file, offset, size)
        offset += size


def _sections(file: memoryview, command: memoryview) -> Iterator[_Section]:
    segment, address, _, offset, size, count = _unpack("16s4Q8xI", command, 8)
    check_limit("sections", count, _MOST_RECORDS)
    if segment.startswith(b"__KERN"):  # one BAR reaches all of it, however it is divided
        yield _Section(address, size, _bytes_at(file, offset, size))
    for index in range(count):
        at = _SEGMENT_BYTES + index * _SECTION_BYTES
        name, address, size, offset = _unpack("16s16xQQI", command, at)
        empty = segment.startswith(b"__FVMLIB") or name.startswith(b"__bss")
        yield _Section(address, size, None if empty else _bytes_at(file, offset, size))


def _section_at(sections: list[_Section], address: int) -> _Section | None:
    """The rest of the first section that holds an address."""
    for section in sections:
        skip = address - section.address
        if 0 <= skip < section.size:
            content = None if section.content is None else section.content[skip:]
            return _Section(address, section.size - skip, content)
    return None


def _name(command: memoryview, pointer: int) -> str:
    start = _unpack("I", command, pointer)[0]
    text = bytes(command[start : start + _LONGEST_NAME]).partition(b"\0")[0]
    return text.decode(errors="replace").removesuffix("@output")


def _port(name: str, bar: int, description: memoryview) -> Port:
    kind, n, c, h, w = _unpack("5I", description, 0x24)
    batch, plane, row, column = _unpack("4Q", description, 0x50)
    if kind != _FP16_TYPE:
        raise ProgramError(f"port {name!r} has element type {kind}; only FP16 ports are supported")
    tensor = Tensor(bar, 0, (n, c, h, w), (batch, plane, row))
    if w > 1 and column != tensor.dtype.itemsize:
        raise ProgramError(f"port {name!r} has interleaved columns, which are not supported")
    return Port(name, tensor, tensor.shape)
