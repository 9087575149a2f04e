"""A core's kernel memory."""

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import memory, stream
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ane_golden.regmap.modes import DMA_ALIGNMENT
from ane_hdl.config import Config
from ane_hdl.lib.block import Block
from ane_hdl.lib.pipeline import wire
from ane_hdl.lib.streams import fires

LINE_BYTES = DMA_ALIGNMENT
LINE_BITS = exact_log2(LINE_BYTES)
MAX_STEP = 64


class KMem(Block):
    """A ring that runs ahead of the reader through a coefficient block of any size.

    It keeps the bytes from `mark` on, since the next tile reads the same chunk again. If the chunk
    outgrows the ring it lets them go, and a `rewind` fetches them a second time.

    Latency: `data` holds the two bytes at `position` whenever `ready` is high. A jump or a rewind
    costs a cycle; a step costs none. All three are only for while `ready`.

    open: start on the block at `address`, of `size` bytes
    advance: add `step`, at most MAX_STEP, to `position`
    jump: set `position` and `mark` to `target`
    rewind: set `position` to `mark`
    keep: the reader will rewind
    fetch, fill: the addresses of 64-byte lines, and their beats, in order
    """

    module_name = "kmem"

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "open": In(1),
                "address": In(32),
                "size": In(32),
                "advance": In(1),
                "step": In(range(MAX_STEP + 1)),
                "jump": In(1),
                "target": In(32),
                "rewind": In(1),
                "keep": In(1),
                "position": Out(32),
                "ready": Out(1),
                "data": Out(16),
                "fetch": Out(stream.Signature(32)),
                "fill": In(stream.Signature(8 * config.bus_bytes, always_ready=True)),
            }
        )

    def build(self, m: Module) -> None:
        capacity, position = self.config.kmem_bytes, self.position
        base = Signal(32, name="base")
        size = Signal(32, name="block_size")
        mark = Signal(32)
        requested = Signal(32)
        filled = Signal(32)
        mark_lost = Signal()
        restarting = Signal()
        oldest = Signal(32)  # the first line that the reader may still need

        # `ready` is worked out a cycle ahead, so it allows for the longest step in between.
        leaps = wire(m, "leaps", self.open | self.jump | self.rewind)
        arrived = (position + (MAX_STEP + 2) <= filled) | (filled >= size)
        m.d.sync += [
            self.ready.eq(arrived & ~leaps & ~restarting),
            # The reader can be one mask past the start of its next chunk.
            oldest.eq(Mux(self.keep & ~mark_lost, mark, position - 2) & -LINE_BYTES),
        ]

        has_room = (requested - oldest)[:32].as_signed() < capacity
        wants_line = Signal()
        m.d.sync += wants_line.eq((requested < size) & has_room & ~restarting & ~fires(self.fetch))
        m.d.comb += [
            self.fetch.valid.eq(wants_line & ~restarting),
            self.fetch.payload.eq(base + requested),
        ]
        with m.If(fires(self.fetch)):
            m.d.sync += requested.eq(requested + LINE_BYTES)
        with m.If(self.fill.valid):
            m.d.sync += filled.eq(filled + self.config.bus_bytes)

        with m.If((position - mark)[:32] >= capacity - 3 * LINE_BYTES):
            m.d.sync += mark_lost.eq(1)
        with m.If(self.advance):
            m.d.sync += position.eq(position + self.step)
        with m.If(self.jump):
            m.d.sync += [position.eq(self.target), mark.eq(self.target), mark_lost.eq(0)]
        with m.If(self.rewind):
            m.d.sync += [position.eq(mark), mark_lost.eq(0), restarting.eq(mark_lost)]
        with m.If(self.open):
            m.d.sync += [base.eq(self.address), size.eq(self.size), restarting.eq(1)]
            m.d.sync += [position.eq(0), mark.eq(0)]

        # Lines still on their way belong to the old position: let them land first.
        with m.If(restarting & (requested == filled)):
            line = mark & -LINE_BYTES
            m.d.sync += [requested.eq(line), filled.eq(line), oldest.eq(line)]
            m.d.sync += [mark_lost.eq(0), restarting.eq(0)]

        self._store(m, filled)

    def _store(self, m: Module, filled: Signal) -> None:
        """Even and odd bytes live apart, so that any two neighbours come out in one cycle."""
        beat, capacity = self.config.bus_bytes, self.config.kmem_bytes
        word_bits = exact_log2(beat)
        pair = []
        for parity, name in enumerate(("even", "odd")):
            bank = memory.Memory(shape=4 * beat, depth=capacity // beat, init=[])
            m.submodules[name] = bank
            write, read = bank.write_port(), bank.read_port()
            byte = wire(m, f"{name}_byte", self.position + (1 - parity), exact_log2(capacity))
            own_bytes = (self.fill.payload.word_select(i, 8) for i in range(parity, beat, 2))
            m.d.comb += [
                write.addr.eq(filled[word_bits:]),
                write.data.eq(Cat(own_bytes)),
                write.en.eq(self.fill.valid),
                read.addr.eq(Mux(self.advance, byte + self.step, byte)[word_bits:]),
            ]
            pair.append(read.data.word_select(byte[1:word_bits], 8))
        m.d.comb += self.data.eq(Mux(self.position[0], Cat(reversed(pair)), Cat(pair)))
