"""What the sequencer tells the cores. They all take the same command in the same cycle."""

from amaranth.lib import data, enum

from ane_golden.regmap.modes import MAX_CHUNK_CHANNELS
from ane_hdl.core.mac_array import RESULT_SLOTS
from ane_hdl.job import Share


class Op(enum.Enum, shape=4):  # type: ignore[call-arg]
    """In the order in which a tile needs them; `channel` counts within a core's chunk."""

    OPEN = 0  # core `channel` starts on a block
    CHUNK = 1  # start a chunk, or go back to its start for another tile; see `Command`
    BIAS = 2  # an FP16 bias, to meet activations of 1.0; or half of an int32 one
    ACC_BIAS = 3  # AccBias, likewise
    SCALE = 4  # an integer channel's scale
    LENGTH = 5  # a sparse body's length: its low two bytes, then its third
    WEIGHT = 6  # one FP16 weight, or two 8-bit ones
    SKIP = 7  # a dense tap's weights, or sparse ones up to the next multiple of their padding


Command = data.StructLayout(
    {
        "op": Op,
        "channel": range(MAX_CHUNK_CHANNELS),  # CHUNK: its `ChunkFormat`
        "upper": 1,  # BIAS, LENGTH: the second halfword
        "first": 1,  # the sum's first term; CHUNK: the chunk's first tile
        "last": 1,  # the sum's last term; CHUNK: the chunk's last tile
        "new_group": 1,  # CHUNK: padding comes before it
        "result_slot": range(2 * RESULT_SLOTS),  # SCALE, and a last term: where the sum will be
        "share": Share,  # CHUNK
    }
)
