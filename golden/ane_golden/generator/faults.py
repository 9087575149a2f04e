"""Programs with one planted defect: a good task, the faulting one, and one that must not run."""

import struct
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from ane_golden.assembler import link
from ane_golden.builder import Builder
from ane_golden.checks import ADDRESS_SPACE
from ane_golden.errors import InputError
from ane_golden.generator.case import Case
from ane_golden.generator.data import Mood, random_fp16
from ane_golden.program import Program
from ane_golden.regmap.modes import (
    BAR_COUNT,
    SPARSE_LENGTH_BYTES,
    TABLE_BYTES,
    Fault,
    ResultMode,
    SourceMode,
    TableWord,
)
from ane_golden.regmap.task import HEADER_WORDS, PACKET
from ane_golden.task import Task

_BAD_TASK = 1
_UNMAPPED_BAR = BAR_COUNT - 1


@dataclass
class _Subject:
    """A three-task program, open for damage."""

    tasks: list[Task]
    constants: bytearray
    l2_bytes: int
    first_fields: dict[str, int] = field(default_factory=dict)
    packet: int | None = None

    @property
    def task(self) -> Task:
        return self.tasks[_BAD_TASK]

    def set(self, **fields: int | list[int]) -> None:
        self.tasks[_BAD_TASK] = self.task.replace(**fields)

    def set_last_core(self, name: str, change: Callable[[int], int]) -> None:
        values = self.task.per_core(name)
        core = (1 << self.task.active_ne) - 1
        values[core] = change(values[core])
        self.set(**{name: values})

    def patch_block(self, offset: int, data: bytes) -> None:
        start = self.task.per_core("coeff_base")[0] + offset
        self.constants[start : start + len(data)] = data

    def set_packet(self, address: int, count: int) -> None:
        """Append a packet of one value, whatever its header word says."""
        self.packet = PACKET.pack(address=address, count=count - 1)


_Damage = Callable[[_Subject], None]


def _fields(**fields: int) -> _Damage:
    return lambda subject: subject.set(**fields)


def _table_word(word: TableWord, value: int) -> _Damage:
    return lambda subject: subject.patch_block(2 * word, struct.pack("<H", value))


def _sparse_length(length: int) -> _Damage:
    return lambda s: s.patch_block(TABLE_BYTES, length.to_bytes(SPARSE_LENGTH_BYTES, "little"))


def _in_l2(role: str, **mode: int) -> _Damage:
    def damage(subject: _Subject) -> None:
        strides = {f"l2_{role}_channel_stride": 64, f"l2_{role}_row_stride": 16}
        subject.set(**mode, **strides, **{f"l2_{role}_base": subject.l2_bytes - 16})

    return damage


