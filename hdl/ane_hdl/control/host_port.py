"""The AXI4-Lite slave."""

from amaranth.hdl import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ane_golden.regmap.host import ADDRESS_BITS
from ane_hdl.lib.block import Block
from ane_hdl.memory import axi

AXI_LITE_PORTS = {
    "awaddr": In(ADDRESS_BITS),
    "awprot": In(3),
    "awvalid": In(1),
    "awready": Out(1),
    "wdata": In(32),
    "wstrb": In(4),
    "wvalid": In(1),
    "wready": Out(1),
    "bresp": Out(2),
    "bvalid": Out(1),
    "bready": In(1),
    "araddr": In(ADDRESS_BITS),
    "arprot": In(3),
    "arvalid": In(1),
    "arready": Out(1),
    "rdata": Out(32),
    "rresp": Out(2),
    "rvalid": Out(1),
    "rready": In(1),
}

RegisterBus = wiring.Signature(
    {
        "address": Out(ADDRESS_BITS),  # settles a cycle before `read`, for memories
        "read": Out(1),
        "read_data": In(32),
        "write": Out(1),
        "write_data": Out(32),
        "refused": In(1),
        "hold": In(1),  # start no read yet
    }
)


class HostPort(Block):
    """One access at a time, reads and writes in turn. Every write is of a whole word.

    Latency: a write is answered 2 cycles after it is offered, a read 3.
    """

    module_name = "host_port"

    def __init__(self) -> None:
        super().__init__({**AXI_LITE_PORTS, "bus": Out(RegisterBus)})

    def build(self, m: Module) -> None:
        bus = self.bus
        wrote_last = Signal()
        with m.FSM(name="access"):
            with m.State("IDLE"):
                reads = self.arvalid & ~bus.hold
                with m.If(self.awvalid & self.wvalid & ~(reads & wrote_last)):
                    m.d.sync += [bus.address.eq(self.awaddr & ~3), bus.write_data.eq(self.wdata)]
                    m.next = "WRITE"
                with m.Elif(reads):
                    m.d.sync += bus.address.eq(self.araddr & ~3)
                    m.next = "LOOK_UP"
            with m.State("WRITE"):
                m.d.comb += [self.awready.eq(1), self.wready.eq(1), bus.write.eq(1)]
                m.d.sync += [self.bresp.eq(Mux(bus.refused, axi.SLVERR, 0)), wrote_last.eq(1)]
                m.next = "ANSWER_WRITE"
            with m.State("ANSWER_WRITE"):
                m.d.comb += self.bvalid.eq(1)
                with m.If(self.bready):
                    m.next = "IDLE"
            with m.State("LOOK_UP"):
                m.d.comb += self.arready.eq(1)
                m.next = "READ"
            with m.State("READ"):
                m.d.comb += bus.read.eq(1)
                m.d.sync += [self.rdata.eq(bus.read_data), wrote_last.eq(0)]
                m.next = "ANSWER_READ"
            with m.State("ANSWER_READ"):
                m.d.comb += self.rvalid.eq(1)
                with m.If(self.rready):
                    m.next = "IDLE"
