"""The Linux driver's .anec files, and this project's extension to them."""

import json
import struct
import zlib
from typing import Any

from ane_golden.errors import ProgramError
from ane_golden.limits import MAX_EXTENSION_BYTES, check_limit
from ane_golden.program import CONSTANT_BAR, FIRST_PORT_BAR, Port, Program
from ane_golden.regmap.modes import BAR_COUNT, Format
from ane_golden.tensor import Tensor, align

HEADER_SIZES = (0x1000, 0x800)
EXTENSION_VERSION = 1

_COUNTS = struct.Struct("<QIIQQII")
_TILES = struct.Struct(f"<{BAR_COUNT}I")
_NCHW = struct.Struct("<6Q")
_NCHW_START = _COUNTS.size + _TILES.size
_LOCATOR_START = _NCHW_START + BAR_COUNT * _NCHW.size
_LOCATOR = struct.Struct("<8sIIQ")
"""Magic, version, and the length and file offset of the compressed JSON."""
_MAGIC = b"ANECOSIM"
_TILE_BYTES = 0x4000
_CONSTANT_ALIGNMENT = 16


def read_anec(data: bytes) -> Program:
    if len(data) < min(HEADER_SIZES):
        raise ProgramError(f"{len(data)} bytes are too few for an .anec or .hwx program")
    size, first, tasks, descriptor_bytes, constant_bytes, inputs, outputs = _COUNTS.unpack_from(
        data
    )
    constant_start = align(descriptor_bytes, _CONSTANT_ALIGNMENT)
    if constant_start + constant_bytes > size or FIRST_PORT_BAR + inputs + outputs > BAR_COUNT:
        raise ProgramError("not an .anec or .hwx program, or its header is damaged")
    if len(data) - size not in HEADER_SIZES:
        raise ProgramError(
            f"truncated, or not an .anec program: it has {len(data)} bytes, "
            f"and its header promises {size} after 4096 or 2048 of its own"
        )
    if not tasks:
        raise ProgramError("not an .anec or .hwx program, or one without tasks")
    body = memoryview(data)[len(data) - size :]
    # Cutting 2048 bytes off a file with the long header leaves its padding where descriptors go.
    if not any(body[: min(first, max(HEADER_SIZES))]):
        raise ProgramError("truncated or damaged: the first descriptor is empty")

    parts = _read_extension(data)
    if parts is None:
        tiles = _TILES.unpack_from(data, _COUNTS.size)
        parts = {
            "buffers": {b: n * _TILE_BYTES for b, n in enumerate(tiles) if n and b > CONSTANT_BAR},
            "outputs": _plain_ports(data, "out", FIRST_PORT_BAR, outputs),
            "inputs": _plain_ports(data, "in", FIRST_PORT_BAR + outputs, inputs),
        }
    constants = bytes(body[constant_start:][:constant_bytes])
    program = Program(bytes(body[:descriptor_bytes]), first, tasks, constants, **parts)
    program.check_structure()
    return program


def _plain_ports(data: bytes, prefix: str, first_bar: int, count: int) -> tuple[Port, ...]:
    ports = []
    for index, bar in enumerate(range(first_bar, first_bar + count)):
        n, c, h, w, plane, row = _NCHW.unpack_from(data, _NCHW_START + bar * _NCHW.size)
        tensor = Tensor(bar, 0, (n, c, h, w), (c * plane, plane, row))
        ports.append(Port(f"{prefix}{index}", tensor, tensor.shape))
    return tuple(ports)


def _read_extension(data: bytes) -> dict[str, Any] | None:
    magic, version, length, start = _LOCATOR.unpack_from(data, _LOCATOR_START)
    if magic != _MAGIC:
        return None
    if version != EXTENSION_VERSION:
        raise ProgramError(f"its extension has version {version}; upgrade ane-cosim to read it")
    try:
        inflater = zlib.decompressobj()
        text = inflater.decompress(data[start : start + length], MAX_EXTENSION_BYTES)
        if not inflater.eof:
            raise ValueError("incomplete")
        extension = json.loads(text)
        return {
            "buffers": {int(bar): _integer(n) for bar, n in extension["buffers"].items()},
            "inputs": tuple(map(_port_from_json, extension["inputs"])),
            "outputs": tuple(map(_port_from_json, extension["outputs"])),
            "metadata": dict(extension["metadata"]),
        }
    except (
        zlib.error,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RecursionError,
    ) as error:
        raise ProgramError("the extension that names its ports is damaged") from error