_DAMAGE: dict[Fault, dict[str, _Damage]] = {
    Fault.MALFORMED_PACKET: {
        "packet past the end": lambda s: s.set_packet(0, 64),
        "unaligned packet address": lambda s: s.set_packet(2, 1),
        "short descriptor": lambda s: s.first_fields.update(next_words=HEADER_WORDS - 2),
    },
    Fault.ZERO_DIMENSION: {
        name: _fields(**{name: 0})
        for name in (
            *("out_width", "out_height", "out_channels", "groups", "in_width", "in_height"),
            *("in_channels", "kernel_width", "kernel_height", "stride_x", "stride_y"),
        )
    }
    | {"unicast_channels": _fields(unicast=1, unicast_channels=0)},
    Fault.UNIMPLEMENTED_MODE: {
        f"{name} {value}": _fields(**{name: value})
        for name, value in (
            *(("task_type", 7), ("source1_mode", 3)),
            *(("source1_format", 3), ("result_format", 3), ("source1_bar_enable", 0)),
            *(("result_bar_enable", 0), ("kernel_bar_enable", 0), ("source_interleave", 3)),
            *(("result_interleave", 0), ("upsample_x", 3), ("upsample_y", 0), ("ocg_size", 6)),
            *(("active_ne", 5), ("nonlinear_mode", 3), ("op_mode", 1), ("op_mode", 3)),
            *(("unicast", 1), ("channel_scales", 1), ("kernel_format", 3), ("palette", 1)),
        )
    }
    | {
        "copy with a window": _fields(op_mode=4, kernel_mode=1, ocg_size=0),
        "planar_op 5": _fields(task_type=2, planar_op=5),
        "second_operand without source 2": _fields(task_type=2, second_operand=2),
        "reduction 1": _fields(task_type=5, reduction=1),
        "final_function 3": _fields(task_type=5, final_function=3),
        "table shape": _table_word(TableWord.MODE, 8),
        "table symmetry": _table_word(TableWord.MODE, 0x40),
        "table k": _table_word(TableWord.K, 0x103),
    },
    Fault.MISALIGNED: {
        "source base": _fields(dma_source1_base=32),
        "result stride": _fields(dma_result_row_stride=80),
        "L2 base": _fields(result_mode=ResultMode.L2, l2_result_base=8),
        "block": lambda s: s.set_last_core("coeff_base", lambda base: base - 32),
        "descriptor": lambda s: s.first_fields.update(next_offset=2),
    },
    Fault.L2_RANGE: {
        "result": _in_l2("result", result_mode=ResultMode.L2),
        "source": _in_l2("source1", source1_mode=SourceMode.L2),
        "kept source": _in_l2("source1", source1_mode=SourceMode.DMA_AND_KEEP),
    },
    Fault.COEFFICIENT_OVERRUN: {
        "short block": lambda s: s.set_last_core("coeff_size", lambda size: size - 64),
        "table past the block": lambda s: s.set_last_core("coeff_size", lambda _: 64),
        "disabled core": lambda s: s.set_last_core("coeff_enable", lambda _: 0),
        "dense chunk past the block": _fields(sparse=0, kernel_width=31),
        "sparse length too short": _sparse_length(5),
        "sparse length too long": _sparse_length(0xFF_FFFF),
    },
    Fault.BUS_ERROR: {
        "source outside memory": _fields(source1_bar=_UNMAPPED_BAR),
        "result outside memory": _fields(result_bar=_UNMAPPED_BAR),
        "kernel outside memory": _fields(kernel_bar=_UNMAPPED_BAR),
        "descriptor outside memory": lambda s: s.first_fields.update(next_offset=3 << 30),
        "source past 2^32": _fields(dma_source1_channel_stride=ADDRESS_SPACE // 2),
    },
}

FAULT_VARIANTS: dict[Fault, tuple[str, ...]] = {f: tuple(ways) for f, ways in _DAMAGE.items()}
"""The names of the defects that can be planted, for each cause."""


def faulting_case(fault: Fault, seed: int = 0, *, l2_bytes: int = 16 << 10) -> Case:
    """A program whose second task raises `fault` on an engine with `l2_bytes` of L2.

    The defect is `FAULT_VARIANTS[fault][seed % len(FAULT_VARIANTS[fault])]`.
    """
    if fault not in _DAMAGE or seed < 0:
        raise InputError(f"cannot plant {fault!r} with seed {seed}")
    random = np.random.default_rng(seed)
    shape = (1, 4, 3, 5)
    builder = Builder()
    source = builder.input("in0", shape)
    results = [builder.output(f"out{index}", shape) for index in range(3)]
    weights = random_fp16(random, (4, 4, 3, 3), Mood.PLAIN, gain=0.2)
    builder.copy(source, results[0])
    builder.convolve(
        source, results[1], weights, sparse=True, padding=(1, 1), activation="tanh", active_ne=1
    )
    builder.copy(source, results[2], activation="relu")

    variant = FAULT_VARIANTS[fault][seed % len(FAULT_VARIANTS[fault])]
    program = builder.program({"defect": variant})
    subject = _Subject(program.tasks(), bytearray(program.constants), l2_bytes)
    _DAMAGE[fault][variant](subject)
    inputs = {"in0": random_fp16(random, shape, Mood.PLAIN)}
    return Case(_relinked(program, subject), inputs, fault, _BAD_TASK)


def _relinked(program: Program, subject: _Subject) -> Program:
    linked, first_bytes = link(subject.tasks)
    chain = bytearray(linked)
    first = Task.decode(linked[:first_bytes])
    if subject.packet is not None:
        end = first.next_offset + 4 * (first.next_words + 1)
        chain[end : end + 8] = struct.pack("<II", subject.packet, 0)
        first = first.replace(next_words=first.next_words + 2)
    chain[:first_bytes] = first.replace(**subject.first_fields).encode()
    return replace(program, descriptors=bytes(chain), constants=bytes(subject.constants))
