"""Programs as a person would say them, as text or as JSON."""

from collections.abc import Iterator
from textwrap import fill
from typing import Any

import numpy as np

from ane_golden.checks import check_modes
from ane_golden.errors import TaskFault
from ane_golden.extension import port_to_json, tensor_to_json
from ane_golden.program import Program
from ane_golden.regmap.modes import (
    FP16_ONE,
    FinalFunction,
    Format,
    Nonlinear,
    OpMode,
    PlanarOp,
    Reduction,
    SecondOperand,
    TaskType,
)
from ane_golden.regmap.task import HEADER, REGISTERS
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
    sources = " and ".join(_place(t) for t in (task.source1, task.source2) if t is not None)
    parts.append(f"{sources} to {_place(task.result)}")
    if task.kept_source1:
        parts.append("source kept in L2")
    return ", ".join(parts)


def disassemble_json(program: Program) -> dict[str, Any]:
    """Ports, sizes, and each task's summary, tensors and register fields."""
    return {
        "version": 1,
        "inputs": [port_to_json(port) for port in program.inputs],
        "outputs": [port_to_json(port) for port in program.outputs],
        "constant_bytes": len(program.constants),
        "l2_bytes": program.l2_bytes,
        "tasks": [
            {
                "index": index,
                "offset": offset,
                "bytes": size,
                "summary": describe_task(task),
                "tensors": {name: tensor_to_json(t) for name, t in _tensors(task).items()},
                "fields": task.fields(),
            }
            for index, (offset, size, task) in enumerate(program.chain())
        ],
    }


def disassemble(program: Program, *, fields: bool = False) -> str:
    """A line for each port and task; with `fields`, every tensor and register field too."""
    lines = [
        f"{program.task_count} task(s), {len(program.constants)} bytes of constants, "
        f"{program.l2_bytes} bytes of L2"
    ]
    for kind, ports in (("input", program.inputs), ("output", program.outputs)):
        for port in ports:
            name = port.name if port.name.isprintable() else repr(port.name)
            type_name = port.tensor.format.name.lower()
            lines.append(f"{kind} {name}: {type_name} {_by(*port.shape)}, BAR {port.bar}")
    for index, (_, _, task) in enumerate(program.chain()):
        lines.append(f"task {index}: {describe_task(task)}")
        if fields:
            lines += (f"    {name}: {_located(t)}" for name, t in _tensors(task).items())
            lines += _field_lines(task)
    return "\n".join(lines)


def _tensors(task: Task) -> dict[str, Tensor]:
    try:
        check_modes(task)
    except TaskFault:
        return {}
    return task.tensors()


def _field_lines(task: Task) -> Iterator[str]:
    values = task.fields()
    for register in (*HEADER, *REGISTERS):
        text = " ".join(f"{f.name}={values[f.name]}".replace(" ", "") for f in register.fields)
        yield fill(
            text,
            width=100,
            initial_indent=f"    {register.name:24}",
            subsequent_indent=" " * 28,
            break_long_words=False,
        )


def _by(*sizes: int) -> str:
    return "x".join(map(str, sizes))


def _located(tensor: Tensor) -> str:
    where = "L2" if tensor.in_l2 else f"BAR {tensor.bar}"
    return f"{_by(*tensor.shape)} at {where} + {tensor.offset:#x}, strides {tensor.strides}"


def _place(tensor: Tensor) -> str:
    notes = [] if tensor.format == Format.FP16 else [tensor.format.name.lower()]
    notes += ["transposed"] * tensor.transposed
    return ("L2" if tensor.in_l2 else "DRAM") + (f" ({' '.join(notes)})" if notes else "")


def _number(bits: int) -> str:
    return f"{float(np.uint16(bits).view(np.float16)):.4g}"


def _broadcasts(label: str, tensor: Tensor, shape: tuple[int, ...]) -> Iterator[str]:
    pairs = zip("CHW", tensor.shape[1:], shape[1:], strict=True)
    if axes := "".join(axis for axis, own, full in pairs if own < full):
        yield f"{label} broadcast along {axes}"


def _core_parts(task: Task) -> Iterator[str]:
    window = _by(task.kernel_height, task.kernel_width)
    depthwise = task.unicast and task.unicast_channels == 1
    if task.op_mode == OpMode.COPY:
        yield f"copy {_by(*task.out_shape[1:])}"
    else:
        if task.stores_weights:
            yield f"{'depthwise conv' if depthwise else 'conv'} {window}"
        else:
            verb = "sum" if task.accumulates else "max"
            yield f"{verb} pool {window}" if depthwise else f"{verb} over channels {window}"
        yield f"{task.in_channels} to {task.out_channels}"
        if task.unicast and not depthwise:
            yield f"{task.unicast_channels} inputs each"
    if task.groups > 1:
        yield f"{task.groups} groups"
    if task.stride_y * task.stride_x > 1:
        square = task.stride_y == task.stride_x
        yield f"stride {task.stride_x if square else _by(task.stride_y, task.stride_x)}"
    yield from _broadcasts("source", task.source1, task.in_shape)
    optional = {
        "mask-only": task.stores_weights and task.mask_only,
        "ReLU on the source": task.source1_relu,
        "bias": task.bias_mode,
        f"plus {_number(task.acc_bias)}": task.acc_bias,
        "channel scales": task.channel_scales,
        f"times {_number(task.post_scale)}": task.post_scale != FP16_ONE
        and not task.channel_scales,
        f"shift {task.post_right_shift}": task.post_right_shift,
        "ReLU": task.nonlinear_mode == Nonlinear.RELU,
        "table": task.has_table,
    }
    yield from (text for text, present in optional.items() if present)


def _planar_parts(task: Task) -> Iterator[str]:
    a = "-" * task.negate_source1 + ("relu(a)" if task.source1_relu else "a")
    b = "-" * (task.second_operand == SecondOperand.NEGATED_SOURCE)
    b += "relu(b)" if task.source2_relu else "b"
    formula = _FORMULAS[task.planar_op].format(a=a, b=b if task.second_operand else "0")
    formula = formula.replace(" + 0", "").replace("+ -", "- ")
    if task.reduces:
        verb = "sum" if task.reduction == Reduction.SUM else "max"
        yield f"{verb} over HxW of {formula}"
    else:
        yield f"element-wise {formula}"
    yield _by(*task.out_shape[task.groups == 1 :])
    yield from _broadcasts("a", task.source1, task.out_shape)
    if task.task_type == TaskType.OFFSET_GAIN:
        yield "b and a gain for each channel"
    elif task.source2:
        yield from _broadcasts("b", task.source2, task.out_shape)
    optional = {
        f"times {_number(task.planar_scale)}": task.planar_scale != FP16_ONE,
        f"plus {_number(task.planar_bias)}": task.planar_bias,
        "abs": task.planar_abs,
        "ReLU": task.planar_relu,
    }
    if task.reduces:
        final_scale = float(np.uint32(task.final_scale).view(np.float32))
        optional |= {
            f"result times {final_scale:.4g}": final_scale != 1,
            f"epsilon {_number(task.epsilon)}": task.epsilon,
            "reciprocal": task.final_function == FinalFunction.RECIPROCAL,
            "inverse square root": task.final_function == FinalFunction.RSQRT,
        }
    yield from (text for text, present in optional.items() if present)
