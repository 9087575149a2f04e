"""Steps through a submission's tasks."""

from amaranth.hdl import Array, Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ane_golden.regmap.modes import BAR_COUNT, Fault
from ane_golden.regmap.phase import Phase
from ane_golden.regmap.task import HEADER_WORDS
from ane_hdl.control import planner
from ane_hdl.control.task_registers import Bars
from ane_hdl.lib.block import Block

Submission = data.StructLayout({"address": 32, "words": 17, "tasks": 16})
Outcome = data.StructLayout({"fault": 3, "tasks": 16, "task_id": 16, "address": 32})
"""How a submission ended: the tasks that finished, and the last one that started."""

BarPort = wiring.Signature({"index": Out(range(BAR_COUNT)), "value": In(32)})
"""The running queue's BARs. `value` follows `index` by one cycle."""

_HEADER_PORTS = {
    "task_id": In(16),
    "next_words": In(9),
    "next_offset": In(32),
    **{f"{name}_bar": In(range(BAR_COUNT)) for name in Bars.members},
}
HEADER_FIELDS = tuple(_HEADER_PORTS)


class Controller(Block):
    """Fetches, checks, plans and runs one task at a time.

    Nothing of a task is read until every write of the one before is acknowledged, so a task sees
    all earlier results, in its kernels and its descriptor too. The datapath is held in reset
    outside RUN: that is also how a fault stops it, and why the next submission starts clean.
    """

    module_name = "controller"

    def __init__(self) -> None:
        super().__init__(
            {
                "submission": In(stream.Signature(Submission)),
                "outcome": Out(stream.Signature(Outcome, always_ready=True)),
                "bar_port": Out(BarPort),
                "bars": Out(Bars),
                **_HEADER_PORTS,
                "phase": Out(Phase),
                "descriptor": Out(Submission),
                "fetched": In(1),
                "malformed": In(1),
                "checked": In(1),
                "check_fault": In(3),
                "has_copy": In(1),
                "keeping": Out(1),
                "job_done": In(1),
                "job_fault": In(3),
                "bus_idle": In(1),
                "bus_error": In(1),
            }
        )

    def build(self, m: Module) -> None:
        phase, descriptor = self.phase, self.descriptor
        fault = Signal(3)
        finished = Signal(16)
        first_bar = Signal(32)
        wait = Signal(3)
        m.d.sync += wait.eq(wait + 1)

        def go(to: Phase | int) -> None:
            m.d.sync += [phase.eq(to), wait.eq(0)]

        def stop(cause: Fault | Signal) -> None:
            m.d.sync += fault.eq(cause)
            go(Phase.SETTLE)

        targets = [*(getattr(self.bars, name) for name in Bars.members), first_bar]
        numbers = [*(getattr(self, f"{name}_bar") for name in Bars.members), 0]
        outcome = self.outcome.payload
        m.d.comb += [
            self.bar_port.index.eq(Array(numbers)[wait]),
            self.submission.ready.eq(phase == Phase.IDLE),
            self.outcome.valid.eq(phase == Phase.REPORT),
            outcome.fault.eq(fault),
            outcome.tasks.eq(finished),
            outcome.task_id.eq(self.task_id),
            outcome.address.eq(descriptor.address),
        ]

        with m.Switch(phase):
            with m.Case(Phase.IDLE), m.If(self.submission.valid):
                m.d.sync += [descriptor.eq(self.submission.payload), fault.eq(0), finished.eq(0)]
                go(Phase.START)
            with m.Case(Phase.START):
                with m.If(descriptor.tasks == 0):
                    go(Phase.REPORT)
                with m.Elif(descriptor.address[:2].any()):
                    stop(Fault.MISALIGNED)
                with m.Elif(descriptor.words < HEADER_WORDS):
                    stop(Fault.MALFORMED_PACKET)
                with m.Else():
                    go(Phase.FETCH)
            with m.Case(Phase.FETCH):
                with m.If(self.malformed):
                    stop(Fault.MALFORMED_PACKET)
                with m.Elif(self.bus_error):
                    stop(Fault.BUS_ERROR)
                with m.Elif(self.fetched):
                    go(Phase.BARS)
            with m.Case(Phase.BARS):
                for index, target in enumerate(targets):
                    with m.If(wait == index + 1):
                        m.d.sync += target.eq(self.bar_port.value)
                with m.If(wait == len(targets)):
                    go(Phase.CHECK)
            with m.Case(Phase.CHECK), m.If(self.checked & self.bus_idle):
                m.d.sync += self.keeping.eq(self.has_copy)
                with m.If(self.check_fault != Fault.NONE):
                    stop(self.check_fault)
                with m.Else():
                    go(Phase.PLAN)
            with m.Case(Phase.PLAN), m.If(wait == planner.LATENCY):
                go(Phase.RUN)
            with m.Case(Phase.RUN):
                with m.If(self.job_fault != Fault.NONE):
                    stop(self.job_fault)
                with m.Elif(self.job_done | self.bus_error):
                    go(Phase.SETTLE)
            # Two cycles let the datapath's reset reach the ports.
            with m.Case(Phase.SETTLE), m.If(self.bus_idle & (wait >= 2)):
                with m.If(fault != Fault.NONE):
                    go(Phase.REPORT)
                with m.Elif(self.bus_error):
                    m.d.sync += fault.eq(Fault.BUS_ERROR)
                with m.Elif(self.keeping):
                    m.d.sync += self.keeping.eq(0)
                    go(Phase.PLAN)
                with m.Else():
                    m.d.sync += finished.eq(finished + 1)
                    go(Phase.NEXT)
            with m.Case(Phase.NEXT):
                with m.If(finished == descriptor.tasks):
                    go(Phase.REPORT)
                with m.Else():
                    m.d.sync += [
                        descriptor.address.eq(first_bar + self.next_offset),
                        descriptor.words.eq(self.next_words + 1),
                    ]
                    go(Phase.START)
            with m.Case(Phase.REPORT):
                go(Phase.IDLE)
