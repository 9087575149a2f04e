"""A job: one pass through the datapath, as the planner hands it to each unit.

A task is one job, or two if its source is first copied into L2. The output plane is cut into
*strips* as wide as the lanes, and what is left over is one *narrow* strip. A *tile* is the next
`lanes` pixels of a strip in reading order, so narrow strips and small images fill the lanes too.
A *window* is the part of one input channel that one tile reads.
"""

from collections.abc import Sequence
from typing import Any

from amaranth.hdl import Array, Module, Mux, Value
from amaranth.lib import data, enum, wiring
from amaranth.lib.wiring import Out

from ane_golden.regmap.modes import LOGICAL_CORES, MAX_CHUNK_CHANNELS
from ane_hdl.lib.pipeline import pack, wire

SIZE_BITS = 17
LANE_BITS = 8
"""Counts up to the most lanes."""
SPAN_BITS = 10
"""Counts the rows or columns of a window."""
SOURCES = 3
"""Source 1, source 2, and the gains of a type-4 task."""


class Kind(enum.Enum, shape=2):  # type: ignore[call-arg]
    CORES = 0
    POOL = 1  # copy and maximum
    PLANAR = 2


View = data.StructLayout(
    {
        "base": 32,
        "group_stride": 32,
        "channel_stride": 32,
        "row_stride": 32,
        "in_l2": 1,
        "wide": 1,  # FP16, not 8-bit
        "transposed": 1,
        "broadcast_w": 1,
        "broadcast_h": 1,
        "broadcast_c": 1,
    }
)
"""Where a tensor lies."""

Coordinate = data.StructLayout({"column": SIZE_BITS, "row": 15, "channel": SIZE_BITS, "group": 13})

Encoding = data.StructLayout({"wide": 1, "signed": 1, "zero_point": 8, "relu": 1})
"""How a tensor's elements stand for numbers."""

Loops = data.StructLayout(
    {
        "kind": Kind,
        "groups": 13,
        "channels": SIZE_BITS,
        "inputs": SIZE_BITS,  # windows for each tile
        "unicast": 1,
        "ocg_size": 3,
        "active_ne": 3,
        "blocked": 1,  # take several channels a tile, for the transposer
    }
)

Axis = data.StructLayout(
    {"input": SIZE_BITS, "output": SIZE_BITS, "kernel": 5, "stride": 2, "pad": 5}
)


def strided(value: Any, axis: data.View) -> Value:
    """`value` times the axis's stride, which is too small to spend a multiplier on."""
    return Mux(axis.stride[0], value, 0) + Mux(axis.stride[1], Value.cast(value).shift_left(1), 0)


Strip = data.StructLayout(
    {
        "width": LANE_BITS,
        "reach": SPAN_BITS,  # width times stride
        "columns": SPAN_BITS,  # of input that it reads
        "pitch": SPAN_BITS,  # elements from one row of a window to the next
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


def block_of(m: Module, blocks: Sequence[data.View], bar: Value, core: Value) -> data.View:
    """A logical core's block, at its absolute address."""
    block = wire(m, "chosen_block", Array(map(Value.cast, blocks))[core], CoefficientBlock)
    return pack(CoefficientBlock, address=bar + block.address, size=block.size)


PlanarSettings = data.StructLayout(
    {
        "op": 3,
        "negate_a": 1,
        "second_operand": 2,
        "gain": 1,
        "scale": 16,
        "bias": 16,
        "absolute": 1,
        "relu": 1,
        "reducing": 1,
    }
)

ReduceSettings = data.StructLayout({"maximum": 1, "function": 2, "epsilon": 16, "scale": 32})

FinishSettings = data.StructLayout(
    {"raw": 1, "scale": 16, "right_shift": 5, "nonlinear": 2, "result": Encoding}
)

Job = wiring.Signature(
    {
        "loops": Out(Loops),
        "x": Out(Axis),
        "y": Out(Axis),
        "strips": Out(Strip).array(2),  # full, narrow
        "pad_lowest": Out(1),
        "sources": Out(View).array(SOURCES),
        "encodings": Out(Encoding).array(2),
        "result": Out(View),
        "kernel": Out(KernelSettings),
        "kernel_bar": Out(32),
        "blocks": Out(CoefficientBlock).array(LOGICAL_CORES),  # addresses from `kernel_bar`
        "planar": Out(PlanarSettings),
        "reduce": Out(ReduceSettings),
        "finish": Out(FinishSettings),
    }
)


def job_ports(*names: str) -> dict[str, wiring.Member]:
    """Input ports for the parts of a job that a unit needs."""
    return {name: Job.members[name].flip() for name in names}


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


Tile = data.StructLayout(
    {
        "group": 13,
        "channel": SIZE_BITS,  # the first of its output channels
        "channels": range(LOGICAL_CORES * MAX_CHUNK_CHANNELS + 1),
        "logical_core": range(LOGICAL_CORES),  # the one that physical core 0 stands for
        "share": Share,
        "last_channel": range(MAX_CHUNK_CHANNELS),  # within the largest chunk
        "strip": SIZE_BITS,  # the strip's first column
        "narrow": 1,
        "x": LANE_BITS,  # the first pixel, within the strip
        "y": 15,
        "pixels": LANE_BITS,
        "first": 1,  # of its plane
        "last": 1,
        "ends_block": 1,  # the next tile is not the next channel of these pixels
        "ends_job": 1,
    }
)

Work = data.StructLayout(
    {
        "tile": Tile,
        "source": range(SOURCES),
        "first_input": 1,
        "last_input": 1,
        "new_group": 1,
        "new_cores": 1,  # the physical cores move on to other logical cores
    }
)
"""One window's part in a tile."""

Visit = data.StructLayout(
    {
        "work": Work,
        "channel": SIZE_BITS,  # of the input
        "more_rows": LANE_BITS,  # output rows that the tile touches, less one
        "follows": 1,  # the previous window was the tile before, in the same channel and strip
    }
)
"""A window to be loaded."""

Bounds = data.StructLayout({"left": 5, "right": SPAN_BITS, "top": 5, "bottom": SPAN_BITS})
"""The part of a window that lies inside the input; the rest is padding."""

Activity = data.StructLayout(
    {"macs": 18, "saturated": 6, "source_stall": 1, "kernel_stall": 1, "drain_stall": 1}
)
"""What happened in one cycle, for the counters."""
