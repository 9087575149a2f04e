"""What the engine checks before a task writes anything, in the order that decides the fault."""

from collections.abc import Container, Iterator, Sequence
from math import prod

from ane_golden.defaults import EVERY_FEATURE
from ane_golden.errors import TaskFault
from ane_golden.limits import MAX_BLOCKS, MAX_ELEMENTS, MAX_TASK_OPERATIONS, check_limit
from ane_golden.needs import check_features, lacking
from ane_golden.regmap.features import Features
from ane_golden.regmap.modes import (
    BAR_COUNT,
    FP16_ONE,
    FP32_CONSTANT_SPARE_BITS,
    INTERLEAVES,
    L2_RING_BYTES,
    LOGICAL_CORES,
    MAX_OCG_SIZE,
    PALETTE_INDEX_BITS,
    UPSAMPLES,
    Fault,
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

ADDRESS_SPACE = 1 << 32

# A field, the values that it may have, and the circumstance that restricts it.
_Rule = tuple[str, Container[int], str]
_FORMATS = tuple(Format)
_ELEMENTWISE = (TaskType.UNARY, TaskType.BINARY, TaskType.OFFSET_GAIN)
_SHORT_FP32 = range(0, 1 << 32, 1 << FP32_CONSTANT_SPARE_BITS)


def check_task(
    task: Task,
    bars: Sequence[int] = (0,) * BAR_COUNT,
    l2_bytes: int = ADDRESS_SPACE,
    features: Features = EVERY_FEATURE,
) -> None:
    """Raise the `TaskFault` that the hardware reports for these registers alone, if any."""
    check_modes(task, features)
    check_addresses(task, bars, l2_bytes, features)


def check_addresses(task: Task, bars: Sequence[int], l2_bytes: int, features: Features) -> None:
    tensors = task.tensors()
    for name, tensor in tensors.items():
        _check_alignment(name, tensor, address_of(tensor, bars))
    in_l2 = {n: L2_RING_BYTES if t.wraps else t.end for n, t in tensors.items() if t.in_l2}
    for name, needed in sorted(in_l2.items(), key=lambda item: -item[1]):
        if needed > l2_bytes:
            detail = f"the tensor at {name}_base needs {needed} bytes of L2, not {l2_bytes}"
            raise TaskFault(Fault.L2_RANGE, detail)
        if tensors[name].wraps and (span := tensors[name].span) > L2_RING_BYTES:
            detail = f"the tensor at {name}_base spans {span} bytes of L2, which wraps at 2 MiB"
            raise TaskFault(Fault.L2_RANGE, detail)
    for name, tensor in tensors.items():
        if not tensor.in_l2 and address_of(tensor, bars) + tensor.span > ADDRESS_SPACE:
            raise TaskFault(Fault.BUS_ERROR, f"the tensor at {name}_base ends past 2^32")
    check_reach(task, bars, features)


def check_reach(task: Task, bars: Sequence[int], features: Features) -> None:
    """Whether an engine with fewer address bits reaches the task's tensors."""
    if features.address_bits == EVERY_FEATURE.address_bits:
        return
    for name, tensor in task.tensors().items():
        end = address_of(tensor, bars) + tensor.span
        if not tensor.in_l2 and (bits := (end - 1).bit_length()) > features.address_bits:
            what = f"the tensor at {name}_base, which ends at {end:#x},"
            raise lacking(features, "address_bits", bits, what, Fault.BUS_ERROR)


def check_modes(task: Task, features: Features = EVERY_FEATURE) -> None:
    """The checks that need no addresses: zero dimensions, then unimplemented modes."""
    for name in _dimensions(task):
        if getattr(task, name) == 0:
            raise TaskFault(Fault.ZERO_DIMENSION, f"{name} = 0")
    _enforce(task, _rules(task))
    check_features(task, features)


def check_chain(previous: Task | None, task: Task, *, last: bool) -> None:
    """After `check_modes`: whether a task and the one before it agree on a chained tensor."""
    if last and task.chains_result:
        detail = "result_mode = 3 in the last task: no task follows to take the chained result"
        raise TaskFault(Fault.UNIMPLEMENTED_MODE, detail)
    if previous is not None and previous.chains_result:
        pair = f"in a type-{task.task_type} task after a chained type-{previous.task_type} task"
        rules = _consumer_rules(previous, task)
        _enforce(task, ((name, allowed, f"{pair}, {why}") for name, allowed, why in rules))
    else:
        when = "though the task before it does not chain its result"
        _enforce(task, ((f"{role}_mode", (), when) for role in task.chained_sources))


def _enforce(task: Task, rules: Iterator[_Rule]) -> None:
    for name, allowed, when in rules:
        if getattr(task, name) not in allowed:
            detail = f"{name} = {getattr(task, name)} {when}".strip()
            raise TaskFault(Fault.UNIMPLEMENTED_MODE, detail)


def check_size(task: Task, index: int) -> None:
    """Refuse a task that is valid, but too large for the golden model."""
    elements = max(prod(task.in_shape), prod(task.out_shape) * task.spread)
    check_limit(f"elements in a tensor of task {index}", elements, MAX_ELEMENTS)
    if task.on_cores:
        check_limit(f"weights in task {index}", prod(task.kernel_shape), MAX_ELEMENTS)
        if task.strided_kernel and task.has_chunks:
            chunks = task.groups * (task.out_channels >> task.ocg_size)
            check_limit(f"chunks in the strided kernel of task {index}", chunks, MAX_BLOCKS)
    check_limit(f"operations in task {index}", task.operations, MAX_TASK_OPERATIONS)


def address_of(tensor: Tensor, bars: Sequence[int]) -> int:
    return (tensor.offset + (0 if tensor.bar is None else bars[tensor.bar])) % ADDRESS_SPACE


def _check_alignment(name: str, tensor: Tensor, address: int) -> None:
    axes = zip(("group", "channel", "row"), tensor.steps, tensor.strides, strict=True)
    used = {"base": address, **{f"{axis}_stride": s for axis, length, s in axes if length > 1}}
    for part, value in used.items():
        if value % tensor.alignment:
            detail = f"{name}_{part} gives {value:#x}, not a multiple of {tensor.alignment}"
            raise TaskFault(Fault.MISALIGNED, detail)


def _dimensions(task: Task) -> Iterator[str]:
    yield from ("out_width", "out_height", "out_channels", "groups")
    if task.on_cores or task.pools:
        yield from ("in_width", "in_height")
        if task.on_cores:
            yield "in_channels"
        yield from ("kernel_width", "kernel_height", "stride_x", "stride_y")
    if task.on_cores and task.unicast:
        yield "unicast_channels"


def _rules(task: Task) -> Iterator[_Rule]:
    yield "task_type", tuple(TaskType), ""
    for role in (*task.source_roles, "result"):
        yield f"{role}_format", _FORMATS, ""
    for role in task.dma_roles:
        yield from _dma_rules(task, role)
    if task.reads_blocks:
        yield "kernel_bar_enable", (1,), "in a task that reads coefficients"
    if task.shares_table:
        yield "table_bar_enable", (1,), "in a task that reads the shared table"
    if task.chains_result:
        yield from _producer_rules(task)
    if task.on_cores or task.pools:
        yield "padding_mode", tuple(Padding), ""
    yield from _core_rules(task) if task.on_cores else _planar_rules(task)


def _dma_rules(task: Task, role: str) -> Iterator[_Rule]:
    name = role.replace("source", "source ").replace("result", "the result")
    yield f"{role}_bar_enable", (1,), f"while {name} goes by DMA"
    yield task.interleave_field(role), INTERLEAVES, ""
    if getattr(task, f"{role}_fp32"):
        yield f"{role}_format", (Format.FP16,), f"while {name} is FP32 in memory"
    if getattr(task, f"{role}_fp32") or getattr(task, f"{role}_format") != Format.FP16:
        yield task.interleave_field(role), (1,), f"while {name} is not FP16 in memory"


def _core_rules(task: Task) -> Iterator[_Rule]:
    yield "upsample_x", UPSAMPLES, ""
    yield "upsample_y", UPSAMPLES, ""
    yield "ocg_size", range(MAX_OCG_SIZE + 1), ""
    when = f"with {task.spread} kernels a channel"
    yield "ocg_size", range(MAX_OCG_SIZE + 2 - task.spread.bit_length()), when
    yield "active_ne", range(LOGICAL_CORES.bit_length()), ""
    yield "nonlinear_mode", tuple(Nonlinear), ""
    yield "op_mode", tuple(OpMode), ""
    yield "product", (task.op_mode == OpMode.PRODUCT,), f"with op_mode = {task.op_mode}"
    if task.op_mode != OpMode.MAXIMUM:
        yield "padding_mode", (Padding.ZEROS, Padding.EDGE), "outside a maximum"
    if task.unicast:
        yield "ocg_size", (0,), "in a unicast task"
        most = task.in_channels // task.out_channels
        when = f"for {task.out_channels} outputs of only {task.in_channels} inputs"
        yield "unicast_channels", range(most + 1), when
    if not task.accumulates:
        when = "in a maximum, a copy or a product"
        yield "kernel_mode", (1,), when
        yield "bias_mode", (0,), when
        yield "upsample_x", (1,), when
        yield "upsample_y", (1,), when
        if task.has_table and not task.shares_table:
            yield "ocg_size", (0,), "in a maximum or a copy with a table"
    if task.op_mode == OpMode.COPY:
        for name in ("unicast", "unicast_channels", "kernel_width", "kernel_height"):
            yield name, (1,), "in a copy"
    if task.op_mode == OpMode.PRODUCT:
        for name in ("unicast", "kernel_width", "kernel_height"):
            yield name, (1,), "in a product"
        yield "unicast_channels", (2,), "in a product"
        yield "acc_bias", (0,), "in a product"
    if task.integer_mode:
        yield "acc_bias", (0,), "with an 8-bit source"
    else:
        yield "channel_scales", (0,), "outside an 8-bit convolution"
    if task.stores_weights:
        yield from _weight_rules(task)


def _weight_rules(task: Task) -> Iterator[_Rule]:
    yield "kernel_format", _FORMATS, ""
    if task.integer_mode:
        yield "kernel_format", (Format.UINT8, Format.INT8), "with an 8-bit source"
    if task.mask_only:
        yield "palette", (1,), "in a mask-only kernel"
        yield "sparse", (1,), "in a mask-only kernel"
    elif task.palette:
        yield "index_width", (PALETTE_INDEX_BITS,), "with a palette"
        yield "sparse", (0,), "with a palette of indices"
    if task.palette:
        yield "kernel_format", (Format.FP16,), "with a palette"
        yield "strided_kernel", (0,), "with a palette"


def _planar_rules(task: Task) -> Iterator[_Rule]:
    yield "planar_op", tuple(PlanarOp), ""
    yield "second_operand", tuple(SecondOperand), ""
    if not task.has_source2:
        yield "second_operand", (SecondOperand.ZERO,), "in a task with one source"
    if task.fp32_constants:
        for name in ("planar_bias32", "planar_scale32", *["epsilon32"] * task.reduces):
            yield name, _SHORT_FP32, "has more than 11 significant bits"
    if task.reduces:
        yield "reduction", tuple(Reduction), ""
        yield "final_function", tuple(FinalFunction), ""
        yield "not_zero", (0,), "in a reducing task"
    if task.pools:
        when = "in a pooling task"
        yield "reduction", (Reduction.MAXIMUM,), f"{when}, which takes only the maximum"
        yield "planar_op", (PlanarOp.ADD,), when
        yield "pre_scale", (FP16_ONE,), when
        yield "negate_source1", (0,), when
        yield "upsample_x", (1,), when
        yield "upsample_y", (1,), when


def _producer_rules(task: Task) -> Iterator[_Rule]:
    when = "in a task that chains its result"
    yield "task_type", (TaskType.CORES, *_ELEMENTWISE), when
    yield "result_format", (Format.FP16,), when
    yield "cores_transposed" if task.on_cores else "planar_transposed", (0,), when
    for role in task.chained_sources:
        yield f"{role}_mode", (), f"{when}: a chain has only two tasks"


def _consumer_rules(producer: Task, task: Task) -> Iterator[_Rule]:
    if not task.chained_sources:
        yield "source1_mode", (), "whose result it must read"
    names = ("groups", "out_channels", "out_height", "out_width")
    sizes = dict(zip(names, producer.result_shape, strict=True))
    if producer.on_cores:
        yield "task_type", _ELEMENTWISE, "which can feed only an element-wise task"
        if task.task_type == TaskType.OFFSET_GAIN and "source2" in task.chained_sources:
            yield "source2_mode", (), "which cannot supply offsets and gains"
    else:
        why = "which can feed only a plain copy"
        yield "task_type", (TaskType.CORES,), why
        yield "op_mode", (OpMode.COPY,), why
        for name, value in (("stride_x", 1), ("stride_y", 1), ("pad_x", 0), ("pad_y", 0)):
            yield name, (value,), why
        sizes |= {f"in_{axis}": sizes[f"out_{axis}"] for axis in ("channels", "height", "width")}
    for name, size in sizes.items():
        yield name, (size,), f"whose result has shape {producer.result_shape}"
    for role in task.chained_sources:
        yield f"{role}_format", (Format.FP16,), "whose result is FP16"
        for part in ("transposed", "broadcast_w", "broadcast_h", "broadcast_c"):
            yield f"{role}_{part}", (0,), "whose result passes as it is"
    for role in task.source_roles:
        if role in task.dma_roles:
            yield f"{role}_fp32", (0,), "beside whose result no FP32 source is read"
