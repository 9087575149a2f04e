"""The words of a task descriptor: its header, its packets and the registers that they write.

Field names are unique across the header, the registers and `EXTENDED`. Bits that no field names
are ignored.
"""

from ane_golden.regmap.modes import LOGICAL_CORES
from ane_golden.regmap.schema import Field, Register, register

HEADER_WORDS = 10

HEADER: tuple[Register, ...] = (
    register(
        "Identity",
        0,
        Field("task_id", 0, 16, "The task's number"),
        Field("network_id", 16, 8, "The network's number"),
        Field("end_of_network", 25, 1, "Set in the last task; the task count ends a program"),
    ),
    register("NextSize", 4, Field("next_words", 16, 9, "The next descriptor's words, minus one")),
    register("HeaderCfg", 24, Field("long_header", 24, 1, "An eleventh word follows; ignored")),
    register("NextPointer", 28, Field("next_offset", 0, 32, "The next descriptor, from BAR 0")),
    register(
        "TileBars",
        32,
        Field("source1_bar", 0, 5, "BAR of source 1"),
        Field("source1_bar_enable", 5, 1, "Must be set if source 1 comes by DMA"),
        Field("source2_bar", 6, 5, "BAR of source 2"),
        Field("source2_bar_enable", 11, 1, "Must be set if source 2 comes by DMA"),
        Field("result_bar", 12, 5, "BAR of the result"),
        Field("result_bar_enable", 17, 1, "Must be set if the result leaves by DMA"),
    ),
    register(
        "KernelBar",
        36,
        Field("kernel_bar", 0, 5, "BAR of the coefficient blocks"),
        Field("kernel_bar_enable", 5, 1, "Must be set if the task reads coefficients"),
    ),
)
"""Addresses here are byte offsets into the descriptor."""

PACKET = register(
    "Packet",
    0,
    Field("address", 0, 26, "The first register written"),
    Field("count", 26, 6, "The number of values that follow, minus one"),
)


def _tensor(title: str, prefix: str, *addresses: int) -> tuple[Register, ...]:
    """The base and the group, channel and row strides of one tensor, in bytes."""
    parts = ("base", "group_stride", "channel_stride", "row_stride")
    return tuple(
        register(
            title + part.title().replace("_", ""),
            address,
            Field(f"{prefix}_{part}", 0, 32, f"{part.replace('_', ' ').capitalize()}, in bytes"),
        )
        for part, address in zip(parts, addresses, strict=True)
    )


