"""Decodes a core's coefficient stream: biases, scales, and dense or sparse weights."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import stream
from amaranth.lib.wiring import In, Out, connect, flipped

from ane_golden.regmap.modes import (
    DMA_ALIGNMENT,
    LOGICAL_CORES,
    MAX_CHUNK_CHANNELS,
    PALETTE_BYTES,
    SPARSE_CHANNEL_MULTIPLE,
    TABLE_BYTES,
)
from ane_hdl.block import Block
from ane_hdl.commands import CoefficientBlock, Command, KernelSettings, Op, channels_of
from ane_hdl.config import Config
from ane_hdl.kmem import KMem
from ane_hdl.pipeline import smaller, wire


class CoefficientReader(Block):
    """Walks one block in KMem, a command at a time.

    Latency: none; `value` belongs to the command being taken. A sparse mask byte costs a cycle.

    index: this core's number
    ready: a command can be taken, whichever it is
    take: `command` is taken; for OPEN, with `block`
    value: the halfword that it reads; two weights if they are 8-bit
    channels: in this core's chunk
    overrun: the stream has run past its block, or past its sparse body
    """

    module_name = "coefficient_reader"

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "index": In(range(LOGICAL_CORES)),
                "settings": In(KernelSettings),
                "ready": Out(1),
                "take": In(1),
                "command": In(Command),
                "block": In(CoefficientBlock),
                "value": Out(16),
                "channels": Out(range(MAX_CHUNK_CHANNELS + 1)),
                "overrun": Out(1),
                "fetch": Out(stream.Signature(32)),
                "fill": In(stream.Signature(8 * config.bus_bytes, always_ready=True)),
            }
        )

    def build(self, m: Module) -> None:
        m.submodules.kmem = kmem = KMem(self.config)
        connect(m, kmem.fetch, flipped(self.fetch))
        connect(m, flipped(self.fill), kmem.fill)
        settings, command, position = self.settings, self.command, kmem.position

        size = Signal(32)
        at_preamble = Signal()  # the palette and the table come first
        palette = Signal(16)
        length_low = Signal(16)
        in_body = Signal()
        body_end = Signal(33)
        body_left = Signal(range(-64, 1 << 24))
        mask = Signal(8)
        mask_bits = Signal(range(9))
        stored_channels = Signal.like(self.channels)  # padded, if sparse

        wants_mask = wire(m, "wants_mask", in_body & (mask_bits == 0) & (body_left > 0))
        m.d.comb += self.ready.eq(kmem.ready & ~at_preamble & ~wants_mask)

        # The slots that a WEIGHT or a SKIP passes over, and the bytes that they fill.
        skip = Mux(settings.sparse, SPARSE_CHANNEL_MULTIPLE - command.channel[:2], self.channels)
        span = Mux(command.op == Op.SKIP, skip, 1 + settings.integer)
        remaining = Mux(command.channel < stored_channels, stored_channels - command.channel, 0)
        slots = wire(m, "slots", smaller(span, remaining), 6)
        present = wire(m, "present", mask[:4] & ~(Const(15, 4) << slots[:3]), 4)
        values = Mux(settings.sparse, Mux(settings.mask_only, 0, sum(present)), slots)
        weight_bytes = Mux(settings.stored, values << ~settings.integer, 0)

        step = Signal(8)
        chunk_start = wire(m, "chunk_start", Mux(in_body, body_end, position), 32)
        group_start = (chunk_start + DMA_ALIGNMENT - 1) & -DMA_ALIGNMENT
        m.d.comb += [
            kmem.address.eq(self.block.address),
            kmem.size.eq(self.block.size),
            kmem.move.eq(1),
            kmem.target.eq(position + step),
        ]
        m.d.sync += body_left.eq(body_left - step)

        with m.If(kmem.ready & at_preamble):
            m.d.comb += step.eq(settings.palette * PALETTE_BYTES + settings.table * TABLE_BYTES)
            m.d.sync += [palette.eq(kmem.data), at_preamble.eq(0)]
        with m.Elif(kmem.ready & wants_mask):
            m.d.comb += step.eq(1)
            m.d.sync += [mask.eq(kmem.data), mask_bits.eq(8)]
        with m.Elif(self.take), m.Switch(command.op):
            with m.Case(Op.OPEN), m.If(command.channel == self.index):
                m.d.comb += kmem.open.eq(1)
                m.d.sync += [size.eq(self.block.size), at_preamble.eq(1), in_body.eq(0)]
            with m.Case(Op.CHUNK):
                channels = channels_of(command.share, self.index)
                padded = (channels + SPARSE_CHANNEL_MULTIPLE - 1) & -SPARSE_CHANNEL_MULTIPLE
                m.d.sync += [
                    self.channels.eq(channels),
                    stored_channels.eq(Mux(settings.sparse, padded, channels)),
                    kmem.keep.eq(~command.last),
                    in_body.eq(0),
                    mask_bits.eq(0),
                ]
                m.d.comb += [kmem.remember.eq(command.first), kmem.rewind.eq(~command.first)]
                aligned = command.new_group & (channels != 0)
                m.d.comb += kmem.target.eq(Mux(aligned, group_start, chunk_start))
            with m.Case(Op.BIAS, Op.SCALE), m.If(command.channel < self.channels):
                m.d.comb += step.eq(2)
            with m.Case(Op.LENGTH), m.If(self.channels != 0):
                m.d.comb += step.eq(Mux(command.upper, 1, 2))
                length = Cat(length_low, kmem.data[:8])
                m.d.sync += [
                    length_low.eq(kmem.data),
                    in_body.eq(command.upper),
                    body_left.eq(length),
                    body_end.eq(position + 1 + length),
                ]
            with m.Case(Op.WEIGHT, Op.SKIP):
                m.d.comb += step.eq(weight_bytes)
                with m.If(in_body):
                    m.d.sync += [mask.eq(mask >> slots[:3]), mask_bits.eq(mask_bits - slots)]
                    with m.If(slots > mask_bits):
                        m.d.sync += self.overrun.eq(1)

        with m.If((position > size) | in_body & ((body_end > size) | (body_left < 0))):
            m.d.sync += self.overrun.eq(1)

        stored = Mux(settings.mask_only, palette, kmem.data)
        second_byte = Mux(mask[0], stored[8:], stored[:8])
        pair = Cat(Mux(mask[0], stored[:8], 0), Mux(mask[1], second_byte, 0))
        expanded = Mux(settings.integer, pair, Mux(mask[0], stored, 0))
        m.d.comb += self.value.eq(Mux(in_body, expanded, kmem.data))
