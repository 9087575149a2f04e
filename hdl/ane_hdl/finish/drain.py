"""Walks each finished tile, a segment a cycle."""

from amaranth.hdl import Module, Mux, Signal, Value
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ane_golden.regmap.modes import LOGICAL_CORES
from ane_hdl.config import Config
from ane_hdl.core.mac_array import RESULT_SLOTS, read_layout
from ane_hdl.feed.sequencer import slots_of
from ane_hdl.finish.segment import place_layout
from ane_hdl.job import LANE_BITS, Coordinate, Tile, channels_of, job_ports, spread_of
from ane_hdl.lib.block import Block
from ane_hdl.lib.pipeline import pack, wire
from ane_hdl.lib.streams import fires


def pick_layout(config: Config) -> data.StructLayout:
    """One segment to read from a core or from the pool, and to finish."""
    return data.StructLayout(
        {
            "core": range(LOGICAL_CORES),
            "read": read_layout(config),
            "table": range(LOGICAL_CORES),
            "ends_plane": 1,
            "place": place_layout(config),
        }
    )


def _low_bits(count: Value) -> Value:
    return ((1 << count) - 1)[:5]


class Drain(Block):
    """Takes a tile's channels in order, and cuts each at row ends and at the ends of runs.

    freed: result slots that may be used again; the reads of them leave with `o`
    """

    module_name = "drain"

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                **job_ports("loops", "runs", "strips", "kernel", "placement"),
                "i": In(stream.Signature(Tile)),
                "o": Out(stream.Signature(pick_layout(config))),
                "freed": Out(range(RESULT_SLOTS + 1)),
            }
        )

    def build(self, m: Module) -> None:
        config, tile, integer = self.config, self.i.payload, self.kernel.integer
        bits, loops, spread = exact_log2(config.drain), self.loops, spread_of(self.loops)
        free = self.o.ready | ~self.o.valid
        moves = wire(m, "moves", self.i.valid & free)

        lane = Signal(LANE_BITS)
        rows_down = Signal(LANE_BITS)
        next_x = Signal(LANE_BITS)
        core = Signal(range(LOGICAL_CORES))
        in_core = Signal(5)
        in_tile = Signal.like(tile.channels)
        tile_slot = Signal(range(2 * RESULT_SLOTS))

        continuing = Signal()  # within a channel
        x = wire(m, "x", Mux(continuing, next_x, tile.x))
        width = Mux(tile.narrow, self.strips[1].width, config.lanes)
        in_row = wire(m, "in_row", width - x, len(x))
        in_word = wire(m, "in_word", (~x & _low_bits(self.runs.pixels))[:bits] + 1, bits + 1)
        lanes_left = wire(m, "lanes_left", tile.pixels - lane, LANE_BITS)
        ends_row = wire(m, "ends_row", in_row <= in_word)
        length = wire(m, "length", Mux(ends_row, in_row, in_word), bits + 1)
        ends_channel = wire(m, "ends_channel", (lanes_left <= in_word) & (lanes_left <= in_row))
        ends_tile = wire(m, "ends_tile", ends_channel & (in_tile + 1 == tile.channels))
        m.d.comb += self.i.ready.eq(free & ends_tile)

        with m.If(moves):
            m.d.sync += [lane.eq(lane + length), next_x.eq(x + in_word)]
            m.d.sync += continuing.eq(~ends_channel)
            with m.If(ends_row):
                m.d.sync += [next_x.eq(0), rows_down.eq(rows_down + 1)]
            with m.If(ends_channel):
                m.d.sync += [lane.eq(0), rows_down.eq(0), in_tile.eq(in_tile + 1)]
                m.d.sync += in_core.eq(in_core + 1)
                with m.If(in_core + 1 == channels_of(tile.share, core) << spread):
                    m.d.sync += [in_core.eq(0), core.eq(core + 1)]
            with m.If(ends_tile):
                m.d.sync += [in_tile.eq(0), core.eq(0)]
                m.d.sync += tile_slot.eq(tile_slot + slots_of(tile, integer))

        channel = wire(m, "channel", tile.channel + (in_tile >> spread))
        odd_row = loops.double_y & Mux(loops.double_x, in_tile[1], in_tile[0])
        ends_run = (~channel & _low_bits(self.runs.channels)) == 0
        at = pack(
            Coordinate,
            group=tile.group,
            channel=channel,
            row=(tile.y + rows_down) << loops.double_y | odd_row,
            column=(tile.strip | x) << loops.double_x | loops.double_x & in_tile[0],
        )
        place = pack(
            place_layout(config),
            at=at,
            lane=lane,
            length=Mux(ends_channel, lanes_left, length),
            ends_block=ends_channel & ends_run | ends_tile & tile.ends_block,
            ends_job=ends_tile & tile.ends_job,
        )
        read = pack(
            read_layout(config),
            slot=tile_slot + (in_core >> integer),
            second=integer & in_core[0],
            first_lane=lane,
        )
        # Without the cores, the channel map still says whose table a channel uses.
        mapped_core = channel & (1 << self.loops.active_ne) - 1
        logical_core = Mux(self.kernel.on_cores, tile.logical_core + core, mapped_core)
        pick = pack(
            pick_layout(config),
            core=core,
            read=read,
            table=Mux(self.placement.shared_table, 0, logical_core),
            ends_plane=ends_channel & tile.last,
            place=place,
        )
        slots = Signal.like(self.freed)
        with m.If(free):
            m.d.sync += self.o.valid.eq(moves)
        with m.If(moves):
            m.d.sync += [
                self.o.payload.eq(pick),
                slots.eq(Mux(ends_tile, slots_of(tile, integer), 0)),
            ]
        m.d.sync += self.freed.eq(Mux(fires(self.o), slots, 0))
