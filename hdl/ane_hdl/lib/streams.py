"""Queues, arbitration and back-pressure for streams.

The rules are Amaranth's: a transfer happens when `valid` and `ready` are both high; `valid` does
not wait for `ready`; and once raised it stays, with the same payload, until the transfer.
"""

from collections.abc import Sequence
from typing import Any

from amaranth.hdl import Array, Cat, Module, Mux, Shape, Signal, Value
from amaranth.lib import memory, stream
from amaranth.lib.wiring import In, Out

from ane_hdl.lib.block import Block
from ane_hdl.lib.pipeline import Pipeline, wire


def fires(port: Any) -> Value:
    return port.valid & port.ready


def forward(m: Module, source: Any, sink: Any) -> None:
    """Join two streams of the same payload, whichever side of a component each is on."""
    m.d.comb += [
        sink.valid.eq(source.valid),
        sink.payload.eq(source.payload),
        source.ready.eq(sink.ready),
    ]


def count(m: Module, name: str, limit: int, *, up: Any, down: Any) -> Signal:
    """A counter from 0 to `limit` that adds `up` and subtracts `down` in each cycle."""
    counter = Signal(range(limit + 1), name=name)
    m.d.sync += counter.eq(counter + up - down)
    return counter


class Fifo(Block):
    """Holds `depth` payloads, a power of two, and one more in its output register.

    Latency: 2 cycles. No combinational path crosses it, and it never reads a word being written.
    """

    def __init__(self, name: str, shape: Any, depth: int) -> None:
        self.width, self.depth = Shape.cast(shape).width, depth
        self.module_name = f"{name}_fifo"
        super().__init__({"i": In(stream.Signature(shape)), "o": Out(stream.Signature(shape))})

    def build(self, m: Module) -> None:
        m.submodules.store = store = memory.Memory(shape=self.width, depth=self.depth, init=[])
        write, read = store.write_port(), store.read_port()
        head = Signal(range(self.depth))
        tail = Signal(range(self.depth))
        level = count(m, "level", self.depth, up=write.en, down=read.en)
        m.d.comb += [
            self.i.ready.eq(~level[-1]),
            write.en.eq(fires(self.i)),
            write.addr.eq(tail),
            write.data.eq(self.i.payload),
            read.en.eq((level != 0) & (self.o.ready | ~self.o.valid)),
            read.addr.eq(head),
            self.o.payload.eq(read.data),
        ]
        m.d.sync += [
            tail.eq(tail + write.en),
            head.eq(head + read.en),
            self.o.valid.eq(read.en | self.o.valid & ~self.o.ready),
        ]


def fifo(m: Module, name: str, shape: Any, depth: int) -> Fifo:
    m.submodules[name] = queue = Fifo(name, shape, depth)
    return queue


def stalling_pipeline(m: Module, valid: Value, sink: Any, **inputs: Any) -> tuple[Pipeline, Value]:
    """A pipeline that ends in the stream `sink`, and the signal that says it takes its input."""
    advance = wire(m, "advance", sink.ready | ~sink.valid)
    return Pipeline(m, valid, advance=advance, **inputs), advance


def round_robin(m: Module, sources: Sequence[Any], take: Value) -> tuple[Value, Value, Value]:
    """Whether any source offers, which one's turn it is, and its payload; `take` accepts it."""
    offers = wire(m, "offers", Cat(source.valid for source in sources))
    after_last = Signal(len(sources))
    later = wire(m, "later_offers", offers & after_last)
    eligible = wire(m, "eligible", Mux(later.any(), later, offers))
    grant = wire(m, "grant", eligible & -eligible, len(sources))
    winner = Signal(range(max(len(sources), 2)))
    for bit in range(len(winner)):
        having_bit = sum(1 << index for index in range(len(sources)) if index >> bit & 1)
        m.d.comb += winner[bit].eq((grant & having_bit).any())
    for index, source in enumerate(sources):
        m.d.comb += source.ready.eq(take & grant[index])
    with m.If(take & offers.any()):
        m.d.sync += after_last.eq(-grant ^ grant)
    return offers.any(), winner, Array(Value.cast(source.payload) for source in sources)[winner]
