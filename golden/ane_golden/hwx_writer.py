"""An M4 program as an .hwx file, with only the load commands that this project reads."""

import struct
from collections.abc import Iterator

from ane_golden import extension, hwx
from ane_golden.program import CONSTANT_BAR, DESCRIPTOR_BAR, Port, Program
from ane_golden.regmap.modes import Generation
from ane_golden.tensor import align

_DIALECT = hwx.DIALECTS[Generation.M4]
_PAGE = 0x4000
_FIRST_ADDRESS = 0x3000_0000
_EXECUTABLE = 2
_PROGRAM_BYTES, _TENSOR_BYTES, _PORT_BYTES = 0x8A0, 0x80, 0x18
_TYPE_CODES = {kind: code for code, kind in hwx.PORT_TYPES.items()}


def write_hwx(program: Program, *, extended: bool = True) -> bytes:
    """Unless `extended`, metadata is lost, and so is whatever Apple's ports cannot say."""
    contents = {DESCRIPTOR_BAR: program.descriptors, CONSTANT_BAR: program.constants}
    contents |= {b: data.ljust(program.buffers[b], b"\0") for b, data in program.preloaded.items()}
    sizes = {bar: len(data) for bar, data in contents.items()} | dict(program.buffers)
    addresses, end = {}, _FIRST_ADDRESS
    for bar, size in sizes.items():
        if size:
            addresses[bar], end = end, align(end + size, _PAGE)

    commands = [_program_command(program, addresses), *_port_commands(program, addresses)]
    if extended:
        packed = extension.pack_extension(program)
        locator = struct.pack("<8sII", extension.MAGIC, extension.version_for(program), len(packed))
        commands.append(_command(hwx.EXTENSION, bytes(8) + locator + packed))
    segment_bytes = len(addresses) * (hwx.SEGMENT_BYTES + hwx.SECTION_BYTES)
    command_bytes = segment_bytes + sum(map(len, commands))
    start = align(hwx.HEADER_BYTES + command_bytes, _PAGE)

    segments, body = [], bytearray()
    for bar, address in addresses.items():
        data = contents.get(bar, b"")
        offset = start + len(body) if data else 0
        segments.append(_segment(*_names(program, bar), address, sizes[bar], offset, len(data)))
        body += data.ljust(align(len(data), _PAGE), b"\0")
    counts = (len(segments) + len(commands), command_bytes)
    header = hwx.MAGIC + struct.pack("<5I8x", hwx.CPU_TYPE, _DIALECT.subtype, _EXECUTABLE, *counts)
    return b"".join([header, *segments, *commands]).ljust(start, b"\0") + body


def _names(program: Program, bar: int) -> tuple[bytes, bytes]:
    if bar in program.preloaded:
        return b"__KERN_0", b"__kern_0"
    if bar not in program.buffers:
        return b"__TEXT", b"__text" if bar == DESCRIPTOR_BAR else b"__const"
    for ports, section in ((program.inputs, b"__const"), (program.outputs, b"__data")):
        if any(port.bar == bar for port in ports):
            return b"__FVMLIB", section
    return b"__DATA", b"__bss"


def _command(kind: int, content: bytes | bytearray) -> bytes:
    """Fill in the first 8 bytes of `content`, and pad it."""
    size = align(len(content), 8)
    return (struct.pack("<II", kind, size) + content[8:]).ljust(size, b"\0")


def _segment(
    name: bytes, section: bytes, address: int, size: int, offset: int, stored: int
) -> bytes:
    segment = struct.pack("<8x16s4Q8xI4x", name, address, size, offset, stored, 1)
    return _command(
        hwx.SEGMENT, segment + struct.pack("<16s16sQQI28x", section, name, address, size, offset)
    )


def _program_command(program: Program, addresses: dict[int, int]) -> bytes:
    content = bytearray(_PROGRAM_BYTES)
    struct.pack_into("<I", content, hwx.FLAVOUR_AT, _DIALECT.flavour)
    for bar, address in addresses.items():
        struct.pack_into("<Q", content, hwx.BARS_AT + _DIALECT.bar_bytes * bar, address)
    struct.pack_into("<I", content, _DIALECT.words_at, len(program.descriptors) // 4)
    struct.pack_into("<I", content, _DIALECT.tasks_at, program.task_count)
    return _command(hwx.STATE, content)


def _port_commands(program: Program, addresses: dict[int, int]) -> Iterator[bytes]:
    for direction, ports in ((hwx.INPUT, program.inputs), (hwx.OUTPUT, program.outputs)):
        for port in ports:
            name = f"port{port.bar}".encode() + b"\0"
            yield _command(
                hwx.PORT, struct.pack("<8xI4xQ", _PORT_BYTES, addresses[port.bar]) + name
            )
            yield _command(hwx.STATE, _description(port, direction) + name)


def _description(port: Port, direction: int) -> bytearray:
    tensor, content = port.tensor, bytearray(_TENSOR_BYTES)
    kind = _TYPE_CODES[tensor.format, tensor.fp32]
    column = tensor.dtype.itemsize * tensor.interleave
    struct.pack_into("<I", content, hwx.FLAVOUR_AT, hwx.TENSOR_FLAVOUR)
    struct.pack_into("<I", content, hwx.DIRECTION_AT, direction)
    struct.pack_into("<I", content, hwx.NAME_AT, _TENSOR_BYTES)
    struct.pack_into("<5I", content, hwx.TYPE_AT, kind, *tensor.stored_shape)
    struct.pack_into("<4Q", content, hwx.STRIDES_AT, *tensor.strides, column)
    return content