def _integer(value: object) -> int:
    if type(value) is not int:
        raise TypeError(value)
    return value


def _port_from_json(entry: dict[str, Any]) -> Port:
    n, c, h, w = map(_integer, entry["nchw"])
    group, plane, row = map(_integer, entry["strides"])
    tensor = Tensor(
        _integer(entry["bar"]),
        _integer(entry["offset"]),
        (n, c, h, w),
        (group, plane, row),
        Format[entry["type"].upper()],
        bool(entry["transposed"]),
        _integer(entry["zero_point"]),
    )
    return Port(str(entry["name"]), tensor, tuple(map(_integer, entry["shape"])))


def port_to_json(port: Port) -> dict[str, Any]:
    layout = tensor_to_json(port.tensor)
    shape = [int(n) for n in port.shape]
    return {"name": port.name, "type": layout["type"], "shape": shape} | layout


def tensor_to_json(tensor: Tensor) -> dict[str, Any]:
    return {
        "type": tensor.format.name.lower(),
        "nchw": [int(n) for n in tensor.shape],
        "bar": tensor.bar,
        "offset": int(tensor.offset),
        "strides": [int(n) for n in tensor.strides],
        "transposed": bool(tensor.transposed),
        "zero_point": int(tensor.zero_point),
    }


def write_anec(program: Program, header_bytes: int = HEADER_SIZES[0]) -> bytes:
    if header_bytes not in HEADER_SIZES:
        raise ProgramError(f"an .anec header has 4096 or 2048 bytes, not {header_bytes}")
    if program.preloaded:
        raise ProgramError("an .anec file cannot hold constants outside BAR 1")
    extension = {
        "inputs": [port_to_json(port) for port in program.inputs],
        "outputs": [port_to_json(port) for port in program.outputs],
        "buffers": {bar: int(size) for bar, size in program.buffers.items()},
        "l2_bytes": program.l2_bytes,
        "metadata": dict(program.metadata),
    }
    try:
        text = json.dumps(extension, separators=(",", ":")).encode()
    except (TypeError, ValueError) as error:
        raise ProgramError(f"the program's metadata is not JSON: {error}") from error
    check_limit("bytes of names and metadata", len(text), MAX_EXTENSION_BYTES - 1)
    packed = zlib.compress(text, 9)

    descriptors = program.descriptors
    body = descriptors + bytes(-len(descriptors) % _CONSTANT_ALIGNMENT) + program.constants
    header = bytearray(header_bytes)
    start = _LOCATOR_START + _LOCATOR.size
    if start + len(packed) <= header_bytes:
        header[start : start + len(packed)] = packed
    else:
        start = header_bytes + len(body)
        body += packed
    _LOCATOR.pack_into(header, _LOCATOR_START, _MAGIC, EXTENSION_VERSION, len(packed), start)

    sizes = (len(body), program.first_bytes, program.task_count, len(descriptors))
    counts = (len(program.constants), len(program.inputs), len(program.outputs))
    _COUNTS.pack_into(header, 0, *sizes, *counts)
    buffers = {0: len(body), **program.buffers}
    tiles = (align(buffers.get(bar, 0), _TILE_BYTES) // _TILE_BYTES for bar in range(BAR_COUNT))
    _TILES.pack_into(header, _COUNTS.size, *tiles)
    for port in (*program.outputs, *program.inputs):
        at = _NCHW_START + port.bar * _NCHW.size
        _NCHW.pack_into(header, at, *port.tensor.stored_shape, *port.tensor.strides[1:])
    return bytes(header) + body
