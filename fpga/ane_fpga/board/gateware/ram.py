"""Block RAM that stands in for DRAM."""

from amaranth.hdl import Const, Module, Mux, Signal
from amaranth.lib import data, memory, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ane_hdl.config import Config
from ane_hdl.engine import axi_ports
from ane_hdl.lib.block import Block
from ane_hdl.lib.pipeline import Pipeline, pack, wire
from ane_hdl.lib.streams import count, fifo, fires
from ane_hdl.memory import axi
from ane_hdl.memory.read_port import ID_BITS, read_beat_layout

_READS_AHEAD = 8

WordPort = wiring.Signature(
    {
        "address": Out(32),
        "read": Out(1),  # for one cycle
        "write": Out(1),  # for one cycle
        "write_data": Out(32),
        "done": In(1),  # for one cycle, some cycles later
        "read_data": In(32),
        "refused": In(1),
    }
)


class Ram(Block):
    """An AXI4 slave for the engine's kind of burst: `size` bytes from address 0, DECERR beyond.

    It moves a beat a cycle each way. `host` takes its cycle at once, whatever the engine is doing.
    """

    module_name = "ram"

    def __init__(self, config: Config, size: int) -> None:
        self.config, self.size = config, size
        ports = {name: port.flip() for name, port in axi_ports(config.bus_bytes).items()}
        super().__init__({**ports, "host": In(WordPort)})

    def build(self, m: Module) -> None:
        bus_bytes = self.config.bus_bytes
        self._word_bits = exact_log2(bus_bytes)
        m.submodules.words = words = memory.Memory(
            shape=8 * bus_bytes, depth=self.size // bus_bytes, init=[]
        )
        read, read_refused = self._reads(m, words.read_port())
        wrote, write_refused = self._writes(m, words.write_port(granularity=8))
        m.d.comb += [
            self.host.done.eq(read | wrote),
            self.host.refused.eq(Mux(read, read_refused, write_refused)),
        ]

    def _reads(self, m: Module, port: memory.ReadPort) -> tuple[Signal, Signal]:
        host, layout = self.host, read_beat_layout(self.config)
        beats = fifo(m, "ram_beats", layout, _READS_AHEAD)
        burst = Signal(data.StructLayout({"open": 1, "address": 32, "left": 8, "id": ID_BITS}))
        issue = Signal()
        ahead = count(m, "ahead", _READS_AHEAD, up=issue, down=fires(beats.o))
        m.d.comb += [
            issue.eq(burst.open & ~host.read & (ahead != _READS_AHEAD)),
            self.arready.eq(~burst.open),
        ]
        with m.If(self.arvalid & self.arready):
            first = pack(burst.shape(), open=1, address=self.araddr, left=self.arlen, id=self.arid)
            m.d.sync += burst.eq(first)
        with m.Elif(issue):
            m.d.sync += [
                burst.open.eq(burst.left != 0),
                burst.address.eq(burst.address + self.config.bus_bytes),
                burst.left.eq(burst.left - 1),
            ]

        p = Pipeline(m, issue | host.read)
        address = Mux(host.read, host.address, burst.address)
        p.stage(address=address, for_host=host.read, id=burst.id, last=burst.left == 0)
        m.d.comb += [port.addr.eq(p.address[self._word_bits :]), port.en.eq(p.valid)]
        p.stage(outside=p.address >= self.size, part=self._part(p.address))
        p.stage(data=port.data)
        beat = pack(layout, data=p.data, id=p.id, resp=Mux(p.outside, axi.DECERR, 0), last=p.last)
        m.d.comb += [
            beats.i.valid.eq(p.valid & ~p.for_host),
            beats.i.payload.eq(beat),
            host.read_data.eq(p.data.word_select(p.part, 32)),
            self.rvalid.eq(beats.o.valid),
            beats.o.ready.eq(self.rready),
            *(getattr(self, f"r{name}").eq(beats.o.payload[name]) for name, _ in layout),
        ]
        return p.valid & p.for_host, p.outside

    def _writes(self, m: Module, port: memory.WritePort) -> tuple[Signal, Signal]:
        host = self.host
        busy, filling, address = Signal(), Signal(), Signal(32, name="write_address")
        m.d.comb += [self.awready.eq(~busy), self.wready.eq(filling & ~host.write)]
        taken = wire(m, "taken", self.wvalid & self.wready)
        with m.If(self.awvalid & self.awready):
            m.d.sync += [busy.eq(1), filling.eq(1), address.eq(self.awaddr)]
            m.d.sync += [self.bid.eq(self.awid), self.bresp.eq(0)]
        with m.Elif(taken):
            m.d.sync += [filling.eq(~self.wlast), address.eq(address + self.config.bus_bytes)]

        p = Pipeline(m, taken | host.write)
        target = Mux(host.write, host.address, address)
        p.stage(
            target=target,
            beyond=target >= self.size,
            word=Mux(host.write, host.write_data.replicate(len(self.wdata) // 32), self.wdata),
            strobes=Mux(host.write, 0xF << 4 * self._part(host.address), self.wstrb),
            from_host=host.write,
            ends=self.wlast,
        )
        m.d.comb += [
            port.addr.eq(p.target[self._word_bits :]),
            port.data.eq(p.word),
            port.en.eq(Mux(p.valid & ~p.beyond, p.strobes, 0)),
        ]
        beyond, from_host, ends = p.beyond, p.from_host, p.ends
        with m.If(p.valid & ~from_host):
            m.d.sync += self.bvalid.eq(ends)
            with m.If(beyond):
                m.d.sync += self.bresp.eq(axi.DECERR)
        with m.Elif(self.bvalid & self.bready):
            m.d.sync += [self.bvalid.eq(0), busy.eq(0)]
        return p.valid & from_host, beyond

    def _part(self, address: Signal) -> Signal:
        """Which 32 bits of a beat an address means."""
        return address[2 : self._word_bits] if self._word_bits > 2 else Const(0, 1)
