"""The descriptor DMA: fetches a descriptor and applies its packets to the task registers."""

from collections.abc import Sequence

from amaranth.hdl import Module, Signal, Value
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ane_golden.regmap.modes import DMA_ALIGNMENT
from ane_golden.regmap.schema import Register
from ane_golden.regmap.task import HEADER, HEADER_WORDS, PACKET, REGISTERS
from ane_hdl.config import Config
from ane_hdl.control.task_registers import TaskFields, field_of
from ane_hdl.lib.block import Block
from ane_hdl.lib.pipeline import pack, wire
from ane_hdl.lib.streams import fires
from ane_hdl.memory.read_port import ReadRequest, read_path


class DescriptorDma(Block):
    """Decodes one word a cycle. A register is written a cycle after its word arrives.

    start: fetch `words` words, at least a header's worth, from `address`, a multiple of 4
    stop: give up
    done: the last word has been written
    malformed: a packet's address is not a register's, or its values run past the end
    """

    module_name = "descriptor_dma"

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "start": In(1),
                "address": In(32),
                "words": In(17),
                "stop": In(1),
                "done": Out(1),
                "malformed": Out(1),
                "task": Out(TaskFields),
                "bus": Out(read_path(config)),
            }
        )

    def build(self, m: Module) -> None:
        valid, word, words_left = self._fetch(m)

        header_word = Signal(range(HEADER_WORDS + 1))
        values_left = Signal(7)
        target = Signal(PACKET["address"].width + 1)
        writes_header = Signal()
        writes_register = Signal()
        write_address = Signal.like(target)
        value = Signal(32)
        finishing = Signal()
        m.d.sync += [
            writes_header.eq(0),
            writes_register.eq(0),
            value.eq(word),
            finishing.eq(valid & (words_left == 1)),
            self.done.eq(finishing),
        ]
        with m.If(valid & ~self.malformed):
            with m.If(header_word != HEADER_WORDS):
                m.d.sync += [writes_header.eq(1), write_address.eq(4 * header_word)]
                m.d.sync += header_word.eq(header_word + 1)
            with m.Elif(values_left != 0):
                m.d.sync += [writes_register.eq(1), write_address.eq(target)]
                m.d.sync += [target.eq(target + 4), values_left.eq(values_left - 1)]
            with m.Else():
                address, values = field_of(word, PACKET["address"]), field_of(word, PACKET["count"])
                m.d.sync += [target.eq(address), values_left.eq(values + 1)]
                m.d.sync += self.malformed.eq(address[:2].any() | (values + 1 >= words_left))
        with m.If(self.start | self.stop):
            m.d.sync += [header_word.eq(0), values_left.eq(0), self.malformed.eq(0)]

        with m.If(writes_header):
            self._write(m, HEADER, write_address, value)
        with m.If(writes_register):
            self._write(m, REGISTERS, write_address, value)

    def _fetch(self, m: Module) -> tuple[Value, Value, Value]:
        """Reads whole 64-byte lines. Returns each wanted word, and how many are left with it."""
        beat, request, beats = self.config.bus_bytes, self.bus.request, self.bus.beats
        line = Signal(32)
        unrequested = Signal(range(-DMA_ALIGNMENT, 2**19))
        position = Signal(range(beat // 4))
        lead_in = Signal(range(DMA_ALIGNMENT // 4))
        words_left = Signal.like(self.words)

        m.d.comb += [
            request.valid.eq(unrequested > 0),
            request.payload.eq(pack(ReadRequest, address=line, beats=DMA_ALIGNMENT // beat)),
            beats.ready.eq(position.all()),
        ]
        with m.If(fires(request)):
            m.d.sync += [line.eq(line + DMA_ALIGNMENT), unrequested.eq(unrequested - DMA_ALIGNMENT)]
        wanted = wire(m, "wanted", beats.valid & (lead_in == 0) & (words_left != 0))
        with m.If(beats.valid):
            m.d.sync += [position.eq(position + 1), lead_in.eq(lead_in - lead_in.any())]
        m.d.sync += words_left.eq(words_left - wanted)

        offset = self.address[: exact_log2(DMA_ALIGNMENT)]
        with m.If(self.start):
            m.d.sync += [
                line.eq(self.address & -DMA_ALIGNMENT),
                unrequested.eq(offset + 4 * self.words),
                position.eq(0),
                lead_in.eq(offset[2:]),
                words_left.eq(self.words),
            ]
        with m.If(self.stop):
            m.d.sync += [unrequested.eq(0), words_left.eq(0)]
        return wanted, wire(m, "word", beats.payload.word_select(position, 32)), words_left

    def _write(self, m: Module, registers: Sequence[Register], address: Value, word: Value) -> None:
        with m.Switch(address):
            for register in registers:
                for index in range(register.count):
                    with m.Case(register.address + 4 * index):
                        for field in register.fields:
                            port = getattr(self.task, field.name)
                            port = port if register.count == 1 else port[index]
                            m.d.sync += port.eq(field_of(word, field))
