"""The descriptors of H16, the M4's engine: a second format for the task of `regmap.task`.

A field that has the name of one of the task's fields passes across unchanged. It may be wider
here, and a value that the task cannot hold is refused. So is every register and every bit that
this map does not list, as a field or as ignored. Each task starts from the reset values.
"""

from dataclasses import replace
from enum import IntEnum

from ane_golden.regmap import task
from ane_golden.regmap.modes import FP16_ONE, LOGICAL_CORES, Format
from ane_golden.regmap.schema import Field, Register, register

PREAMBLE = (1, 0, 0, 0)
"""The words in front of a program's first task. The engine never reads them."""
TASK_ALIGNMENT = 16
HEADER_WORDS = 9
"""One more if `tenth_word` is set."""

_ALL = 0xFFFF_FFFF
_FP32_ONE = 0x3F80_0000
_CACHE_HINTS = 0x00FF_00F0
_TASK_FIELDS = {
    f.name: f for r in (*task.HEADER, *task.REGISTERS, *task.EXTENDED) for f in r.fields
}


def _at(name: str, lsb: int, width: int | None = None) -> Field:
    """One of the task's fields, at another place."""
    field = _TASK_FIELDS[name]
    return replace(field, lsb=lsb, width=width or field.width)


def _same(*names: str) -> tuple[Field, ...]:
    """Fields that have the M1's bits."""
    return tuple(_TASK_FIELDS[name] for name in names)


def _word(title: str, address: int, name: str, width: int = 32, *, reset: int = 0) -> Register:
    return register(title, address, _at(name, 0, width), reset=reset)


def _ignored(title: str, address: int, count: int = 1) -> Register:
    return register(title, address, count=count, ignored=_ALL)


HEADER: tuple[Register, ...] = (
    register(
        "Identity",
        0,
        _at("task_id", 0),
        Field("words", 16, 11, "This task's length in words, header included"),
    ),
    _ignored("Scheduling", 4, count=7),
    register(
        "Control",
        32,
        Field("tenth_word", 1, 1, "The header has a tenth word, which is ignored"),
        _at("end_of_network", 3),
        ignored=0x0007_0001,
    ),
)
"""Addresses here are byte offsets into the task."""

_FIRST = Field("address", 0, 15, "The first register written, divided by 4")
_COUNT = Field("count", 15, 6, "Consecutive registers written, minus one")
_MASKED = Field("masked", 31, 1, "1 in a masked packet, else 0")
_RELATIVE = Field("relative", 29, 1, "1 in a BAR packet, 0 in a plain one")
PLAIN_PACKET = register("Plain", 0, _FIRST, _COUNT, _RELATIVE, _MASKED)
BAR_PACKET = register(
    "BAR",
    0,
    _FIRST,
    _COUNT,
    Field("bar", 23, 6, "The BAR that the address is an offset from, at most 31"),
    _RELATIVE,
    _MASKED,
)
MASKED_PACKET = register(
    "Masked",
    0,
    _FIRST,
    Field("mask", 15, 16, "Bit i: the register 1 + i after the first is written too"),
    _MASKED,
)


class MemoryType(IntEnum):
    """The low half of a DMA's format word."""

    UINT8 = 0x0000
    INT8 = 0x1000
    FP16 = 0x2031
    FP32 = 0x3103


FORMAT_IN_DATAPATH: dict[int, Format] = {
    MemoryType.UINT8: Format.UINT8,
    MemoryType.INT8: Format.INT8,
    MemoryType.FP16: Format.FP16,
    MemoryType.FP32: Format.FP16,
}
"""What ChCfg must say of a tensor that has each type in memory."""


class PlanarFunction(IntEnum):
    NONE = 0
    NOT_ZERO = 3
    ABS = 7


RELU_SETTINGS = {"piecewise_a": 0x8000_0000, "piecewise_b": 0}
"""What makes `planar_relu` a ReLU. The unit that these registers set up is not decoded."""

CONSTANTS = {"pre_scale": FP16_ONE, "wide_masks": 1, "fp32_constants": 1}
"""The task's fields that have one value in every M4 task. Others that no register sets are 0."""


def _strides(title: str, prefix: str, *addresses: int) -> tuple[Register, ...]:
    group, channel, row, depth = addresses
    return (
        _word(f"{title}GroupStride", group, f"{prefix}_group_stride"),
        _word(f"{title}ChannelStride", channel, f"{prefix}_channel_stride"),
        _word(f"{title}RowStride", row, f"{prefix}_row_stride"),
        _ignored(f"{title}DepthStride", depth),
    )


