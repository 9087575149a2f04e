"""The descriptor DMA: fetches a descriptor, and gives its words to its generation's decoder."""

from amaranth.hdl import Module, Mux, Signal, Value
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ane_golden.regmap import h16
from ane_golden.regmap.modes import DMA_ALIGNMENT, Generation
from ane_hdl.config import Config
from ane_hdl.control.m1_decoder import M1Decoder
from ane_hdl.control.m4_decoder import IDENTITY, M4Decoder
from ane_hdl.control.task_registers import RegisterWrite, TaskFields, field_of
from ane_hdl.lib.block import Block
from ane_hdl.lib.pipeline import pack, wire
from ane_hdl.lib.streams import fires
from ane_hdl.memory.read_port import ReadRequest, read_path


class DescriptorDma(Block):
    """Decodes one word a cycle. Nothing after `task` knows which generation it came from.

    start: fetch the descriptor at `address`, a multiple of 4
    words: its length, at least a header's worth; an M4 descriptor states its own
    stop: give up
    done: the last word has been written
    malformed, unimplemented: the decoder's verdicts
    m4_words: the length that an M4 descriptor stated
    """

    module_name = "descriptor_dma"

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "start": In(1),
                "generation": In(Generation),
                "address": In(32),
                "words": In(17),
                "stop": In(1),
                "done": Out(1),
                "malformed": Out(1),
                "unimplemented": Out(1),
                "m4_words": Out(IDENTITY["words"].width),
                "write": Out(RegisterWrite),
                "task": Out(TaskFields),
                "bus": Out(read_path(config)),
            }
        )

    def build(self, m: Module) -> None:
        is_m4 = wire(
            m, "is_m4", (self.generation == Generation.M4) & self.config.features.m4_decoder
        )
        valid, word, words_left = self._fetch(m, is_m4)
        m.submodules.m1 = m1 = M1Decoder()
        m.d.comb += m1.restart.eq(self.start | self.stop)
        decoders: list[M1Decoder | M4Decoder] = [m1]
        if self.config.features.m4_decoder:
            m.submodules.m4 = m4 = M4Decoder().cleared_by(self.start)
            m.d.comb += [
                self.unimplemented.eq(is_m4 & m4.unimplemented),
                self.m4_words.eq(m4.words),
            ]
            decoders.append(m4)

        for generation, decoder in zip(Generation, decoders, strict=False):
            m.d.comb += [
                decoder.valid.eq(valid & (is_m4 == generation)),
                decoder.word.eq(word),
                decoder.words_left.eq(words_left),
            ]
        for decoder in decoders:
            with m.If(is_m4 == 0) if decoder is m1 else m.Else():
                m.d.comb += [self.write.eq(decoder.write), self.malformed.eq(decoder.malformed)]
                ours, theirs = (TaskFields.flatten(side.task) for side in (self, decoder))
                m.d.comb += [a.eq(b) for (*_, a), (*_, b) in zip(ours, theirs, strict=True)]

    def _fetch(self, m: Module, is_m4: Value) -> tuple[Value, Value, Value]:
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

        # An M4 descriptor's first word is fetched alone, and says how many follow.
        awaits_length = Signal()
        word = wire(m, "word", beats.payload.word_select(position, 32))
        with m.If(wanted & awaits_length):
            length = field_of(word, IDENTITY["words"])
            more = wire(m, "more_words", Mux(length < h16.HEADER_WORDS, 0, length - 1), len(length))
            m.d.sync += [awaits_length.eq(0), words_left.eq(more)]
            m.d.sync += unrequested.eq(unrequested + 4 * more)
        finishing = Signal()
        m.d.sync += [
            finishing.eq(wanted & (words_left == 1) & ~awaits_length),
            self.done.eq(finishing),
        ]

        words = Mux(is_m4, 1, self.words)
        offset = self.address[: exact_log2(DMA_ALIGNMENT)]
        with m.If(self.start):
            m.d.sync += [
                line.eq(self.address & -DMA_ALIGNMENT),
                unrequested.eq(offset + 4 * words),
                position.eq(0),
                lead_in.eq(offset[2:]),
                words_left.eq(words),
                awaits_length.eq(is_m4),
            ]
        with m.If(self.stop):
            m.d.sync += [unrequested.eq(0), words_left.eq(0)]
        return wanted, word, words_left