REGISTERS: tuple[Register, ...] = (
    register(
        "InDim",
        0x00,
        Field("in_width", 0, 15, "Input columns"),
        Field("in_height", 16, 15, "Input rows"),
    ),
    register(
        "ChCfg",
        0x08,
        Field("source1_format", 0, 2, "0 uint8, 1 int8, 2 FP16"),
        Field("source2_format", 2, 2, "As source 1"),
        Field("result_format", 4, 2, "As source 1"),
    ),
    register("Cin", 0x0C, Field("in_channels", 0, 17, "Input channels in each group")),
    register("Cout", 0x10, Field("out_channels", 0, 17, "Output channels in each group")),
    register(
        "OutDim",
        0x14,
        Field("out_width", 0, 15, "Output columns, before any reduction or spreading"),
        Field("out_height", 16, 15, "Output rows, before any reduction or spreading"),
    ),
    register(
        "ConvCfg",
        0x1C,
        Field("kernel_width", 0, 5, "Kernel columns"),
        Field("kernel_height", 5, 5, "Kernel rows"),
        Field("ocg_size", 10, 3, "log2 of the most channels in a chunk, at most 5"),
        Field("stride_x", 13, 2, "Column stride"),
        Field("stride_y", 15, 2, "Row stride"),
        Field("pad_x", 17, 5, "Padding on the left"),
        Field("pad_y", 22, 5, "Padding on top"),
        Field("upsample_x", 28, 2, "Ox: result columns for each computed one, 1 or 2"),
        Field("upsample_y", 30, 2, "Oy: result rows for each computed one, 1 or 2"),
    ),
    register(
        "GroupConvCfg",
        0x24,
        Field("groups", 0, 13, "Groups, which also serve as the batch"),
        Field("unicast", 14, 1, "Each output channel reads its own inputs"),
        Field("unicast_channels", 16, 16, "Inputs for each output channel, if unicast"),
    ),
    register(
        "LayoutCfg",
        0x30,
        Field("source1_broadcast_w", 0, 1, "Source 1 has one column"),
        Field("source1_broadcast_h", 1, 1, "Source 1 has one row"),
        Field("source1_broadcast_c", 3, 1, "Source 1 has one channel"),
        Field("source2_broadcast_w", 4, 1, "Source 2 has one column"),
        Field("source2_broadcast_h", 5, 1, "Source 2 has one row"),
        Field("source2_broadcast_c", 7, 1, "Source 2 has one channel"),
        Field("source1_transposed", 8, 1, "Source 1 has C and W swapped in memory"),
        Field("source2_transposed", 9, 1, "Source 2 has C and W swapped in memory"),
        Field("planar_transposed", 10, 1, "A planar result has C and W swapped in memory"),
    ),
    register(
        "Cfg",
        0x34,
        Field("small_source", 2, 1, "Sparse chunks are padded to 4 kernels, not 2"),
        Field("task_type", 4, 3, "0 cores; 1 pooling; 2 to 6 planar engine"),
        Field("active_ne", 19, 3, "log2 of the logical cores, at most 4"),
        Field("cores_transposed", 28, 1, "A type-0 result has C and W swapped in memory"),
    ),
    register(
        "L2Cfg",
        0x4800,
        Field("source1_relu", 0, 1, "ReLU on source 1 as it is read"),
        Field("padding_mode", 2, 2, "0 zeros, 1 never wins a maximum, 2 repeats the edge"),
        Field("source2_relu", 4, 1, "ReLU on source 2 as it is read"),
    ),
    register(
        "SourceCfg",
        0x4804,
        Field("source1_mode", 0, 2, "0 in L2, 1 by DMA and left in L2, 2 streamed, 3 chained"),
        Field("source2_mode", 23, 2, "As source 1"),
    ),
    *_tensor("L2Source1", "l2_source1", 0x4808, 0x4818, 0x480C, 0x4810),
    *_tensor("L2Source2", "l2_source2", 0x481C, 0x482C, 0x4820, 0x4824),
    register(
        "ResultCfg",
        0x4830,
        Field("result_mode", 0, 2, "0 stays in L2; 1, 2 leave by DMA; 3 chained"),
    ),
    *_tensor("L2Result", "l2_result", 0x4834, 0x4844, 0x4838, 0x483C),
    register(
        "PlanarCfg",
        0x8800,
        Field("reduction", 0, 2, "0 sum, 2 maximum"),
        Field("planar_op", 2, 3, "0 a + b, 1 a * b, 2 maximum, 3 minimum, 4 (a + b)^2"),
        Field("planar_relu", 5, 1, "ReLU, last"),
        Field("planar_abs", 6, 1, "Absolute value, before the ReLU"),
        Field("final_function", 12, 2, "After a reduction: 0 nothing, 1 1/r, 2 1/sqrt(r)"),
        Field("negate_source1", 16, 1, "a is minus source 1"),
        Field("second_operand", 18, 2, "b is: 0 zero, 2 source 2, 3 minus source 2"),
    ),
    register(
        "BiasScale",
        0x8804,
        Field("planar_bias", 0, 16, "FP16, added after the scale"),
        Field("planar_scale", 16, 16, "FP16"),
    ),
    register(
        "Epsilon",
        0x8808,
        Field("epsilon", 0, 16, "FP16, added after the final scale"),
        Field("pre_scale", 16, 16, "FP16, multiplies source 1 of a planar task"),
    ),
    register("FinalScale", 0x880C, Field("final_scale", 0, 32, "FP32, multiplies a reduction")),
    register(
        "KernelCfg",
        0xC800,
        Field("kernel_format", 0, 2, "As ChCfg; ignored if no weights are stored"),
        Field("palette", 2, 1, "Each block starts with a 64-byte palette"),
        Field("index_width", 4, 4, "Bits in a palette index; must be 4"),
        Field("sparse", 8, 1, "Chunks hold masks and non-zero weights"),
        Field("mask_only", 15, 1, "A set mask bit means palette entry 0"),
    ),
    register(
        "MACCfg",
        0xC804,
        Field("op_mode", 0, 3, "0 convolution, 2 product, 3 maximum, 4 copy"),
        Field("kernel_mode", 3, 1, "Every weight is 1 and none is stored"),
        Field("bias_mode", 4, 1, "Each chunk starts with its channels' biases"),
        Field("channel_scales", 14, 1, "Integer chunks hold a scale a channel", chosen=True),
        Field("nonlinear_mode", 16, 2, "0 none, 1 ReLU, 2 table"),
    ),
    register(
        "ZeroPoints",
        0xC808,
        Field("source1_zero_point", 0, 8, "Subtracted from an 8-bit source 1", chosen=True),
        Field("source2_zero_point", 8, 8, "Subtracted from an 8-bit source 2", chosen=True),
        Field("result_zero_point", 16, 8, "Added to an 8-bit result", chosen=True),
        Field("flat_l2", 24, 1, "L2 addresses do not wrap at 2 MiB", chosen=True),
        Field("nominal_taps", 25, 1, "Stored taps outside the kernel read as zero", chosen=True),
    ),
    register("AccBias", 0xC80C, Field("acc_bias", 0, 16, "FP16, added to every sum")),
    register(
        "PostScale",
        0xC810,
        Field("post_scale", 0, 16, "FP16, multiplies every sum"),
        Field("post_right_shift", 16, 5, "Divides every sum by this power of two"),
    ),
    *_tensor("DmaSource1", "dma_source1", 0x13808, 0x13818, 0x13810, 0x1380C),
    *_tensor("DmaSource2", "dma_source2", 0x1381C, 0x1382C, 0x13824, 0x13820),
    register(
        "DmaSourceFormat",
        0x13838,
        Field("source_interleave", 24, 4, "Channels interleaved in both sources: 1, 2, 4 or 8"),
    ),
    *_tensor("DmaResult", "dma_result", 0x17804, 0x17814, 0x1780C, 0x17808),
    register("DmaResultFormat", 0x17818, Field("result_interleave", 24, 4, "As the sources'")),
    register(
        "CoeffDMAConfig",
        0x1F808,
        Field("coeff_enable", 0, 1, "The logical core has a block"),
        count=LOGICAL_CORES,
    ),
    register(
        "CoeffBaseAddr",
        0x1F848,
        Field("coeff_base", 0, 32, "The block's offset from the kernel BAR"),
        count=LOGICAL_CORES,
    ),
    register(
        "CoeffBfrSize",
        0x1F888,
        Field("coeff_size", 0, 32, "The block's size in bytes"),
        count=LOGICAL_CORES,
    ),
)

