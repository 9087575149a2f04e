"""A UART: eight data bits, no parity, one stop bit."""

from amaranth.hdl import Cat, Const, Module, Signal
from amaranth.lib import cdc, stream
from amaranth.lib.wiring import In, Out

from ane_hdl.lib.block import Block

_FRAME_BITS = 10


class UartReceiver(Block):
    """Samples each bit in its middle. Drops a byte whose start or stop bit is wrong."""

    module_name = "uart_receiver"

    def __init__(self, divisor: int) -> None:
        self.divisor = divisor
        super().__init__({"rx": In(1, init=1), "o": Out(stream.Signature(8, always_ready=True))})

    def build(self, m: Module) -> None:
        line, before = Signal(init=1), Signal(init=1)
        m.submodules.synchroniser = cdc.FFSynchronizer(self.rx, line, init=1)
        timer, bits_left = Signal(range(self.divisor)), Signal(range(_FRAME_BITS + 1))
        m.d.sync += [before.eq(line), self.o.valid.eq(0)]
        with m.If(bits_left == 0):
            with m.If(before & ~line):
                m.d.sync += [bits_left.eq(_FRAME_BITS), timer.eq(self.divisor // 2 - 1)]
        with m.Elif(timer != 0):
            m.d.sync += timer.eq(timer - 1)
        with m.Else():
            m.d.sync += [bits_left.eq(bits_left - 1), timer.eq(self.divisor - 1)]
            with m.If((bits_left == _FRAME_BITS) & line):
                m.d.sync += bits_left.eq(0)
            with m.Elif(bits_left == 1):
                m.d.sync += self.o.valid.eq(line)
            with m.Else():
                m.d.sync += self.o.payload.eq(Cat(self.o.payload[1:], line))


class UartTransmitter(Block):
    """Each bit lasts `divisor` cycles."""

    module_name = "uart_transmitter"

    def __init__(self, divisor: int) -> None:
        self.divisor = divisor
        super().__init__({"i": In(stream.Signature(8)), "tx": Out(1)})

    def build(self, m: Module) -> None:
        shifter = Signal(_FRAME_BITS - 1, init=2 ** (_FRAME_BITS - 1) - 1)
        timer, bits_left = Signal(range(self.divisor)), Signal(range(_FRAME_BITS + 1))
        m.d.comb += [self.tx.eq(shifter[0]), self.i.ready.eq(bits_left == 0)]
        with m.If(self.i.ready):
            m.d.sync += timer.eq(self.divisor - 1)
            with m.If(self.i.valid):
                m.d.sync += [shifter.eq(self.i.payload << 1), bits_left.eq(_FRAME_BITS)]
        with m.Elif(timer != 0):
            m.d.sync += timer.eq(timer - 1)
        with m.Else():
            m.d.sync += [
                shifter.eq(Cat(shifter[1:], Const(1))),
                bits_left.eq(bits_left - 1),
                timer.eq(self.divisor - 1),
            ]
