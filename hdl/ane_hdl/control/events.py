"""One line of events for the host."""

from amaranth.hdl import Module, Signal
from amaranth.lib import data, memory
from amaranth.lib.wiring import In, Out

from ane_golden.regmap.host import EVENT_DEPTH
from ane_hdl.lib.block import Block
from ane_hdl.lib.streams import count

Event = data.StructLayout({"info": 32, "cycles": 32, "time": 32, "logged": 32})


class EventLine(Block):
    """A queue that never blocks the engine: when full, it forgets its oldest event.

    Latency: `oldest` and `waiting` follow a `post` or a `pop` by one cycle.
    """

    module_name = "event_line"

    def __init__(self) -> None:
        super().__init__(
            {
                "post": In(1),
                "event": In(Event),
                "pop": In(1),
                "oldest": Out(Event),
                "waiting": Out(range(EVENT_DEPTH + 1)),
            }
        )

    def build(self, m: Module) -> None:
        m.submodules.store = store = memory.Memory(shape=Event, depth=EVENT_DEPTH, init=[])
        write, read = store.write_port(), store.read_port(domain="comb")
        head = Signal(range(EVENT_DEPTH))
        leaves = self.pop & (self.waiting != 0) | self.post & (self.waiting == EVENT_DEPTH)
        m.d.sync += head.eq(head + leaves)
        m.d.comb += [
            self.waiting.eq(count(m, "level", EVENT_DEPTH, up=self.post, down=leaves)),
            write.addr.eq(head + self.waiting),
            write.data.eq(self.event),
            write.en.eq(self.post),
            read.addr.eq(head),
        ]
        with m.If(self.waiting != 0):
            m.d.comb += self.oldest.eq(read.data)
