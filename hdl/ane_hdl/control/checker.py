"""Refuses a task before it writes anything."""

from amaranth.hdl import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib.wiring import In, Out

from ane_golden.regmap.modes import DMA_ALIGNMENT, L2_ALIGNMENT, Fault
from ane_hdl.config import Config
from ane_hdl.control.task_decode import TaskDecode
from ane_hdl.control.task_registers import Bars, TaskFields
from ane_hdl.job import Coordinate, View
from ane_hdl.lib.address import locate, stored_axes
from ane_hdl.lib.block import Block
from ane_hdl.lib.pipeline import Pipeline


class Checker(Block):
    """Checks the modes, then each tensor's alignment and the address of its last byte.

    Latency: `done` rises 8 cycles after the end of a reset, and `fault` is valid with it.
    """

    module_name = "checker"

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {"task": In(TaskFields), "bars": In(Bars), "done": Out(1), "fault": Out(3)}
        )

    def build(self, m: Module) -> None:
        t, d = self.task, TaskDecode(self.task, self.bars)
        source = d.last_of(d.in_channels, d.in_height, d.in_width)
        source2 = d.last_of(t.out_channels, Mux(d.has_gain, 2, t.out_height), t.out_width)
        plane = (Mux(d.reduces, 1, size) for size in (t.out_height, t.out_width))
        tensors = [
            (1, d.source1(), source),
            (d.keeps_source, d.kept_source(), source),
            (d.has_source2, d.source2(), source2),
            (1, d.result(), d.last_of(t.out_channels, *plane)),
        ]
        index = Signal(range(len(tensors) + 1))
        p = Pipeline(m, index != len(tensors), last=index == len(tensors) - 1)
        m.d.sync += index.eq(index + p.valid)
        used, view, corner = (
            Array(map(Value.cast, column))[index[:2]] for column in zip(*tensors, strict=True)
        )
        p.stage(
            used=Value.cast(used),
            view=View(Value.cast(view)),
            corner=Coordinate(Value.cast(corner)),
        )

        view = p.view
        steps = stored_axes(view, p.corner)[:3]
        strides = (view.group_stride, view.channel_stride, view.row_stride)
        low_bits = view.base
        for step, stride in zip(steps, strides, strict=True):
            low_bits = low_bits | Mux(step == 0, 0, stride)
        p.wire(
            "misaligned", (low_bits & Mux(view.in_l2, L2_ALIGNMENT - 1, DMA_ALIGNMENT - 1)).any()
        )
        p.wire("in_l2", view.in_l2)
        locate(p, view, p.corner, 2)

        unicast_inputs = Signal(33)
        zero = Signal()
        unimplemented = Signal()
        with m.If(~self.done):
            m.d.sync += [
                unicast_inputs.eq(t.out_channels * t.unicast_channels),
                zero.eq(d.zero_dimension()),
                unimplemented.eq(d.unimplemented(unicast_inputs)),
            ]
        misaligned = Signal()
        past_l2 = Signal()
        past_memory = Signal()
        found = Cat(
            p.misaligned,
            p.in_l2 & (p.address >= self.config.l2_bytes),
            ~p.in_l2 & p.address[32:].any(),
        )
        flags, last = Cat(misaligned, past_l2, past_memory), p.last
        with m.If(p.valid & p.used):
            m.d.sync += flags.eq(flags | found)
        with m.If(p.valid & last):
            m.d.sync += self.done.eq(1)

        # The last that holds wins.
        for flag, fault in (
            (past_memory, Fault.BUS_ERROR),
            (past_l2, Fault.L2_RANGE),
            (misaligned, Fault.MISALIGNED),
            (unimplemented, Fault.UNIMPLEMENTED_MODE),
            (zero, Fault.ZERO_DIMENSION),
        ):
            with m.If(flag):
                m.d.comb += self.fault.eq(fault)
