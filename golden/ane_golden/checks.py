"""What the engine checks before a task writes anything, in the order that decides the fault."""

from collections.abc import Container, Iterator, Sequence
from math import prod

from ane_golden.errors import TaskFault
from ane_golden.limits import MAX_ELEMENTS, MAX_TASK_OPERATIONS, check_limit
from ane_golden.regmap.modes import (
    BAR_COUNT,
    LOGICAL_CORES,
    MAX_OCG_SIZE,
    Fault,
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
from ane_golden.task import Task
from ane_golden.tensor import Tensor

ADDRESS_SPACE = 1 << 32

# A field, the values that it may have, and the circumstance that restricts it.
_Rule = tuple[str, Container[int], str]
_FORMATS = tuple(Format)


def check_task(
    task: Task, bars: Sequence[int] = (0,) * BAR_COUNT, l2_bytes: int = ADDRESS_SPACE
) -> None:
    """Raise the `TaskFault` that the hardware reports for these registers, if any."""
    check_modes(task)
    tensors = task.tensors()
    for name, tensor in tensors.items():
        _check_alignment(name, tensor, address_of(tensor, bars))
    if task.l2_bytes > l2_bytes:
        name = next(n for n, t in tensors.items() if t.in_l2 and t.end == task.l2_bytes)
        detail = f"the tensor at {name}_base needs {task.l2_bytes} bytes of L2, not {l2_bytes}"
        raise TaskFault(Fault.L2_RANGE, detail)
    for name, tensor in tensors.items():
        if not tensor.in_l2 and address_of(tensor, bars) + tensor.span > ADDRESS_SPACE:
            raise TaskFault(Fault.BUS_ERROR, f"the tensor at {name}_base ends past 2^32")


def check_modes(task: Task) -> None:
    """The checks that need no addresses: zero dimensions, then unimplemented modes."""
    for name in _dimensions(task):
        if getattr(task, name) == 0:
            raise TaskFault(Fault.ZERO_DIMENSION, f"{name} = 0")
    for name, allowed, when in _rules(task):
        if getattr(task, name) not in allowed:
            detail = f"{name} = {getattr(task, name)} {when}".strip()
            raise TaskFault(Fault.UNIMPLEMENTED_MODE, detail)


def check_size(task: Task, index: int) -> None:
    """Refuse a task that is valid, but too large for the golden model."""
    elements = max(prod(task.in_shape), prod(task.out_shape))
    check_limit(f"elements in a tensor of task {index}", elements, MAX_ELEMENTS)
    if task.on_cores:
        check_limit(f"weights in task {index}", prod(task.kernel_shape), MAX_ELEMENTS)
        check_limit(f"operations in task {index}", task.operations, MAX_TASK_OPERATIONS)


def address_of(tensor: Tensor, bars: Sequence[int]) -> int:
    return (tensor.offset + (0 if tensor.bar is None else bars[tensor.bar])) % ADDRESS_SPACE


def _check_alignment(name: str, tensor: Tensor, address: int) -> None:
    axes = zip(("group", "channel", "row"), tensor.stored_shape, tensor.strides, strict=False)
    used = {"base": address, **{f"{axis}_stride": s for axis, length, s in axes if length > 1}}
    for part, value in used.items():
        if value % tensor.alignment:
            detail = f"{name}_{part} gives {value:#x}, not a multiple of {tensor.alignment}"
            raise TaskFault(Fault.MISALIGNED, detail)


def _dimensions(task: Task) -> Iterator[str]:
    yield from ("out_width", "out_height", "out_channels", "groups")
    if task.on_cores:
        yield from ("in_width", "in_height", "in_channels")
        yield from ("kernel_width", "kernel_height", "stride_x", "stride_y")
        if task.unicast:
            yield "unicast_channels"


def _rules(task: Task) -> Iterator[_Rule]:
    yield "task_type", tuple(TaskType), ""
    yield "source1_mode", tuple(SourceMode), ""
    yield "result_mode", tuple(ResultMode), ""
    yield "source1_format", _FORMATS, ""
    yield "result_format", _FORMATS, ""
    if task.source1_mode != SourceMode.L2:
        yield "source1_bar_enable", (1,), "while source 1 comes by DMA"
        yield "source_interleave", (1,), ""
    if task.has_source2:
        yield "source2_format", _FORMATS, ""
        if task.source2_dma:
            yield "source2_bar_enable", (1,), "while source 2 comes by DMA"
    if task.result_mode != ResultMode.L2:
        yield "result_bar_enable", (1,), "while the result leaves by DMA"
        yield "result_interleave", (1,), ""
    if task.reads_coefficients:
        yield "kernel_bar_enable", (1,), "in a task that reads coefficients"
    yield from _core_rules(task) if task.on_cores else _planar_rules(task)


def _core_rules(task: Task) -> Iterator[_Rule]:
    yield "upsample_x", (1,), ""
    yield "upsample_y", (1,), ""
    yield "ocg_size", range(MAX_OCG_SIZE + 1), ""
    yield "active_ne", range(LOGICAL_CORES.bit_length()), ""
    yield "nonlinear_mode", tuple(Nonlinear), ""
    yield "op_mode", tuple(OpMode), ""
    if task.unicast:
        yield "ocg_size", (0,), "in a unicast task"
        most = task.in_channels // task.out_channels
        when = f"for {task.out_channels} outputs of only {task.in_channels} inputs"
        yield "unicast_channels", range(most + 1), when
    if not task.accumulates:
        yield "kernel_mode", (1,), "in a maximum or a copy"
        yield "bias_mode", (0,), "in a maximum or a copy"
        if task.has_table:
            yield "ocg_size", (0,), "in a maximum or a copy with a table"
    if task.op_mode == OpMode.COPY:
        for name in ("unicast", "unicast_channels", "kernel_width", "kernel_height"):
            yield name, (1,), "in a copy"
    if task.integer_mode:
        yield "acc_bias", (0,), "with an 8-bit source"
    else:
        yield "channel_scales", (0,), "outside an 8-bit convolution"
    if task.stores_weights:
        if task.integer_mode:
            yield "kernel_format", (Format.UINT8, Format.INT8), "with an 8-bit source"
        else:
            yield "kernel_format", (Format.FP16,), "with an FP16 source"
        yield "palette", (task.mask_only,), f"with mask_only = {task.mask_only}"
        if task.mask_only:
            yield "sparse", (1,), "in a mask-only kernel"
            yield "kernel_format", (Format.FP16,), "in a mask-only kernel"


def _planar_rules(task: Task) -> Iterator[_Rule]:
    yield "planar_op", tuple(PlanarOp), ""
    yield "second_operand", tuple(SecondOperand), ""
    if not task.has_source2:
        yield "second_operand", (SecondOperand.ZERO,), "in a task with one source"
    if task.reduces:
        yield "reduction", tuple(Reduction), ""
        yield "final_function", tuple(FinalFunction), ""
