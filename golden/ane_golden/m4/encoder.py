"""Tasks, written in the M4's format."""

import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ane_golden.errors import InputError
from ane_golden.fp16 import operand
from ane_golden.m4.decoder import BAR_FIELD_AT, RESET_VALUES
from ane_golden.m4.packets import task_words
from ane_golden.regmap import h16
from ane_golden.regmap.modes import (
    FP16_ONE,
    L2_RING_BYTES,
    LOGICAL_CORES,
    Format,
    OpMode,
    ResultMode,
)
from ane_golden.regmap.schema import Register
from ane_golden.task import Task

Random = np.random.Generator

_ROLES = ("source1", "source2", "result")
_TAG_BAR = 4
_MOST_CONSECUTIVE = 1 << h16.PLAIN_PACKET["count"].width
_MASK_REACH = h16.MASKED_PACKET["mask"].width
_MEMORY_TYPES: dict[int, int] = {
    format: kind for kind, format in h16.FORMAT_IN_DATAPATH.items() if kind != h16.MemoryType.FP32
}


def link_tasks(tasks: Sequence[Task], random: Random | None = None) -> tuple[bytes, int]:
    """A program's stream, and its first task's size. `random` is that of `encode_task`."""
    numbered = (
        task.replace(task_id=index, end_of_network=index == len(tasks) - 1)
        for index, task in enumerate(tasks)
    )
    return join_tasks(encode_task(task, random=random) for task in numbered)


def join_tasks(encoded: Iterable[bytes]) -> tuple[bytes, int]:
    """As `link_tasks`, for tasks that are encoded already."""
    stream = bytearray(_pack(h16.PREAMBLE))
    start = len(stream)
    for data in encoded:
        stream += bytes(-len(stream) % h16.TASK_ALIGNMENT) + data
    return bytes(stream), 4 * task_words(bytes(stream[start : start + 4]))


def encode_task(
    task: Task, *, copies: int = 1, omit_resets: bool = True, random: Random | None = None
) -> bytes:
    """One task, with `copies` physical cores for each logical one.

    `InputError` names what the format cannot say. `random` makes every choice that changes no
    result: packets and their order, copies, wide copies, and whatever is ignored.
    """
    for cause in _unencodable(task):
        raise InputError(f"an M4 descriptor cannot say {cause}")
    spare = max(0, LOGICAL_CORES.bit_length() - 1 - task.active_ne)
    if random:
        copies, omit_resets = 1 << int(random.integers(spare + 1)), bool(random.random() < 0.8)
    if copies not in [1 << shift for shift in range(spare + 1)]:
        raise InputError(f"{1 << task.active_ne} logical cores cannot have {copies} copies each")
    own = _own_fields(task, copies, random)
    values = {
        address: _word(register, own, index, random)
        for register in h16.REGISTERS
        for index, address in enumerate(register.addresses)
    }

    packets = []
    for address, name in BAR_FIELD_AT.items():
        if own[f"{name}_enable"]:
            packets.append(
                _bar_packet(address, own[name], values.pop(address), values.pop(address + 4))
            )
    if random:
        for address in sorted(h16.BAR_PACKET_TARGETS & set(values) - set(BAR_FIELD_AT)):
            if random.random() < 0.1:
                packets.append(_bar_packet(address, _TAG_BAR, values.pop(address)))
    packets += _packets(
        {a: v for a, v in values.items() if not omit_resets or v != RESET_VALUES[a]}, random
    )
    if random:
        packets = [packets[index] for index in random.permutation(len(packets))]

    body = [*[0] * own["tenth_word"], *(word for packet in packets for word in packet)]
    own["words"] = h16.HEADER_WORDS + len(body)
    return _pack([*(_word(r, own, 0, random) for r in h16.HEADER for _ in r.addresses), *body])


def _unencodable(task: Task) -> Iterator[str]:
    """The M1's modes that the M4's registers lack, where the task uses them."""
    lacking = {
        "pre_scale": not task.on_cores and task.pre_scale != FP16_ONE,
        "not_zero": not task.on_cores and task.not_zero and task.planar_abs,
        "post_right_shift": task.on_cores and task.post_right_shift,
        "channel_scales": task.on_cores and task.channel_scales,
        "palette": task.reads_blocks and task.palette,
        "mask_only": task.stores_weights and task.mask_only,
        "wide_masks": task.stores_weights and task.sparse and not task.wide_masks,
        "nominal_taps": drops_taps(task),
        "flat_l2": task.flat_l2 and task.l2_bytes > L2_RING_BYTES,
    }
    for role in (*task.source_roles, "result"):
        narrow = getattr(task, f"{role}_format") != Format.FP16
        lacking[f"{role}_zero_point"] = narrow and getattr(task, f"{role}_zero_point")
    return (f"{name} = {getattr(task, name)}" for name, used in lacking.items() if used)


