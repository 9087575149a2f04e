"""Turns runs of pixels into runs of channels, for a transposed result."""

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, memory, stream
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ane_hdl.config import Config
from ane_hdl.finish.segment import place_layout, segment_layout
from ane_hdl.job import LANE_BITS, Coordinate, job_ports
from ane_hdl.lib.block import Block
from ane_hdl.lib.lane_select import rotate, run_mask
from ane_hdl.lib.pipeline import pack, record, wire
from ane_hdl.lib.streams import count, fifo, fires, stalling_pipeline


class Transposer(Block):
    """Collects a block, one tile of up to `config.drain` channels, while the last one leaves.

    Pixel `l` of channel `c` lies in bank `(l + c) mod drain`, so a run of either kind touches
    each bank once.
    """

    module_name = "transposer"

    def __init__(self, config: Config) -> None:
        self.config = config
        segments = stream.Signature(segment_layout(config))
        super().__init__({**job_ports("x"), "i": In(segments), "o": Out(segments)})

    def build(self, m: Module) -> None:
        width, lanes = self.config.drain, self.config.lanes
        bits = exact_log2(width)
        layout = data.StructLayout(
            {"at": Coordinate, "channels": range(width + 1), "pixels": LANE_BITS, "ends_job": 1}
        )
        blocks = fifo(m, "blocks", layout, 2)
        place, block = self.i.payload.place, blocks.o.payload

        full = count(m, "full", 2, up=blocks.i.valid, down=fires(blocks.o))
        filling = Signal()
        opened = Signal()
        corner = Signal(Coordinate)
        first = wire(m, "first", Mux(opened, corner, place.at), Coordinate)
        closed = pack(
            layout,
            at=first,
            channels=place.at.channel[:bits] - first.channel[:bits] + 1,
            pixels=place.lane + place.length,
            ends_job=place.ends_job,
        )
        m.d.comb += [
            self.i.ready.eq(full != 2),
            blocks.i.valid.eq(fires(self.i) & place.ends_block),
            blocks.i.payload.eq(closed),
        ]
        with m.If(fires(self.i)):
            m.d.sync += [corner.eq(first), opened.eq(~place.ends_block)]
            m.d.sync += filling.eq(filling ^ place.ends_block)

        emptying = Signal()
        lane = Signal(range(lanes))
        next_row = Signal.like(block.at.row)
        next_column = Signal.like(block.at.column)
        row = wire(m, "row", Mux(lane == 0, block.at.row, next_row))
        column = wire(m, "column", Mux(lane == 0, block.at.column, next_column))
        last = wire(m, "last", lane + 1 == block.pixels)
        row_ends = column[: exact_log2(lanes)].all() | (column + 1 == self.x.output)
        p, advance = stalling_pipeline(m, blocks.o.valid, self.o)
        reading = p.moves
        m.d.comb += blocks.o.ready.eq(advance & last)
        with m.If(reading):
            m.d.sync += [
                lane.eq(Mux(last, 0, lane + 1)),
                emptying.eq(emptying ^ last),
                next_row.eq(row + row_ends),
                next_column.eq(Mux(row_ends, column & -lanes, column + 1)),
            ]

        skewed = wire(m, "skewed", rotate(self.i.payload.elements, -place.at.channel, width))
        first_bank = wire(m, "first_bank", place.lane + place.at.channel, bits)
        written = wire(m, "written", run_mask(first_bank, place.length, width))
        elements = []
        for index in range(width):
            m.submodules[f"bank{index}"] = bank = memory.Memory(shape=16, depth=2 * lanes, init=[])
            write, read = bank.write_port(), bank.read_port()
            pixel = (place.lane + (index - first_bank)[:bits])[: len(lane)]
            m.d.comb += [
                write.addr.eq(Cat(pixel, filling)),
                write.data.eq(skewed.word_select(index, 16)),
                write.en.eq(fires(self.i) & written[index]),
                read.addr.eq(Cat(lane, emptying)),
                read.en.eq(reading),
            ]
            elements.append(read.data)

        at = pack(
            Coordinate, group=block.at.group, channel=block.at.channel, row=row, column=column
        )
        p.stage(
            place=record(
                m,
                "leaving",
                place_layout(self.config),
                at=at,
                lane=lane + block.at.channel,
                length=block.channels,
                ends_job=block.ends_job & last,
            )
        )
        segment = pack(segment_layout(self.config), elements=Cat(elements), place=p.place)
        m.d.comb += [self.o.valid.eq(p.valid), self.o.payload.eq(segment)]
