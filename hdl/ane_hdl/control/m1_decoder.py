"""Applies an M1 descriptor's packets to the task registers."""

from functools import partial

from amaranth.hdl import Module, Signal
from amaranth.lib.wiring import In

from ane_golden.regmap.task import EXTENDED, HEADER, HEADER_WORDS, PACKET, REGISTERS
from ane_hdl.control.task_registers import DECODER_PORTS, decode_write, field_of
from ane_hdl.lib.block import Block


class M1Decoder(Block):
    """Latency: a register is written two cycles after its word. Registers outlive their task.

    restart: the next word begins a descriptor
    malformed: a packet's address is not a register's, or the header or a packet runs past the end
    """

    module_name = "m1_decoder"

    def __init__(self) -> None:
        super().__init__({"restart": In(1), **DECODER_PORTS})

    def build(self, m: Module) -> None:
        word, write, long_header = self.word, self.write, self.task.long_header
        header_word = Signal(range(HEADER_WORDS + 2))
        values_left = Signal(7)
        target = Signal.like(write.address)
        m.d.sync += [write.header.eq(0), write.register.eq(0), write.value.eq(word)]
        with m.If(self.valid & ~self.malformed):
            with m.If(header_word < HEADER_WORDS + long_header):
                m.d.sync += [write.header.eq(1), write.address.eq(4 * header_word)]
                m.d.sync += header_word.eq(header_word + 1)
                with m.If(header_word == HEADER_WORDS - 1):
                    m.d.sync += self.malformed.eq(long_header & (self.words_left == 1))
            with m.Elif(values_left != 0):
                m.d.sync += [write.register.eq(1), write.address.eq(target)]
                m.d.sync += [target.eq(target + 4), values_left.eq(values_left - 1)]
            with m.Else():
                address, values = field_of(word, PACKET["address"]), field_of(word, PACKET["count"])
                m.d.sync += [target.eq(address), values_left.eq(values + 1)]
                m.d.sync += self.malformed.eq(address[:2].any() | (values + 1 >= self.words_left))
        with m.If(self.restart):
            m.d.sync += [header_word.eq(0), values_left.eq(0), self.malformed.eq(0)]

        for writes, registers in ((write.header, HEADER), (write.register, REGISTERS)):
            with m.If(writes):
                list(decode_write(m, registers, write, partial(getattr, self.task)))
        m.d.comb += [getattr(self.task, f.name).eq(0) for r in EXTENDED for f in r.fields]
