"""A core's kernel memory."""

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import memory, stream
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ane_golden.regmap.modes import DMA_ALIGNMENT
from ane_hdl.block import Block
from ane_hdl.config import Config
from ane_hdl.pipeline import wire

LINE_BYTES = DMA_ALIGNMENT
LINE_BITS = exact_log2(LINE_BYTES)


class KMem(Block):
    """A ring that runs ahead of the reader through a coefficient block of any size.

    It keeps the bytes from `mark` on, since the next tile reads the same chunk again. If the chunk
    outgrows the ring it lets them go, and a `rewind` fetches them a second time.

    Latency: `data` holds the two bytes at `position` whenever `ready` is high.

    open: start on the block at `address`, of `size` bytes; only while `ready`
    move: set `position` to `target`; with `remember`, set `mark` there too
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
                "move": In(1),
                "target": In(32),
                "remember": In(1),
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
        readable = Signal(32)
        complete = Signal(init=1)  # the whole block has arrived
        mark_lost = Signal()
        restarting = Signal()
        oldest = Signal(32)  # the first line that the reader may still need

        following = Mux(self.rewind, mark, Mux(self.move, self.target, position))
        following = wire(m, "following", Mux(self.open, 0, following))
        m.d.sync += [
            position.eq(following),
            readable.eq(filled - 1),
            complete.eq(filled >= size),
            oldest.eq(Mux(self.keep & ~mark_lost, mark, position) & -LINE_BYTES),
        ]
        arrived = (position < readable) & ~readable.all()
        m.d.comb += self.ready.eq(~restarting & (arrived | complete))

        ahead = (requested - oldest)[:32].as_signed()
        m.d.comb += [
            self.fetch.valid.eq(~restarting & (requested < size) & (ahead < capacity)),
            self.fetch.payload.eq(base + requested),
        ]
        with m.If(self.fetch.valid & self.fetch.ready):
            m.d.sync += requested.eq(requested + LINE_BYTES)
        with m.If(self.fill.valid):
            m.d.sync += filled.eq(filled + self.config.bus_bytes)

        with m.If((position - mark)[:32] >= capacity - 2 * LINE_BYTES):
            m.d.sync += mark_lost.eq(1)
        with m.If(self.move & self.remember):
            m.d.sync += [mark.eq(self.target), mark_lost.eq(0)]
        with m.If(self.rewind):
            m.d.sync += [mark_lost.eq(0), restarting.eq(mark_lost)]
        with m.If(self.open):
            m.d.sync += [base.eq(self.address), size.eq(self.size), mark.eq(0), restarting.eq(1)]

        # Lines still on their way belong to the old position: let them land first.
        with m.If(restarting & (requested == filled)):
            line = mark & -LINE_BYTES
            m.d.sync += [requested.eq(line), filled.eq(line), oldest.eq(line), readable.eq(0)]
            m.d.sync += [complete.eq(0), mark_lost.eq(0), restarting.eq(0)]

        self._store(m, filled, following)

    def _store(self, m: Module, filled: Signal, following: Signal) -> None:
        """Even and odd bytes live apart, so that any two neighbours come out in one cycle."""
        beat = self.config.bus_bytes
        word_bits = exact_log2(beat)
        pair = []
        for parity, name in enumerate(("even", "odd")):
            bank = memory.Memory(shape=4 * beat, depth=self.config.kmem_bytes // beat, init=[])
            m.submodules[name] = bank
            write, read = bank.write_port(), bank.read_port()
            own_bytes = (self.fill.payload.word_select(i, 8) for i in range(parity, beat, 2))
            m.d.comb += [
                write.addr.eq(filled[word_bits:]),
                write.data.eq(Cat(own_bytes)),
                write.en.eq(self.fill.valid),
                read.addr.eq((following + (1 - parity))[word_bits:]),
            ]
            pair.append(read.data.word_select((self.position + (1 - parity))[1:word_bits], 8))
        m.d.comb += self.data.eq(Mux(self.position[0], Cat(reversed(pair)), Cat(pair)))
