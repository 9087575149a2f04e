"""Apple's .hwx files: Mach-O containers, for the M1 and for the M4."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ane_golden import extension
from ane_golden.errors import ProgramError
from ane_golden.limits import MAX_IMAGE_BYTES, check_limit
from ane_golden.m4.packets import task_words
from ane_golden.program import CONSTANT_BAR, DESCRIPTOR_BAR, Port, Program
from ane_golden.regmap import h16
from ane_golden.regmap.modes import BAR_COUNT, Format, Generation
from ane_golden.tensor import Tensor

MAGIC = struct.pack("<I", 0xBEEFFACE)
CPU_TYPE = 0x80
HEADER_BYTES, SEGMENT_BYTES, SECTION_BYTES = 32, 72, 80

# Load commands. The last is this project's.
SEGMENT, STATE, PORT, EXTENSION = 0x19, 4, 0x40, 0x414E45
_PORT_ADDRESS_FORMATS = {6: "I", PORT: "Q"}

# In a command of kind STATE.
FLAVOUR_AT, BARS_AT = 0x8, 0x10
TENSOR_FLAVOUR = 3
DIRECTION_AT, NAME_AT, TYPE_AT, STRIDES_AT = 0x14, 0x20, 0x24, 0x50
INPUT, OUTPUT = 1, 2
PORT_TYPES = {
    2: (Format.INT8, False),
    3: (Format.UINT8, False),
    5: (Format.FP16, False),
    6: (Format.FP16, True),
}
"""A tensor's format, and whether it is FP32 in memory. Type 3 is bool."""


@dataclass(frozen=True)
class Dialect:
    """Where a chip's files differ: the CPU subtype, and the command that holds the program."""

    subtype: int
    flavour: int
    bar_bytes: int
    words_at: int
    tasks_at: int


DIALECTS = {
    Generation.M1: Dialect(subtype=4, flavour=1, bar_bytes=8, words_at=0x818, tasks_at=0x81C),
    Generation.M4: Dialect(subtype=7, flavour=4, bar_bytes=16, words_at=0x824, tasks_at=0x830),
}
_OTHER_CHIPS = {
    1: "H11, in the A12",
    3: "H12, in the A13",
    5: "H14, in the M2 and A15",
    6: "H15, in the M3 and A16",
    9: "H17, in the M5 and A18",
    10: "H18, in the A19",
    11: "H18g or H19, in the M6 and A20 Pro",
}
"""By subtype, as github.com/freedomtan/coreml_to_ane_hwx lists them."""

_MOST_RECORDS = 4096
"""Load commands, or sections. Real files have a few dozen."""
_LONGEST_NAME = 1024


@dataclass(frozen=True)
class _Section:
    """`content` is None for ports and scratch, which have no bytes in the file."""

    address: int
    size: int
    content: memoryview | None


def read_hwx(data: bytes) -> Program:
    """Load commands that are not known are skipped."""
    file = memoryview(data)
    generation = _generation(file)
    dialect = DIALECTS[generation]
    sections: list[_Section] = []
    addresses: dict[str, int] = {}
    tensors: dict[str, memoryview] = {}
    states, parts = [], None
    for kind, command in _commands(file):
        flavour = int.from_bytes(command[FLAVOUR_AT:][:4], "little") if kind == STATE else None
        if kind == SEGMENT:
            sections += _sections(file, command)
            check_limit("sections", len(sections), _MOST_RECORDS)
        elif kind in _PORT_ADDRESS_FORMATS:
            name = _name(command, 0x8)
            if name in addresses:
                raise ProgramError(f"two ports are named {name!r}")
            addresses[name] = _unpack(_PORT_ADDRESS_FORMATS[kind], command, 0x10)[0]
        elif flavour == dialect.flavour:
            states.append(command)
        elif flavour == TENSOR_FLAVOUR:
            tensors[_name(command, NAME_AT)] = command
        elif kind == EXTENSION and command[8:16] == extension.MAGIC:
            version, length = _unpack("II", command, 16)
            parts = extension.unpack_extension(bytes(command[24:][:length]), version)
    if len(states) != 1:
        raise ProgramError(f"it holds {len(states)} programs, where exactly one is supported")

    bars = _unpack(f"Q{dialect.bar_bytes - 8}x" * BAR_COUNT, states[0], BARS_AT)
    [words], [task_count] = (
        _unpack("I", states[0], at) for at in (dialect.words_at, dialect.tasks_at)
    )
    mapped = {bar: _section_at(sections, address) for bar, address in enumerate(bars) if address}
    found = {bar: section for bar, section in mapped.items() if section is not None}
    check_limit("bytes in its buffers", sum(s.size for s in found.values()), MAX_IMAGE_BYTES)
    contents = {bar: bytes(s.content) for bar, s in found.items() if s.content is not None}
    if DESCRIPTOR_BAR not in contents:
        raise ProgramError("BAR 0 does not point at descriptors in the file")
    descriptors = contents.pop(DESCRIPTOR_BAR)
    constants = contents.pop(CONSTANT_BAR, b"")
    if generation == Generation.M4:
        descriptors = bytes(_bytes_at(memoryview(descriptors), 0, 4 * words, "its stream has"))
        first_bytes = 4 * task_words(descriptors[4 * len(h16.PREAMBLE) :])
    else:
        first_bytes = 4 * (words + 1)

    plain = parts is None
    if parts is None:
        buffers = {bar: s.size for bar, s in found.items() if s.content is None or bar in contents}
        parts = {"buffers": buffers, **_ports(addresses, tensors, bars, generation)}
    program = Program(
        descriptors,
        first_bytes,
        task_count,
        constants,
        **parts,
        preloaded=contents,
        generation=generation,
    )
    program.check_structure()
    if plain:
        program.check_outputs()
    return program


