"""Damage that only a task in the M4's format can have. Each takes and returns its bytes."""

import struct
from collections.abc import Callable

from ane_golden.descriptor import unpack_words
from ane_golden.regmap import h16
from ane_golden.regmap.modes import BAR_COUNT, Fault

Defect = Callable[[bytes], bytes]

_IDENTITY, _, _CONTROL = h16.HEADER
_REGISTERS = {register.name: register for register in h16.REGISTERS}
_CHANNELS, _WIDTH, _TABLE = (_REGISTERS[name] for name in ("ChCfg", "Win", "TableBase"))


def _edited(data: bytes, *extra: int, length: int | None = None, control: int = 0) -> bytes:
    words = [*unpack_words(data), *extra]
    field = _IDENTITY["words"]
    words[0] = words[0] & ~field.mask | field.place(len(words) if length is None else length)
    words[_CONTROL.address // 4] |= control
    return struct.pack(f"<{len(words)}I", *words)


def _append(*words: int) -> Defect:
    return lambda data: _edited(data, *words)


def _plain(address: int, count: int = 1) -> int:
    return h16.PLAIN_PACKET.pack(address=address // 4, count=count - 1)


def _through(bar: int, address: int) -> int:
    return h16.BAR_PACKET.pack(address=address // 4, bar=bar, relative=1)


def written_again(data: bytes, address: int, value: int, bar: int | None = None) -> bytes:
    return _edited(data, _plain(address) if bar is None else _through(bar, address), value)


def _write(name: str, **fields: int) -> Defect:
    register = _REGISTERS[name]
    return lambda data: written_again(data, register.address, register.pack(**fields))


_PRE_SCALE = next(address for address, _, name in h16.UNSUPPORTED if name == "PreScale")
_MASKED_PAIR = h16.MASKED_PACKET.pack(address=_WIDTH.address // 4, mask=1, masked=1)

STREAM_DEFECTS: dict[Fault, dict[str, Defect]] = {
    Fault.MALFORMED_PACKET: {
        "no length": lambda data: _edited(data, length=0),
        "short header": lambda data: _edited(data, length=h16.HEADER_WORDS - 1),
        "no room for the tenth word": lambda data: _edited(
            data, length=h16.HEADER_WORDS, control=_CONTROL.pack(tenth_word=1)
        ),
        "plain packet past the end": _append(_plain(_WIDTH.address, 2), 1),
        "masked packet past the end": _append(_MASKED_PAIR, 1),
        "unlisted register, then a packet past the end": _append(_plain(_PRE_SCALE), 0, _plain(0)),
    },
    Fault.UNIMPLEMENTED_MODE: {
        "unlisted register": _append(_plain(_PRE_SCALE), 0),
        "unlisted register that shares low bits": _append(_plain(1 << 16), _CHANNELS.reset),
        "unlisted bit, written over": _append(_plain(0), 1 << 6, _plain(0), _CHANNELS.reset),
        "unlisted header bit": lambda data: _edited(data, control=1 << 2),
        "unlisted packet bit": _append(_plain(0) | 1 << 30, _CHANNELS.reset),
        "BAR past the last": _append(_through(BAR_COUNT, _TABLE.address), 0),
        "BAR packet to no address": _append(_through(1, _CHANNELS.address), _CHANNELS.reset),
        "address past 4 GiB": _append(_plain(_TABLE.address + 4), 1),
        "address without a BAR": _write("DmaResultBase"),
        "width past the task's": _write("Win", in_width=1 << 15),
        "kernel past the task's": _write("ConvCfg", kernel_width=32),
        "task type past the task's": _write("Cfg", task_type=8),
        "another comparison": _write("PlanarCfg", planar_function=1),
        "ReLU without its settings": _write("PlanarCfg", planar_relu=1),
        "another piecewise function": _write("PiecewiseA", piecewise_a=1),
        "result_mode 1": _write("ResultCfg", result_mode=1),
        "type against format": _write("DmaResultFormat", result_interleave=1),
    },
}
"""For a task that has an FP16 result in DRAM, and no planar ReLU."""
