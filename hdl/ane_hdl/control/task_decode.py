"""What a task's registers mean, and which combinations of them the engine refuses."""

from typing import Any

from amaranth.hdl import Cat, Mux, Value

from ane_golden.regmap.modes import (
    MAX_OCG_SIZE,
    FinalFunction,
    Format,
    Nonlinear,
    OpMode,
    PlanarOp,
    Reduction,
    ResultMode,
    SecondOperand,
    SourceMode,
    TaskType,
)
from ane_hdl.job import Coordinate, Encoding, View
from ane_hdl.lib.pipeline import pack

_MAX_ACTIVE_NE = 4


def _unlisted(field: Value, allowed: Any) -> Value:
    return ~field.matches(*map(int, allowed))


class TaskDecode:
    """Expressions over the task registers, which hold still while a task is checked and run."""

    def __init__(self, task: Any, bars: Any) -> None:
        self.task, self.bars = task, bars
        kind = task.task_type
        self.type0 = kind == TaskType.CORES
        self.convolves = self.type0 & (task.op_mode == OpMode.CONVOLUTION)
        self.has_gain = kind == TaskType.OFFSET_GAIN
        self.has_source2 = kind.matches(TaskType.BINARY, TaskType.REDUCE_BINARY) | self.has_gain
        self.reduces = kind.matches(TaskType.REDUCE_UNARY, TaskType.REDUCE_BINARY)
        self.keeps_source = task.source1_mode == SourceMode.DMA_AND_KEEP
        self.stored = self.convolves & ~task.kernel_mode
        self.integer = self.convolves & (task.source1_format != Format.FP16)
        self.has_table = self.type0 & (task.nonlinear_mode == Nonlinear.TABLE)
        self.streamed = self.stored | self.convolves & (task.bias_mode | task.channel_scales)
        self.in_width = Mux(self.type0, task.in_width, task.out_width)
        self.in_height = Mux(self.type0, task.in_height, task.out_height)
        self.in_channels = Mux(self.type0, task.in_channels, task.out_channels)

    def encoding(self, tensor: str) -> Any:
        form = getattr(self.task, f"{tensor}_format")
        return pack(
            Encoding,
            wide=form == Format.FP16,
            signed=form == Format.INT8,
            zero_point=getattr(self.task, f"{tensor}_zero_point"),
            relu=getattr(self.task, f"{tensor}_relu", 0),
        )

    def _view(self, tensor: str, in_l2: Any, **layout: Any) -> Any:
        def register(part: str, bar: Any = 0) -> Value:
            l2, dma = (getattr(self.task, f"{side}_{tensor}_{part}") for side in ("l2", "dma"))
            return Mux(in_l2, l2, dma + bar)

        strides = {
            part: register(part) for part in ("group_stride", "channel_stride", "row_stride")
        }
        base = register("base", getattr(self.bars, tensor))
        wide = self.encoding(tensor).wide
        return pack(View, base=base, in_l2=in_l2, wide=wide, **strides, **layout)

    def _source(self, tensor: str, in_l2: Any) -> Any:
        bits = ("transposed", "broadcast_w", "broadcast_h", "broadcast_c")
        layout = {bit: getattr(self.task, f"{tensor}_{bit}") for bit in bits}
        if tensor == "source2":
            layout["broadcast_w"] |= self.has_gain
            layout["broadcast_h"] &= ~self.has_gain
        return self._view(tensor, in_l2, **layout)

    def source1(self) -> Any:
        return self._source("source1", self.task.source1_mode == SourceMode.L2)

    def kept_source(self) -> Any:
        return self._source("source1", 1)

    def source2(self) -> Any:
        return self._source("source2", ~self.task.source2_dma)

    def result(self) -> Any:
        task = self.task
        transposed = Mux(self.type0, task.cores_transposed, task.planar_transposed)
        return self._view("result", task.result_mode == ResultMode.L2, transposed=transposed)

    def last_of(self, channels: Any, height: Any, width: Any) -> Any:
        """The coordinate of a tensor's last element."""
        group = self.task.groups - 1
        return pack(Coordinate, group=group, channel=channels - 1, row=height - 1, column=width - 1)

    def zero_dimension(self) -> Value:
        t = self.task
        always = (t.out_width, t.out_height, t.out_channels, t.groups)
        in_type0 = [t.in_width, t.in_height, t.in_channels, t.kernel_width, t.kernel_height]
        in_type0 += [t.stride_x, t.stride_y, Cat(t.unicast_channels, ~t.unicast)]
        return (
            Cat(size == 0 for size in always).any()
            | self.type0 & Cat(size == 0 for size in in_type0).any()
        )

    def unimplemented(self, unicast_inputs: Value) -> Value:
        """`unicast_inputs` is Cout times UnicastCin, which the caller multiplies in a register."""
        t = self.task
        source_dma, result_dma = t.source1_mode != SourceMode.L2, t.result_mode != ResultMode.L2
        in_any_task = Cat(
            _unlisted(t.task_type, TaskType),
            _unlisted(t.source1_mode, SourceMode),
            _unlisted(t.result_mode, ResultMode),
            _unlisted(t.source1_format, Format),
            _unlisted(t.result_format, Format),
            self.has_source2 & _unlisted(t.source2_format, Format),
            source_dma & (~t.source1_bar_enable | (t.source_interleave != 1)),
            result_dma & (~t.result_bar_enable | (t.result_interleave != 1)),
            self.has_source2 & t.source2_dma & ~t.source2_bar_enable,
        )
        specific = Mux(self.type0, self._bad_type0(unicast_inputs), self._bad_planar())
        return in_any_task.any() | specific

    def _bad_type0(self, unicast_inputs: Value) -> Value:
        t = self.task
        one_element = (t.unicast_channels == 1) & (t.kernel_width == 1) & (t.kernel_height == 1)
        byte_weights = t.kernel_format != Format.FP16
        bad_weights = Cat(
            _unlisted(t.kernel_format, Format),
            byte_weights != self.integer,
            t.palette != t.mask_only,
            t.mask_only & (~t.sparse | byte_weights),
        )
        return Cat(
            (t.upsample_x != 1) | (t.upsample_y != 1),
            (t.ocg_size > MAX_OCG_SIZE) | (t.active_ne > _MAX_ACTIVE_NE),
            _unlisted(t.nonlinear_mode, Nonlinear) | _unlisted(t.op_mode, OpMode),
            (self.streamed | self.has_table) & ~t.kernel_bar_enable,
            t.unicast & ((t.ocg_size != 0) | (unicast_inputs > t.in_channels)),
            ~self.convolves & (~t.kernel_mode | t.bias_mode | self.has_table & (t.ocg_size != 0)),
            (t.op_mode == OpMode.COPY) & ~(t.unicast & one_element),
            Mux(self.integer, t.acc_bias != 0, t.channel_scales),
            self.stored & bad_weights.any(),
        ).any()

    def _bad_planar(self) -> Value:
        t = self.task
        bad_reduction = _unlisted(t.reduction, Reduction) | _unlisted(
            t.final_function, FinalFunction
        )
        return Cat(
            _unlisted(t.planar_op, PlanarOp) | _unlisted(t.second_operand, SecondOperand),
            ~self.has_source2 & (t.second_operand != SecondOperand.ZERO),
            self.reduces & bad_reduction,
        ).any()