def _generation(file: memoryview) -> Generation:
    cpu, subtype = _unpack("2I", _bytes_at(file, 0, HEADER_BYTES), 4)
    for generation, dialect in DIALECTS.items():
        if (cpu, subtype) == (CPU_TYPE, dialect.subtype):
            return generation
    name = f"{_OTHER_CHIPS[subtype]}; " if cpu == CPU_TYPE and subtype in _OTHER_CHIPS else ""
    raise ProgramError(
        f"compiled for another chip ({name}CPU type {cpu:#x}, subtype {subtype}); "
        "compile it for the M1's H13, subtype 4, or the M4's H16, subtype 7"
    )


def _ports(
    addresses: dict[str, int],
    tensors: dict[str, memoryview],
    bars: tuple[int, ...],
    generation: Generation,
) -> dict[str, tuple[Port, ...]]:
    ports: dict[int, list[Port]] = {INPUT: [], OUTPUT: []}
    for name, address in addresses.items():
        if name not in tensors or address not in bars:
            raise ProgramError(f"port {name!r} has no description, or no BAR")
        direction = _unpack("I", tensors[name], DIRECTION_AT)[0]
        if direction not in ports:
            raise ProgramError(f"port {name!r} is neither an input nor an output")
        port = _port(name, bars.index(address), tensors[name])
        if port.tensor.fp32 and generation != Generation.M4:
            raise ProgramError(f"port {name!r} is FP32, which only the M4's descriptors can move")
        ports[direction].append(port)
    return {"inputs": tuple(ports[INPUT]), "outputs": tuple(ports[OUTPUT])}


def _unpack(layout: str, data: memoryview, offset: int) -> tuple[Any, ...]:
    try:
        return struct.unpack_from(f"<{layout}", data, offset)
    except struct.error:
        raise ProgramError("truncated or damaged: a load command is cut short") from None


def _bytes_at(file: memoryview, offset: int, size: int, what: str = "it has") -> memoryview:
    if offset + size > len(file):
        raise ProgramError(f"truncated or damaged: {what} {len(file)} bytes of {offset + size}")
    return file[offset : offset + size]


def _commands(file: memoryview) -> Iterator[tuple[int, memoryview]]:
    [count] = _unpack("I", file, 16)
    check_limit("load commands", count, _MOST_RECORDS)
    offset = HEADER_BYTES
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
        at = SEGMENT_BYTES + index * SECTION_BYTES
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
    kind, n, c, h, w = _unpack("5I", description, TYPE_AT)
    batch, plane, row, column = _unpack("4Q", description, STRIDES_AT)
    if kind not in PORT_TYPES:
        raise ProgramError(
            f"port {name!r} has element type {kind}; only FP16, FP32, int8 and bool are supported"
        )
    format, fp32 = PORT_TYPES[kind]
    tensor = Tensor(bar, 0, (n, c, h, w), (batch, plane, row), format, fp32=fp32)
    if w > 1 and column != tensor.dtype.itemsize:
        raise ProgramError(f"port {name!r} has interleaved columns, which are not supported")
    return Port(name, tensor, tensor.shape)
