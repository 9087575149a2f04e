"""Turns frames from a serial port into accesses to the engine's registers and its memory."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import crc, stream
from amaranth.lib.wiring import In, Out

from ane_fpga.board import protocol
from ane_fpga.board.gateware.ram import WordPort
from ane_fpga.board.protocol import Command, Reply
from ane_hdl.control.host_port import AXI_LITE_PORTS
from ane_hdl.lib.block import Block
from ane_hdl.lib.streams import fires


class RegisterMaster(Block):
    """Makes each access of `host` on AXI4-Lite. Its address and data must hold until `done`."""

    module_name = "register_master"

    def __init__(self) -> None:
        ports = {name: port.flip() for name, port in AXI_LITE_PORTS.items()}
        super().__init__({**ports, "host": In(WordPort)})

    def build(self, m: Module) -> None:
        host = self.host
        for channel, start in (("aw", host.write), ("w", host.write), ("ar", host.read)):
            valid, ready = getattr(self, f"{channel}valid"), getattr(self, f"{channel}ready")
            m.d.sync += valid.eq(start | valid & ~ready)
        m.d.comb += [
            self.awaddr.eq(host.address),
            self.araddr.eq(host.address),
            self.wdata.eq(host.write_data),
            self.wstrb.eq(0xF),
            self.bready.eq(1),
            self.rready.eq(1),
            host.done.eq(self.bvalid | self.rvalid),
            host.read_data.eq(self.rdata),
            host.refused.eq(Mux(self.bvalid, self.bresp, self.rresp) != 0),
        ]


class Bridge(Block):
    """Obeys the frames of `ane_fpga.board.protocol`, one at a time.

    restart: high for a cycle after RESET
    """

    module_name = "bridge"

    def __init__(self, memory_bytes: int) -> None:
        self.memory_bytes = memory_bytes
        super().__init__(
            {
                "i": In(stream.Signature(8)),
                "o": Out(stream.Signature(8)),
                "registers": Out(WordPort),
                "memory": Out(WordPort),
                "restart": Out(1),
            }
        )

    def build(self, m: Module) -> None:
        m.submodules.check = check = crc.catalog.CRC32_ISO_HDLC(data_width=8).create()
        value, kind = Signal(32), Signal(3)
        address, in_memory, refused = Signal(32), Signal(), Signal()
        words_left, sent = Signal(protocol.COUNT_BITS), Signal(range(protocol.FRAME_BYTES))
        reading, writing = Signal(), Signal()

        for port, chosen in ((self.memory, in_memory), (self.registers, ~in_memory)):
            m.d.comb += [port.address.eq(address), port.write_data.eq(value)]
            m.d.sync += [port.read.eq(reading & chosen), port.write.eq(writing & chosen)]
        m.d.comb += [
            check.valid.eq(fires(self.i) | fires(self.o)),
            check.data.eq(Mux(self.o.valid, self.o.payload, self.i.payload)),
        ]
        m.d.sync += self.restart.eq(0)

        def answer(reply: Reply | Signal, word: int | Signal) -> None:
            m.d.sync += [kind.eq(reply), value.eq(word), sent.eq(0)]
            m.next = "ANSWER"

        with m.FSM(name="bridge"):
            with m.State("LISTEN"):
                byte = self.i.payload
                m.d.comb += self.i.ready.eq(1)
                with m.If(self.i.valid & byte[7]):
                    m.d.sync += Cat(value[28:], kind).eq(byte)
                    m.next = "OBEY"
                with m.Elif(self.i.valid):
                    m.d.sync += value.eq(Cat(value[7:28], byte[:7]))
            with m.State("OBEY"):
                m.next = "LISTEN"
                with m.Switch(kind):
                    with m.Case(Command.RESET):
                        m.d.sync += self.restart.eq(1)
                        version = protocol.VERSION << protocol.VERSION_SHIFT
                        answer(Reply.IDENTITY, version + self.memory_bytes)
                    with m.Case(Command.CHECK):
                        answer(Mux(refused, Reply.REFUSED, Reply.OKAY), check.crc)
                    with m.Case(Command.REGISTERS, Command.MEMORY):
                        m.d.sync += [address.eq(value), in_memory.eq(kind == Command.MEMORY)]
                    with m.Case(Command.WRITE):
                        m.d.comb += writing.eq(1)
                        m.next = "ACCESS"
                    with m.Case(Command.READ):
                        m.d.sync += words_left.eq(value)
                        m.next = "NEXT_WORD"
            with m.State("NEXT_WORD"):
                m.next = "LISTEN"
                with m.If(words_left != 0):
                    m.d.comb += reading.eq(1)
                    m.d.sync += [words_left.eq(words_left - 1), kind.eq(Command.READ)]
                    m.next = "ACCESS"
            with m.State("ACCESS"):
                for port in (self.memory, self.registers):
                    with m.If(port.done):
                        m.d.sync += [address.eq(address + 4), refused.eq(refused | port.refused)]
                        m.next = "LISTEN"
                        with m.If(kind == Command.READ):
                            answer(Reply.DATA, port.read_data)
            with m.State("ANSWER"):
                last = sent == protocol.FRAME_BYTES - 1
                m.d.comb += [
                    self.o.valid.eq(1),
                    self.o.payload.eq(Mux(last, Cat(value[:4], kind, Const(1)), value[:7])),
                ]
                with m.If(self.o.ready):
                    m.d.sync += [value.eq(value[7:]), sent.eq(sent + 1)]
                    with m.If(last & (kind == Reply.DATA)):
                        m.next = "NEXT_WORD"
                    with m.Elif(last):
                        m.next = "FORGET"
            with m.State("FORGET"):
                m.d.comb += check.start.eq(1)
                m.d.sync += refused.eq(0)
                m.next = "LISTEN"
