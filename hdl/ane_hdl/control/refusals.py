"""The combinations of a task's registers that the engine refuses."""

from typing import Any

from amaranth.hdl import Cat, Mux, Value

from ane_golden.regmap.modes import (
    FP16_ONE,
    FP32_CONSTANT_SPARE_BITS,
    INTERLEAVES,
    LOGICAL_CORES,
    MAX_OCG_SIZE,
    PALETTE_INDEX_BITS,
    UPSAMPLES,
    FinalFunction,
    Format,
    Nonlinear,
    OpMode,
    Padding,
    PlanarOp,
    Reduction,
    SecondOperand,
    TaskType,
)
from ane_hdl.control.task_decode import SOURCE_ROLES, TaskDecode
from ane_hdl.control.task_registers import unlisted


def _any(*conditions: Any) -> Value:
    return Cat(conditions).any()


def zero_dimension(d: TaskDecode) -> Value:
    t = d.task
    window = (t.in_width, t.in_height, t.kernel_width, t.kernel_height, t.stride_x, t.stride_y)
    return _any(
        *(size == 0 for size in (t.out_width, t.out_height, t.out_channels, t.groups)),
        d.has_window & _any(*(size == 0 for size in window)),
        d.type0 & ((t.in_channels == 0) | t.unicast & (t.unicast_channels == 0)),
    )


def unimplemented(d: TaskDecode, unicast_inputs: Value) -> Value:
    """`unicast_inputs` is Cout times UnicastCin, which the caller multiplies in a register."""
    t = d.task
    return _any(
        unlisted(t.task_type, TaskType),
        *(_bad_tensor(d, role) for role in (*SOURCE_ROLES, "result")),
        d.has_window & unlisted(t.padding_mode, Padding),
        Mux(d.type0, _bad_type0(d, unicast_inputs), _bad_planar(d)),
    )


def bad_chain(d: TaskDecode, *, follows: Value, producer: Any, is_last: Value) -> Value:
    """`follows`: the task before this one, `producer`, chained its result."""
    t, result = d.task, d.view("result")
    as_producer = _any(
        is_last, d.consumes, ~d.type0 & ~d.elementwise, ~result.wide, result.transposed
    )
    plain_copy = Cat(
        d.type0 & (t.op_mode == OpMode.COPY),
        (t.stride_x == 1) & (t.stride_y == 1) & (t.pad_x == 0) & (t.pad_y == 0),
        d.extent("source1") == producer.result,
    ).all()
    as_consumer = [
        Mux(producer.type0, ~d.elementwise | d.has_gain & d.chained("source2"), ~plain_copy),
        d.extent("result") != producer.result,
    ]
    for role in SOURCE_ROLES:
        view = d.view(role)
        altered = _any(
            ~view.wide, view.transposed, view.broadcast_w, view.broadcast_h, view.broadcast_c
        )
        as_consumer += [d.chained(role) & altered, view.fp32]
    return _any(d.produces & as_producer, follows != d.consumes, follows & _any(*as_consumer))


def _bad_tensor(d: TaskDecode, role: str) -> Value:
    form, fp32, interleave = d.field(role, "format"), d.field(role, "fp32"), d.interleave(role)
    by_dma = _any(
        ~d.field(role, "bar_enable"),
        unlisted(interleave, INTERLEAVES),
        fp32 & (form != Format.FP16),
        (fp32 | (form != Format.FP16)) & (interleave != 1),
    )
    return d.uses(role) & unlisted(form, Format) | d.by_dma(role) & by_dma


def _bad_type0(d: TaskDecode, unicast_inputs: Value) -> Value:
    t = d.task
    one_tap = t.unicast & (t.kernel_width == 1) & (t.kernel_height == 1)
    without_cores = _any(
        ~t.kernel_mode, t.bias_mode, d.double_x, d.double_y, d.own_tables & (t.ocg_size != 0)
    )
    return _any(
        unlisted(t.upsample_x, UPSAMPLES) | unlisted(t.upsample_y, UPSAMPLES),
        t.ocg_size + d.double_x + d.double_y > MAX_OCG_SIZE,
        t.active_ne >= LOGICAL_CORES.bit_length(),
        unlisted(t.nonlinear_mode, Nonlinear) | unlisted(t.op_mode, OpMode),
        t.product != (t.op_mode == OpMode.PRODUCT),
        (t.padding_mode == Padding.LOWEST) & (t.op_mode != OpMode.MAXIMUM),
        (d.streamed | d.own_tables) & ~t.kernel_bar_enable,
        d.shared_table & ~t.table_bar_enable,
        t.unicast & ((t.ocg_size != 0) | (unicast_inputs > t.in_channels)),
        ~d.convolves & without_cores,
        (t.op_mode == OpMode.COPY) & ~(one_tap & (t.unicast_channels == 1)),
        t.product & ~(one_tap & (t.unicast_channels == 2) & (t.acc_bias == 0)),
        Mux(d.integer, t.acc_bias != 0, t.channel_scales),
        d.stored & _bad_weights(d),
    )


def _bad_weights(d: TaskDecode) -> Value:
    t = d.task
    byte_weights = t.kernel_format != Format.FP16
    bad_indices = (t.index_width != PALETTE_INDEX_BITS) | t.sparse
    return _any(
        unlisted(t.kernel_format, Format),
        d.integer & ~byte_weights,
        Mux(t.mask_only, ~t.palette | ~t.sparse, t.palette & bad_indices),
        t.palette & (byte_weights | t.strided_kernel),
    )


def _bad_planar(d: TaskDecode) -> Value:
    t = d.task
    spare = slice(FP32_CONSTANT_SPARE_BITS)
    too_precise = _any(
        t.planar_bias32[spare], t.planar_scale32[spare], d.reduces & t.epsilon32[spare].any()
    )
    bad_reduction = _any(
        unlisted(t.reduction, Reduction), unlisted(t.final_function, FinalFunction), t.not_zero
    )
    bad_pooling = _any(
        t.reduction != Reduction.MAXIMUM,
        t.planar_op != PlanarOp.ADD,
        (t.pre_scale != FP16_ONE) | t.negate_source1,
        (t.upsample_x != 1) | (t.upsample_y != 1),
    )
    return _any(
        unlisted(t.planar_op, PlanarOp) | unlisted(t.second_operand, SecondOperand),
        ~d.has_source2 & (t.second_operand != SecondOperand.ZERO),
        t.fp32_constants & too_precise,
        d.reduces & bad_reduction,
        d.pools & bad_pooling,
    )
