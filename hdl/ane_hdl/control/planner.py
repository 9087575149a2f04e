"""Turns a task's registers into a job."""

from typing import Any

from amaranth.hdl import Module, Mux, Value
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ane_golden.regmap.modes import (
    FP16_ONE,
    Format,
    OpMode,
    PlanarOp,
    Reduction,
    SecondOperand,
)
from ane_hdl.config import Config
from ane_hdl.control.task_decode import TaskDecode
from ane_hdl.control.task_registers import Bars, TaskFields
from ane_hdl.job import (
    Axis,
    CoefficientBlock,
    Encoding,
    FinishSettings,
    Job,
    KernelSettings,
    Kind,
    Loops,
    PlanarSettings,
    ReduceSettings,
    Strip,
    strided,
)
from ane_hdl.lib.block import Block
from ane_hdl.lib.pipeline import changed, pack

LATENCY = 3


class Planner(Block):
    """Latency: `job` is valid after LATENCY cycles of `plan`, and then holds.

    keeping: plan the copy of source 1 into L2 that precedes the task, in place of the task
    has_copy: the task asks for that copy
    """

    module_name = "planner"

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "task": In(TaskFields),
                "bars": In(Bars),
                "plan": In(1),
                "keeping": In(1),
                "has_copy": Out(1),
                "job": Out(Job),
            }
        )

    def build(self, m: Module) -> None:
        job, d = self.job, TaskDecode(self.task, self.bars)
        m.d.comb += [self.has_copy.eq(d.keeps_source), job.kernel_bar.eq(self.bars.kernel)]
        for core, block in enumerate(job.blocks):
            size = Mux(self.task.coeff_enable[core], self.task.coeff_size[core], 0)
            m.d.comb += block.eq(
                pack(CoefficientBlock, address=self.task.coeff_base[core], size=size)
            )

        with m.If(self.plan):
            with m.If(self.keeping):
                m.d.sync += self._copy(d)
            with m.Else():
                m.d.sync += [*self._loops(d), *self._tensors(d), *self._arithmetic(d)]
            narrow_width = job.x.output[: exact_log2(self.config.lanes)]
            for strip, width in zip(job.strips, (self.config.lanes, narrow_width), strict=True):
                m.d.sync += strip.eq(self._strip(width, strip.columns))

    def _strip(self, width: Any, columns: Value) -> Any:
        """A window's row may start anywhere in a bus word, and takes whole words in the buffer."""
        x, beat = self.job.x, self.config.bus_bytes
        all_wide = self.job.encodings[0].wide & self.job.encodings[1].wide
        pitch = Mux(all_wide, (columns + beat - 2) & -(beat // 2), (columns + 2 * beat - 2) & -beat)
        reach = strided(width, x)
        return pack(
            Strip, width=width, reach=reach, columns=reach - x.stride + x.kernel, pitch=pitch
        )

    def _loops(self, d: TaskDecode) -> list[Any]:
        t, job = self.task, self.job
        type0_inputs = Mux(t.unicast, t.unicast_channels, t.in_channels)
        loops = pack(
            Loops,
            kind=Mux(d.convolves, Kind.CORES, Mux(d.type0, Kind.POOL, Kind.PLANAR)),
            groups=t.groups,
            channels=t.out_channels,
            inputs=Mux(d.type0, type0_inputs, 1 + d.has_source2 + d.has_gain),
            unicast=t.unicast,
            ocg_size=t.ocg_size,
            active_ne=t.active_ne,
            blocked=~d.convolves & ~d.reduces & d.result().transposed,
        )
        axes = (
            (job.x, d.in_width, t.out_width, t.kernel_width, t.stride_x, t.pad_x),
            (job.y, d.in_height, t.out_height, t.kernel_height, t.stride_y, t.pad_y),
        )
        return [job.loops.eq(loops), job.pad_lowest.eq(d.type0 & (t.op_mode == OpMode.MAXIMUM))] + [
            axis.eq(
                pack(
                    Axis,
                    input=size_in,
                    output=size_out,
                    kernel=Mux(d.type0, kernel, 1),
                    stride=Mux(d.type0, stride, 1),
                    pad=Mux(d.type0, pad, 0),
                )
            )
            for axis, size_in, size_out, kernel, stride, pad in axes
        ]

    def _tensors(self, d: TaskDecode) -> list[Any]:
        job, source2 = self.job, d.source2()
        second = job.sources[1]
        return [
            job.sources[0].eq(d.source1()),
            # A type-4 source is two tensors of one row each: the operands, then the gains.
            second.eq(changed(source2, broadcast_h=source2.broadcast_h | d.has_gain)),
            job.sources[2].eq(changed(second, base=second.base + second.row_stride)),
            job.result.eq(d.result()),
            job.encodings[0].eq(d.encoding("source1")),
            job.encodings[1].eq(Mux(d.has_source2, d.encoding("source2"), d.encoding("source1"))),
        ]

    def _arithmetic(self, d: TaskDecode) -> list[Any]:
        t, job = self.task, self.job
        kernel = pack(
            KernelSettings,
            on_cores=d.convolves,
            streamed=d.streamed,
            stored=d.stored,
            integer=d.integer,
            signed=t.kernel_format == Format.INT8,
            sparse=d.stored & t.sparse,
            mask_only=d.stored & t.mask_only,
            bias=d.convolves & t.bias_mode,
            scales=d.convolves & t.channel_scales,
            palette=t.palette,
            table=d.has_table,
            acc_bias=t.acc_bias,
        )
        planar = pack(
            PlanarSettings,
            op=t.planar_op,
            negate_a=t.negate_source1,
            second_operand=t.second_operand,
            gain=d.has_gain,
            scale=t.planar_scale,
            bias=t.planar_bias,
            absolute=t.planar_abs,
            relu=t.planar_relu,
            reducing=d.reduces,
        )
        reduce = pack(
            ReduceSettings,
            maximum=t.reduction == Reduction.MAXIMUM,
            function=t.final_function,
            epsilon=t.epsilon,
            scale=t.final_scale,
        )
        finish = pack(
            FinishSettings,
            scale=t.post_scale,
            right_shift=t.post_right_shift,
            nonlinear=t.nonlinear_mode,
            result=d.encoding("result"),
        )
        return [
            job.kernel.eq(kernel),
            job.planar.eq(Mux(d.type0, _add_only(), planar)),
            job.reduce.eq(reduce),
            job.finish.eq(finish),
        ]

    def _copy(self, d: TaskDecode) -> list[Any]:
        """Source 1 as it is stored: a transposed tensor is copied as its plain twin."""
        job, source = self.job, d.source1()
        channels = Mux(source.broadcast_c, 1, d.in_channels)
        columns = Mux(source.broadcast_w, 1, d.in_width)
        rows = Mux(source.broadcast_h, 1, d.in_height)
        loops = pack(
            Loops,
            kind=Kind.POOL,
            groups=self.task.groups,
            channels=Mux(source.transposed, columns, channels),
            inputs=1,
            unicast=1,
        )
        plain = dict.fromkeys(("transposed", "broadcast_w", "broadcast_h", "broadcast_c"), 0)
        # Any 8-bit value survives the arithmetic; FP16 goes round it, to keep NaNs and -0.
        encoding = pack(Encoding, wide=source.wide)
        sizes = ((job.x, Mux(source.transposed, channels, columns)), (job.y, rows))
        return [
            job.loops.eq(loops),
            *(axis.eq(pack(Axis, input=n, output=n, kernel=1, stride=1)) for axis, n in sizes),
            job.sources[0].eq(changed(source, **plain)),
            job.result.eq(changed(d.kept_source(), **plain)),
            *(port.eq(encoding) for port in job.encodings),
            job.kernel.eq(0),
            job.planar.eq(_add_only()),
            job.finish.eq(pack(FinishSettings, raw=source.wide, scale=FP16_ONE, result=encoding)),
        ]


def _add_only() -> Any:
    """The planar unit as the adder of AccBias."""
    return pack(
        PlanarSettings, op=PlanarOp.ADD, second_operand=SecondOperand.SOURCE, scale=FP16_ONE
    )