def _l2_tensor(title: str, prefix: str, base: int) -> tuple[Register, ...]:
    strides = _strides(title, prefix, base + 16, base + 4, base + 8, base + 12)
    return _word(f"{title}Base", base, f"{prefix}_base"), *strides


def _address(title: str, address: int, name: str) -> tuple[Register, ...]:
    """A low word, and a high one that has no listed bits and so must be zero."""
    return _word(title, address, name), register(f"{title}High", address + 4)


def _dma_tensor(title: str, prefix: str, base: int) -> tuple[Register, ...]:
    strides = _strides(title, prefix, base + 20, base + 12, base + 8, base + 16)
    return *_address(f"{title}Base", base, f"{prefix}_base"), *strides


def _format(title: str, address: int, role: str, interleave: str, ignored: int = 0) -> Register:
    doc = "In memory: 0x2031 FP16, 0x1000 int8, 0 uint8, 0x3103 FP32"
    channels = Field(interleave, 24, 4, "Channels interleaved: 1, 2, 4 or 8")
    return register(title, address, Field(f"{role}_type", 0, 16, doc), channels, ignored=ignored)


def _mode(title: str, address: int, name: str) -> Register:
    return register(title, address, _at(name, 0), ignored=_ALL - 3)


REGISTERS: tuple[Register, ...] = (
    register(
        "ChCfg", 0x00, *_same("source1_format", "source2_format", "result_format"), reset=0x2A
    ),
    _word("Win", 0x04, "in_width", 17, reset=256),
    _word("Hin", 0x08, "in_height", 17, reset=256),
    _word("Cin", 0x0C, "in_channels", 17, reset=16),
    _word("Wout", 0x14, "out_width", 17, reset=256),
    _word("Hout", 0x18, "out_height", 17, reset=256),
    _word("Cout", 0x1C, "out_channels", 17, reset=16),
    _word("NumGroups", 0x24, "groups", 13, reset=1),
    register(
        "ConvCfg",
        0x28,
        _at("kernel_width", 0, 6),
        _at("kernel_height", 6, 6),
        *_same("stride_x", "stride_y", "pad_x", "pad_y", "upsample_x", "upsample_y"),
        reset=0x5000_A041,
    ),
    register(
        "UnicastCfg", 0x30, _at("unicast", 14), _at("product", 15), *_same("unicast_channels")
    ),
    _ignored("TileHeight", 0x34),
    register(
        "Cfg",
        0x3C,
        *_same("small_source"),
        _at("task_type", 4, 4),
        *_same("active_ne", "cores_transposed"),
        ignored=0x2087_7700,
    ),
    register(
        "NECfg",
        0x40,
        _at("ocg_size", 0),
        Field("fat_tile", 3, 1, "Doubles the physical cores that serve a logical one"),
        Field("stack", 4, 2, "log2 of a further factor on them"),
        reset=3,
    ),
    _ignored("Ignored44", 0x44),
    register("LayoutCfg", 0x48, *next(r.fields for r in task.REGISTERS if r.name == "LayoutCfg")),
    _ignored("Ignored4c", 0x4C, count=2),
    register("L2Cfg", 0x4100, *_same("source1_relu", "padding_mode", "source2_relu")),
    _mode("Source1Cfg", 0x4104, "source1_mode"),
    _mode("Source2Cfg", 0x4108, "source2_mode"),
    *_l2_tensor("L2Source1", "l2_source1", 0x4110),
    *_l2_tensor("L2Source2", "l2_source2", 0x4124),
    register(
        "ResultCfg",
        0x4148,
        Field("result_mode", 0, 2, "0 stays in L2, 2 leaves by DMA, 3 chained"),
        ignored=_ALL - 3,
    ),
    *_l2_tensor("L2Result", "l2_result", 0x414C),
    register(
        "PlanarCfg",
        0x4500,
        *_same("reduction", "planar_op", "planar_relu"),
        Field("planar_function", 6, 3, "0 nothing, 3 not-zero, 7 absolute value"),
        *_same("final_function", "negate_source1", "second_operand"),
    ),
    _word("Bias", 0x4504, "planar_bias32"),
    _word("Scale", 0x4508, "planar_scale32", reset=_FP32_ONE),
    _word("Epsilon", 0x450C, "epsilon32"),
    _word("FinalScale", 0x4514, "final_scale", reset=_FP32_ONE),
    register("PiecewiseA", 0x4518, Field("piecewise_a", 0, 32, "0x80000000 for a ReLU")),
    # Apple writes a 0 here and leaves out reset values, so this one is not 0. Its value is chosen.
    register("PiecewiseB", 0x4520, Field("piecewise_b", 0, 32, "0 for a ReLU"), reset=_FP32_ONE),
    register(
        "KernelCfg",
        0x4900,
        *_same("kernel_format", "sparse"),
        _at("strided_kernel", 16),
        reset=0x82,
        ignored=0xF0,
    ),
    register(
        "MACCfg",
        0x4904,
        *_same("op_mode", "kernel_mode", "bias_mode", "nonlinear_mode"),
        ignored=0x0410_3F00,
    ),
    _word("AccBias", 0x490C, "acc_bias", 16),
    _word("PostScale", 0x4910, "post_scale", 16),
    _ignored("DmaSourceCfg", 0x4D00, count=4),
    *_dma_tensor("DmaSource1", "dma_source1", 0x4D10),
    *_dma_tensor("DmaSource2", "dma_source2", 0x4D28),
    _format("DmaSource1Format", 0x4D68, "source1", "source_interleave"),
    _format("DmaSource2Format", 0x4D6C, "source2", "source2_interleave"),
    _ignored("DmaResultCfg", 0x5100, count=2),
    *_dma_tensor("DmaResult", "dma_result", 0x5108),
    _format("DmaResultFormat", 0x5138, "result", "result_interleave", ignored=0x30_0000),
    register("PixelOffset", 0x5150, _at("pixel_offset", 16)),
    _ignored("KernelDmaCfg", 0x5500),
    *_address("KernelBase", 0x5510, "kernel_base"),
    _word("KernelGroupStride", 0x5518, "kernel_group_stride"),
    _word("KernelChunkStride", 0x551C, "kernel_chunk_stride"),
    register(
        "CoeffDMAConfig",
        0x5520,
        Field("slot_enable", 0, 1, "The physical core has a block"),
        count=LOGICAL_CORES,
        ignored=_CACHE_HINTS,
    ),
    register(
        "CoeffBaseAddr",
        0x5560,
        Field("slot_base", 0, 32, "The block's offset from KernelBase"),
        count=LOGICAL_CORES,
    ),
    register(
        "CoeffBfrSize",
        0x55A0,
        Field("slot_size", 0, 32, "The block's size in bytes"),
        count=LOGICAL_CORES,
        reset=64,
    ),
    register(
        "TableDMAConfig",
        0x5610,
        Field("table_enable", 0, 1, "Must be set if the task reads the shared table"),
        ignored=_CACHE_HINTS,
    ),
    _ignored("Ignored5614", 0x5614),
    *_address("TableBase", 0x5618, "table_base"),
    _ignored("Ignored5900", 0x5900, count=12),
)

