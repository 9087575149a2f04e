"""One task in one line, as a person would say it."""

from collections.abc import Iterator, Mapping

import numpy as np

from ane_golden.checks import check_modes
from ane_golden.errors import TaskFault
from ane_golden.extension import type_name
from ane_golden.regmap.modes import (
    FP16_ONE,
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
from ane_golden.task import Task
from ane_golden.tensor import Tensor

_FORMULAS: dict[int, str] = {
    PlanarOp.ADD: "{a} + {b}",
    PlanarOp.MULTIPLY: "{a} * {b}",
    PlanarOp.MAXIMUM: "max({a}, {b})",
    PlanarOp.MINIMUM: "min({a}, {b})",
    PlanarOp.SQUARED_SUM: "({a} + {b})^2",
}


def describe_task(task: Task) -> str:
    """One line, such as "conv 3x3, 64 to 64, stride 2, bias, ReLU, DRAM to L2"."""
    try:
        check_modes(task)
    except TaskFault as fault:
        return f"refused, {fault}"
    parts = list(_core_parts(task) if task.on_cores else _planar_parts(task))
    sources = (_place(t, "the previous task") for t in (task.source1, task.source2) if t)
    parts.append(f"{' and '.join(sources)} to {_place(task.result, 'the next task')}")
    kept = {"source kept in L2": task.kept_source1, "source 2 kept in L2": task.kept_source2}
    return ", ".join([*parts, *_present(kept)])


def by(*sizes: int) -> str:
    return "x".join(map(str, sizes))


def _present(optional: Mapping[str, object]) -> list[str]:
    return [text for text, present in optional.items() if present]


def _place(tensor: Tensor, neighbour: str) -> str:
    if tensor.chained:
        return neighbour
    notes = {
        type_name(tensor): tensor.format != Format.FP16 or tensor.fp32,
        "transposed": tensor.transposed,
        f"interleave {tensor.interleave}": tensor.interleave > 1,
        f"from column {tensor.first_column}": tensor.first_column,
        "wrapping": tensor.wraps,
    }
    text = " ".join(_present(notes))
    return ("L2" if tensor.in_l2 else "DRAM") + (f" ({text})" if text else "")


def _half(bits: int) -> float:
    return float(np.uint16(bits).view(np.float16))


def _single(bits: int) -> float:
    return float(np.uint32(bits).view(np.float32))


def _broadcasts(label: str, tensor: Tensor, shape: tuple[int, ...]) -> Iterator[str]:
    pairs = zip("CHW", tensor.shape[1:], shape[1:], strict=True)
    if axes := "".join(axis for axis, own, full in pairs if own < full):
        yield f"{label} broadcast along {axes}"


def _window_parts(task: Task) -> Iterator[str]:
    if task.groups > 1:
        yield f"{task.groups} groups"
    if task.stride_y * task.stride_x > 1:
        square = task.stride_y == task.stride_x
        yield f"stride {task.stride_x if square else by(task.stride_y, task.stride_x)}"
    if task.spread > 1:
        yield f"spread over {by(*task.upsample)}"
    if task.padding_mode == Padding.EDGE:
        yield "edges repeated"
    elif task.pools and task.padding_mode == Padding.ZEROS:
        yield "zero padding"
    yield from _broadcasts("source", task.source1, task.in_shape)


def _core_parts(task: Task) -> Iterator[str]:
    window = by(task.kernel_height, task.kernel_width)
    depthwise = task.unicast and task.unicast_channels == 1
    if task.op_mode == OpMode.COPY:
        yield f"copy {by(*task.out_shape[1:])}"
    elif task.op_mode == OpMode.PRODUCT:
        yield f"product of channel pairs, {by(*task.out_shape[1:])}"
    else:
        if task.stores_weights:
            yield f"{'depthwise conv' if depthwise else 'conv'} {window}"
        else:
            verb = "sum" if task.accumulates else "max"
            yield f"{verb} pool {window}" if depthwise else f"{verb} over channels {window}"
        yield f"{task.in_channels} to {task.out_channels}"
        if task.unicast and not depthwise:
            yield f"{task.unicast_channels} inputs each"
    yield from _window_parts(task)
    if task.stores_weights:
        narrow = task.kernel_format != Format.FP16 and not task.integer_mode
        yield from _present(
            {
                "mask-only": task.mask_only,
                "4-bit palette": task.palette and not task.mask_only,
                f"{Format(task.kernel_format).name.lower()} weights": narrow,
                "strided kernel": task.strided_kernel,
            }
        )
    scaled = task.post_scale != FP16_ONE and not task.channel_scales
    yield from _present(
        {
            "ReLU on the source": task.source1_relu,
            "bias": task.bias_mode,
            f"plus {_half(task.acc_bias):.4g}": task.acc_bias,
            "channel scales": task.channel_scales,
            f"times {_half(task.post_scale):.4g}": scaled,
            f"shift {task.post_right_shift}": task.post_right_shift,
            "ReLU": task.nonlinear_mode == Nonlinear.RELU,
            "shared table" if task.shares_table else "table": task.has_table,
        }
    )


def _formula(task: Task) -> str:
    a = "relu(a)" if task.source1_relu else "a"
    if task.pre_scale != FP16_ONE:
        a = f"({_half(task.pre_scale):.4g} * {a})"
    b = "-" * (task.second_operand == SecondOperand.NEGATED_SOURCE)
    b += "relu(b)" if task.source2_relu else "b"
    a, b = "-" * task.negate_source1 + a, b if task.second_operand else "0"
    return _FORMULAS[task.planar_op].format(a=a, b=b).replace(" + 0", "").replace("+ -", "- ")


def _planar_parts(task: Task) -> Iterator[str]:
    if task.pools:
        yield f"planar max pool {by(task.kernel_height, task.kernel_width)}"
        yield f"{task.out_channels} channels"
        yield from _window_parts(task)
        yield from _present({"ReLU on the source": task.source1_relu})
    else:
        verb = "sum" if task.reduction == Reduction.SUM else "max"
        yield f"{f'{verb} over HxW of' if task.reduces else 'element-wise'} {_formula(task)}"
        yield by(*task.out_shape[task.groups == 1 :])
        yield from _broadcasts("a", task.source1, task.out_shape)
    if task.task_type == TaskType.OFFSET_GAIN:
        yield "b and a gain for each channel"
    elif task.source2:
        yield from _broadcasts("b", task.source2, task.out_shape)
    scale, bias, epsilon = (
        _single(getattr(task, f"{name}32")) if task.fp32_constants else _half(getattr(task, name))
        for name in ("planar_scale", "planar_bias", "epsilon")
    )
    optional: dict[str, object] = {
        f"times {scale:.4g}": scale != 1,
        f"plus {bias:.4g}": bias,
        "abs": task.planar_abs,
        "ReLU": task.planar_relu,
        "not zero": task.not_zero,
    }
    if task.reduces:
        optional |= {
            f"result times {_single(task.final_scale):.4g}": _single(task.final_scale) != 1,
            f"epsilon {epsilon:.4g}": epsilon,
            "reciprocal": task.final_function == FinalFunction.RECIPROCAL,
            "inverse square root": task.final_function == FinalFunction.RSQRT,
        }
    yield from _present(optional)
