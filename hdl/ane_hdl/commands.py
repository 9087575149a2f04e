"""What the sequencer tells the cores. They all take the same command in the same cycle."""

from amaranth.hdl import Value
from amaranth.lib import data, enum

from ane_golden.regmap.modes import LOGICAL_CORES, MAX_CHUNK_CHANNELS
from ane_hdl.mac_array import RESULT_SLOTS


class Op(enum.Enum, shape=4):  # type: ignore[call-arg]
    """In the order in which a tile needs them; `channel` counts within a core's chunk."""

    OPEN = 0  # core `channel` starts on a block
    CHUNK = 1  # start a chunk, or go back to its start for another tile
    BIAS = 2  # an FP16 bias, to meet activations of 1.0; or half of an int32 one
    ACC_BIAS = 3  # AccBias, likewise
    SCALE = 4  # an integer channel's scale
    LENGTH = 5  # a sparse body's length: its low two bytes, then its third
    WEIGHT = 6  # one FP16 weight, or two 8-bit ones
    SKIP = 7  # a dense tap's weights, or sparse ones up to the next multiple of 4


Share = data.StructLayout(
    {
        "cores": range(LOGICAL_CORES + 1),  # the cores that take part
        "each": range(MAX_CHUNK_CHANNELS + 1),  # the channels that each has
        "extra": range(LOGICAL_CORES),  # so many cores have one more
    }
)
"""How one round's output channels fall to the physical cores."""


def channels_of(share: data.View, core: Value | int) -> Value:
    return (share.each + (core < share.extra)) & (core < share.cores).replicate(6)


Command = data.StructLayout(
    {
        "op": Op,
        "channel": range(MAX_CHUNK_CHANNELS),
        "upper": 1,  # BIAS, LENGTH: the second halfword
        "first": 1,  # the sum's first term; CHUNK: the chunk's first tile
        "last": 1,  # the sum's last term; CHUNK: the chunk's last tile
        "new_group": 1,  # CHUNK: padding comes before it
        "result_slot": range(2 * RESULT_SLOTS),  # SCALE, and a last term: where the sum will be
        "share": Share,  # CHUNK
    }
)

CoefficientBlock = data.StructLayout({"address": 32, "size": 32})

KernelSettings = data.StructLayout(
    {
        "on_cores": 1,  # the job uses the cores at all
        "streamed": 1,  # chunks hold anything at all
        "stored": 1,  # they hold weights; otherwise each is 1
        "integer": 1,
        "signed": 1,  # 8-bit weights are int8
        "sparse": 1,
        "mask_only": 1,
        "bias": 1,
        "scales": 1,
        "palette": 1,
        "table": 1,
        "acc_bias": 16,
    }
)