BAR_OF_ADDRESS = {
    "dma_source1_base": "source1_bar",
    "dma_source2_base": "source2_bar",
    "dma_result_base": "result_bar",
    "kernel_base": "kernel_bar",
    "table_base": "table_bar",
}
"""A BAR packet that writes the address sets that field of the task, and its `_enable`. Any other
packet that writes the address clears both."""

_ADDRESSES = [r.address for r in REGISTERS if r.fields and r.fields[0].name in BAR_OF_ADDRESS]
_ENABLE_WORDS = ("DmaSourceCfg", "DmaResultCfg", "KernelDmaCfg", "CoeffDMAConfig", "TableDMAConfig")
BAR_PACKET_TARGETS = frozenset(
    [address + high for address in _ADDRESSES for high in (0, 4)]
    + [address for r in REGISTERS if r.name in _ENABLE_WORDS for address in r.addresses]
)
"""What a BAR packet may write: the addresses, and the DMA enable words, where it adds nothing."""

PER_CORE = {"coeff_enable": "slot_enable", "coeff_base": "slot_base", "coeff_size": "slot_size"}
"""Logical core `i` takes these from slot `i << (fat_tile + stack)`."""

UNSUPPORTED: tuple[tuple[int, int, str], ...] = (
    (0x10, _ALL, "the input's depth"),
    (0x20, _ALL, "the output's depth"),
    (0x2C, _ALL, "a 3-D kernel"),
    (0x38, _ALL, "tile overlap"),
    (0x4510, _ALL, "PreScale"),
    (0x4900, 1 << 2, "a palette"),
    (0x4900, 1 << 15, "a mask-only kernel"),
    (0x4904, 1 << 14, "a scale for each channel"),
    (0x490C, 0x1F << 16, "a shift of AccBias"),
    (0x4910, 0x1F << 16, "a shift of PostScale"),
    *((address + 4, _ALL, "an address past 4 GiB") for address in _ADDRESSES),
)
"""The address, bits and meaning of what is known but not listed, so that a refusal can name it."""
