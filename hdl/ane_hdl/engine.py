"""The top: an AXI4-Lite slave, an AXI4 master and an interrupt."""

from typing import Any

from amaranth.hdl import Module
from amaranth.lib.wiring import In, Member, Out, connect
from amaranth.utils import exact_log2

from ane_golden.regmap.phase import Phase
from ane_hdl.config import Config
from ane_hdl.control.checker import Checker
from ane_hdl.control.controller import HEADER_FIELDS, Controller
from ane_hdl.control.counters import Counters
from ane_hdl.control.descriptor_dma import DescriptorDma
from ane_hdl.control.host_port import AXI_LITE_PORTS, HostPort
from ane_hdl.control.host_registers import HostRegisters
from ane_hdl.control.planner import Planner
from ane_hdl.datapath import Datapath
from ane_hdl.lib.block import Block
from ane_hdl.lib.streams import fires
from ane_hdl.memory import axi
from ane_hdl.memory.read_port import ID_BITS, Reader, ReadPort
from ane_hdl.memory.write_port import WritePort


def axi_ports(bus_bytes: int) -> dict[str, Member]:
    """The signals of an AXI4 master."""
    address = {"id": ID_BITS, "addr": 32, "len": 8, "size": 3, "burst": 2, "cache": 4, "prot": 3}
    channels = {
        "aw": (Out, address),
        "w": (Out, {"data": 8 * bus_bytes, "strb": bus_bytes, "last": 1}),
        "b": (In, {"id": ID_BITS, "resp": 2}),
        "ar": (Out, address),
        "r": (In, {"id": ID_BITS, "data": 8 * bus_bytes, "resp": 2, "last": 1}),
    }
    ports: dict[str, Member] = {}
    for channel, (flow, fields) in channels.items():
        ports |= {channel + name: flow(width) for name, width in {**fields, "valid": 1}.items()}
        ports[channel + "ready"] = flow(1).flip()
    return ports


class Engine(Block):
    """The whole engine. The host rings a doorbell; the hardware does the rest.

    s_axil_*: the host's registers
    m_axi_*: DRAM, in incrementing bursts of full-width beats
    irq: high from the end of a submission until it is acknowledged
    """

    module_name = "engine"

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                **{f"s_axil_{name}": port for name, port in AXI_LITE_PORTS.items()},
                **{f"m_axi_{name}": port for name, port in axi_ports(config.bus_bytes).items()},
                "irq": Out(1),
            }
        )

    def build(self, m: Module) -> None:
        config = self.config
        m.submodules.controller = controller = Controller(config)
        phase = controller.phase
        m.submodules.host_port = host_port = HostPort()
        m.submodules.host_registers = registers = HostRegisters(config)
        m.submodules.descriptor_dma = descriptor = DescriptorDma(config)
        m.submodules.task_checker = checker = Checker(config).cleared_by(phase != Phase.CHECK)
        m.submodules.planner = planner = Planner(config)
        m.submodules.datapath = datapath = Datapath(config).cleared_by(phase != Phase.RUN)
        m.submodules.counters = counters = Counters(config)
        m.submodules.read_port = read_port = ReadPort(config)
        m.submodules.write_port = write_port = WritePort(config)

        for name, port in AXI_LITE_PORTS.items():
            outer, inner = getattr(self, f"s_axil_{name}"), getattr(host_port, name)
            m.d.comb += inner.eq(outer) if port.flow == In else outer.eq(inner)
        self._wire_master(m, read_port, write_port)

        connect(m, host_port.bus, registers.bus)
        connect(m, registers.submission, controller.submission)
        connect(m, controller.outcome, registers.outcome)
        connect(m, controller.bar_port, registers.bar_port)
        connect(m, descriptor.task, checker.task, planner.task)
        connect(m, controller.bars, checker.bars, planner.bars)
        connect(m, planner.job, datapath.job)
        connect(m, descriptor.bus, read_port.paths[Reader.DESCRIPTOR])
        connect(m, datapath.kernel_bus, read_port.paths[Reader.KERNEL])
        connect(m, datapath.source_bus, read_port.paths[Reader.SOURCE])
        connect(m, datapath.operand_bus, read_port.paths[Reader.OPERAND])
        connect(m, datapath.result_bus, write_port.i)
        m.d.comb += [getattr(controller, n).eq(getattr(descriptor.task, n)) for n in HEADER_FIELDS]

        m.d.sync += read_port.discard.eq((phase != Phase.FETCH) & (phase != Phase.RUN))
        m.d.comb += [
            self.irq.eq(registers.irq),
            descriptor.start.eq(phase == Phase.START),
            descriptor.stop.eq((phase != Phase.START) & (phase != Phase.FETCH)),
            descriptor.address.eq(controller.descriptor.address),
            descriptor.words.eq(controller.descriptor.words),
            planner.plan.eq(phase == Phase.PLAN),
            descriptor.generation.eq(controller.descriptor.generation),
            checker.undecoded.eq(descriptor.unimplemented),
            checker.follows.eq(controller.follows),
            checker.producer.eq(planner.producer),
            checker.is_last.eq(controller.is_last),
            planner.copies.eq(controller.copies),
            read_port.forgive.eq(phase == Phase.IDLE),
            write_port.flush.eq(phase != Phase.RUN),
            write_port.forgive.eq(phase == Phase.IDLE),
            controller.fetched.eq(descriptor.done),
            controller.malformed.eq(descriptor.malformed),
            controller.checked.eq(checker.done),
            controller.check_fault.eq(checker.fault),
            controller.m4_words.eq(descriptor.m4_words),
            controller.keeps.eq(planner.keeps),
            controller.produces.eq(planner.produces),
            controller.job_done.eq(datapath.done),
            controller.job_fault.eq(datapath.fault),
            controller.bus_idle.eq(read_port.idle & write_port.idle),
            controller.bus_error.eq(read_port.error | write_port.error),
            counters.phase.eq(phase),
            counters.activity.eq(datapath.activity),
            counters.read_beats.eq(read_port.arrived),
            counters.write_beat.eq(fires(write_port.w)),
            counters.task.eq(registers.log_task),
            counters.counter.eq(registers.log_counter),
            registers.logged.eq(counters.logged),
            registers.logging.eq(counters.busy),
            registers.log_value.eq(counters.value),
        ]

    def _wire_master(self, m: Module, read_port: ReadPort, write_port: WritePort) -> None:
        def pin(name: str) -> Any:
            return getattr(self, f"m_axi_{name}")

        for channel, port in (("ar", read_port.ar), ("aw", write_port.aw), ("w", write_port.w)):
            m.d.comb += [
                pin(channel + name).eq(port.payload[name]) for name, _ in port.payload.shape()
            ]
            m.d.comb += [
                pin(channel + "valid").eq(port.valid),
                port.ready.eq(pin(channel + "ready")),
            ]
        for channel in ("ar", "aw"):
            m.d.comb += [
                pin(channel + "size").eq(exact_log2(self.config.bus_bytes)),
                pin(channel + "burst").eq(axi.BURST_INCR),
                pin(channel + "cache").eq(axi.CACHE_BUFFERABLE_MODIFIABLE),
            ]
        r, b = read_port.r, write_port.b
        m.d.comb += [r.payload[name].eq(pin("r" + name)) for name, _ in r.payload.shape()]
        m.d.comb += [
            r.valid.eq(self.m_axi_rvalid),
            self.m_axi_rready.eq(r.ready),
            b.valid.eq(self.m_axi_bvalid),
            b.payload.eq(self.m_axi_bresp),
            self.m_axi_bready.eq(1),
        ]
