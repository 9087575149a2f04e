"""Decodes a core's coefficient stream: biases, scales, and dense or sparse weights."""

from amaranth.hdl import Array, Cat, Const, Module, Mux, Signal, Value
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
from ane_hdl.config import Config
from ane_hdl.core.commands import Command, Op
from ane_hdl.core.kmem import KMem
from ane_hdl.job import CoefficientBlock, KernelSettings, channels_of
from ane_hdl.lib.block import Block
from ane_hdl.lib.pipeline import wire


def _count_ones(bits: Value) -> Value:
    """As a look-up table: adders would be slower."""
    return Array(number.bit_count() for number in range(1 << len(bits)))[bits]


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
        length = Signal(24)
        measuring = Signal()  # `length` has just arrived
        in_body = Signal()
        body_end = Signal(33)
        mask = Signal(8)
        mask_bits = Signal(range(9))
        stored_channels = Signal.like(self.channels)  # padded, if sparse

        wants_mask = Signal()
        m.d.comb += self.ready.eq(kmem.ready & ~at_preamble & ~measuring & ~wants_mask)

        # The slots that a WEIGHT or a SKIP passes over, and the bytes that they fill.
        is_skip, integer = command.op == Op.SKIP, settings.integer
        has_slot = wire(m, "has_slot", command.channel < stored_channels)
        has_channel = wire(m, "has_channel", command.channel < self.channels)
        span = wire(m, "span", Mux(is_skip, Const(15, 4) >> command.channel[:2], Cat(1, integer)))
        present = wire(m, "present", Mux(settings.mask_only, 0, mask[:4] & span))
        dense = Mux(is_skip, self.channels, 1 + (integer & ((command.channel | 1) < self.channels)))
        values = Mux(settings.sparse, _count_ones(present), dense)
        weight_bytes = Mux(settings.stored & has_slot, values << ~integer, 0)

        with m.Switch(command.op):
            with m.Case(Op.BIAS, Op.SCALE):
                m.d.comb += kmem.step.eq(Mux(has_channel, 2, 0))
            with m.Case(Op.LENGTH):
                m.d.comb += kmem.step.eq(Mux(has_channel, Mux(command.upper, 1, 2), 0))
            with m.Case(Op.WEIGHT, Op.SKIP):
                m.d.comb += kmem.step.eq(weight_bytes)
        with m.If(wants_mask):
            m.d.comb += kmem.step.eq(1)

        chunk_start = wire(m, "chunk_start", Mux(in_body, body_end, position), 32)
        group_start = (chunk_start + DMA_ALIGNMENT - 1) & -DMA_ALIGNMENT
        preamble = Mux(settings.palette, PALETTE_BYTES, 0) + Mux(settings.table, TABLE_BYTES, 0)
        aligned = command.new_group & (self.index < command.share.cores)
        m.d.comb += [
            kmem.address.eq(self.block.address),
            kmem.size.eq(self.block.size),
            kmem.advance.eq(self.take | kmem.ready & wants_mask),
            kmem.target.eq(Mux(at_preamble, preamble, Mux(aligned, group_start, chunk_start))),
        ]

        with m.If(kmem.ready & at_preamble):
            m.d.comb += kmem.jump.eq(1)
            m.d.sync += [palette.eq(kmem.data), at_preamble.eq(0)]
        with m.If(kmem.ready & wants_mask):
            m.d.sync += [mask.eq(kmem.data), mask_bits.eq(8), wants_mask.eq(0)]
        with m.If(measuring):
            m.d.sync += [body_end.eq(position + length), in_body.eq(1), measuring.eq(0)]
            m.d.sync += wants_mask.eq(1)
        # A mask is read before it is needed, so one past the body is an overrun only if used.
        used_slots = Signal()
        m.d.sync += used_slots.eq(0)

        with m.If(self.take), m.Switch(command.op):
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
                ]
                m.d.comb += [kmem.jump.eq(command.first), kmem.rewind.eq(~command.first)]
            with m.Case(Op.LENGTH), m.If(has_channel):
                m.d.sync += length.eq(Mux(command.upper, Cat(length[:16], kmem.data), kmem.data))
                m.d.sync += measuring.eq(command.upper)
            with m.Case(Op.WEIGHT, Op.SKIP), m.If(in_body & has_slot):
                slots = _count_ones(span)
                m.d.sync += [mask.eq(mask >> slots), mask_bits.eq(mask_bits - slots)]
                m.d.sync += [used_slots.eq(1), wants_mask.eq(mask_bits == slots)]

        past_body = used_slots & (position > body_end)
        with m.If(Mux(in_body, past_body | (body_end > size), position > size)):
            m.d.sync += self.overrun.eq(1)

        stored = Mux(settings.mask_only, palette, kmem.data)
        second_byte = Mux(mask[0], stored[8:], stored[:8])
        pair = Cat(Mux(mask[0], stored[:8], 0), Mux(mask[1], second_byte, 0))
        expanded = Mux(settings.integer, pair, Mux(mask[0], stored, 0))
        m.d.comb += self.value.eq(Mux(in_body, expanded, kmem.data))