def drops_taps(task: Task) -> bool:
    """Some of the task's stored weights count as zero."""
    rounded_up = task.stored_kernel_shape != task.kernel_shape
    return task.stores_weights and bool(task.nominal_taps) and rounded_up


def _own_fields(task: Task, copies: int, random: Random | None) -> dict[str, Any]:
    """The inverse of the decoder: a value for each field of the M4's map."""
    own: dict[str, Any] = task.fields()
    if not task.fp32_constants:
        for name in ("planar_bias", "planar_scale", "epsilon"):
            own[f"{name}32"] = int(np.float32(operand(own[name])).view(np.uint32))
    for role in _ROLES:
        kind = _MEMORY_TYPES.get(own[f"{role}_format"], h16.MemoryType.FP16)
        own[f"{role}_type"] = h16.MemoryType.FP32 if own[f"{role}_fp32"] else kind
    own["source2_interleave"] = own[task.interleave_field("source2")]
    if task.result_mode == ResultMode.DMA_BUFFERED:
        own["result_mode"] = ResultMode.DMA
    functions = h16.PlanarFunction
    own["planar_function"] = (
        functions.NOT_ZERO if task.not_zero else functions.ABS * task.planar_abs
    )
    if task.planar_relu:
        own |= h16.RELU_SETTINGS
    own["table_enable"] = task.table_bar_enable
    own["tenth_word"] = int(random.random() < 0.3) if random else 0

    shift = copies.bit_length() - 1
    own["fat_tile"] = int(shift == 4 or bool(shift and random and random.random() < 0.5))
    own["stack"] = shift - own["fat_tile"]
    for name, slot in h16.PER_CORE.items():
        own[slot] = [own[name][core // copies] for core in range(LOGICAL_CORES)]
    if random:
        for core in range(LOGICAL_CORES):  # only the first copy is read
            own["slot_base"][core] ^= 0 if core % copies == 0 else int(random.integers(1 << 32))
        if (task.op_mode, task.unicast_channels, task.ocg_size) == (OpMode.COPY, 1, 0):
            own["ocg_size"] = int(random.integers(6))
            own["unicast_channels"] = 1 << own["ocg_size"]
    return own


def _word(register: Register, own: Mapping[str, Any], index: int, random: Random | None) -> int:
    word = register.reset
    for field in register.fields:
        if (value := own.get(field.name)) is not None:
            word = word & ~field.mask | field.place(value[index] if register.count > 1 else value)
    if random and register.ignored and random.random() < 0.3:
        word ^= int(random.integers(1 << 32)) & register.ignored
    return word


def _bar_packet(address: int, bar: int, *values: int) -> list[int]:
    first = h16.BAR_PACKET.pack(address=address // 4, count=len(values) - 1, bar=bar, relative=1)
    return [first, *values]


def _packets(values: Mapping[int, int], random: Random | None) -> Iterator[list[int]]:
    """Each packet is plain or masked, whichever takes more registers."""
    left = sorted(values)
    while left:
        steps = [(address - left[0]) // 4 for address in left[:_MOST_CONSECUTIVE]]
        consecutive = sum(step == index for index, step in enumerate(steps))
        in_reach = sum(step <= _MASK_REACH for step in steps)
        masked = random.random() < 0.5 if random else in_reach > consecutive
        count = in_reach if masked else consecutive
        if random and random.random() < 0.3:
            count = int(random.integers(count)) + 1
        if masked:
            mask = sum(1 << step - 1 for step in steps[1:count])
            first = h16.MASKED_PACKET.pack(address=left[0] // 4, mask=mask, masked=1)
        else:
            first = h16.PLAIN_PACKET.pack(address=left[0] // 4, count=count - 1)
        yield [first, *(values[address] for address in left[:count])]
        left = left[count:]


def _pack(words: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(words)}I", *words)
