"""Everything on the board but its pins and its clock, so that all of it can be simulated."""

from typing import Any

from amaranth.hdl import Module
from amaranth.lib.wiring import In, Out, connect

from ane_fpga.board.gateware.bridge import Bridge, RegisterMaster
from ane_fpga.board.gateware.ram import Ram
from ane_fpga.board.gateware.uart import UartReceiver, UartTransmitter
from ane_fpga.board.protocol import VERSION_SHIFT
from ane_hdl.config import KIB, Config, ConfigError
from ane_hdl.engine import Engine
from ane_hdl.lib.block import Block
from ane_hdl.lib.streams import fifo

_WAITING_BYTES = 16
_FEWEST_CYCLES_A_BIT = 4


class BoardSystem(Block):
    """The engine, its memory, and a serial bridge to both.

    rx, tx: a UART whose bits last `divisor` cycles
    irq: the engine's
    """

    module_name = "board"

    def __init__(self, config: Config, memory_bytes: int, divisor: int) -> None:
        if not 0 < memory_bytes < 1 << VERSION_SHIFT or memory_bytes % KIB:
            raise ConfigError(f"memory must be whole KiB, under 16 MiB, not {memory_bytes} bytes")
        if divisor < _FEWEST_CYCLES_A_BIT:
            raise ConfigError(f"a bit must last {_FEWEST_CYCLES_A_BIT} cycles, not {divisor}")
        self.config, self.memory_bytes, self.divisor = config, memory_bytes, divisor
        super().__init__({"rx": In(1, init=1), "tx": Out(1), "irq": Out(1)})

    def build(self, m: Module) -> None:
        m.submodules.receiver = receiver = UartReceiver(self.divisor)
        m.submodules.transmitter = transmitter = UartTransmitter(self.divisor)
        m.submodules.bridge = bridge = Bridge(self.memory_bytes)
        m.submodules.register_master = master = RegisterMaster()
        m.submodules.engine = engine = Engine(self.config).cleared_by(bridge.restart)
        m.submodules.ram = ram = Ram(self.config, self.memory_bytes).cleared_by(bridge.restart)
        received = fifo(m, "received", 8, _WAITING_BYTES)

        m.d.comb += [
            receiver.rx.eq(self.rx),
            received.i.valid.eq(receiver.o.valid),
            received.i.payload.eq(receiver.o.payload),
            self.tx.eq(transmitter.tx),
            self.irq.eq(engine.irq),
            *_join(engine, "s_axil_", master),
            *_join(engine, "m_axi_", ram),
        ]
        connect(m, received.o, bridge.i)
        connect(m, bridge.o, transmitter.i)
        connect(m, bridge.registers, master.host)
        connect(m, bridge.memory, ram.host)


def _join(engine: Engine, bus: str, peer: Block) -> list[Any]:
    wires = []
    for name, member in engine.signature.members.items():
        if name.startswith(bus):
            ours, theirs = getattr(engine, name), getattr(peer, name.removeprefix(bus))
            wires.append(ours.eq(theirs) if member.flow == In else theirs.eq(ours))
    return wires