EXTENDED: tuple[Register, ...] = (
    register(
        "ExtendedCfg",
        0,
        Field("source2_interleave", 0, 4, "Source 2's own interleave; 0 means source_interleave"),
        Field("source1_fp32", 4, 1, "Source 1 is FP32 in DRAM, and rounded as it is read"),
        Field("source2_fp32", 5, 1, "As source 1"),
        Field("result_fp32", 6, 1, "The result is widened to FP32 in DRAM"),
        Field("wide_masks", 7, 1, "A sparse mask has 16 bits, not 8"),
        Field("strided_kernel", 8, 1, "Each chunk is a block, and the cores share one table"),
        Field("table_bar", 9, 5, "BAR of the shared table"),
        Field("table_bar_enable", 14, 1, "Must be set if the task reads the shared table"),
        Field("product", 15, 1, "Set with op_mode 2, and only then"),
        Field("not_zero", 16, 1, "An element-wise result is 1 where it is not zero"),
        Field("fp32_constants", 17, 1, "The planar bias, scale and epsilon are the FP32 ones"),
    ),
    register("KernelBase", 4, Field("kernel_base", 0, 32, "Added to every block's address")),
    register("KernelGroupStride", 8, Field("kernel_group_stride", 0, 32, "In a strided kernel")),
    register("KernelChunkStride", 12, Field("kernel_chunk_stride", 0, 32, "In a strided kernel")),
    register("TableBase", 16, Field("table_base", 0, 32, "The shared table, from its BAR")),
    register("PixelOffset", 20, Field("pixel_offset", 0, 16, "A DMA result's first column")),
    register("Bias32", 24, Field("planar_bias32", 0, 32, "FP32, with 11 significant bits")),
    register("Scale32", 28, Field("planar_scale32", 0, 32, "FP32, with 11 significant bits")),
    register("Epsilon32", 32, Field("epsilon32", 0, 32, "FP32, with 11 significant bits")),
)
"""The part of a task that only an M4 descriptor can write. It is 0 in every M1 task.

No packet reaches these words: their addresses only put them in order.
"""
