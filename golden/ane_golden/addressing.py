"""Writing tensors and blocks into a task's address registers."""

from collections.abc import Callable, Sequence

from ane_golden.coefficients import blocks_of
from ane_golden.conversions import stored_as
from ane_golden.errors import InputError
from ane_golden.regmap.modes import FP16_ONE, L2_RING_BYTES, LOGICAL_CORES, Format, SourceMode
from ane_golden.task import Task
from ane_golden.tensor import Shape, Tensor

_BLANK = Task().replace(
    source1_format=Format.FP16,
    source2_format=Format.FP16,
    kernel_format=Format.FP16,
    pre_scale=FP16_ONE,
    **dict.fromkeys(("kernel_width", "kernel_height", "stride_x", "stride_y"), 1),
    **dict.fromkeys(("upsample_x", "upsample_y", "source_interleave", "result_interleave"), 1),
)


def with_blocks(task: Task, bar: int, bases: Sequence[int], sizes: Sequence[int]) -> Task:
    unused = [0] * (LOGICAL_CORES - len(bases))
    return task.replace(
        kernel_bar=bar,
        kernel_bar_enable=1,
        coeff_enable=[1] * len(bases) + unused,
        coeff_base=[*bases, *unused],
        coeff_size=[*sizes, *unused],
    )


def with_constant_blocks(
    task: Task, bar: int, blocks: Sequence[bytes], store: Callable[[bytes], int]
) -> Task:
    """`blocks` are from `pack_coefficients`. `store` puts bytes at the BAR, and says where."""
    if not task.strided_kernel:
        return with_blocks(task, bar, [store(block) for block in blocks], list(map(len, blocks)))
    size = max(map(len, blocks))
    rounds = -(-task.out_channels >> task.active_ne + task.ocg_size)
    task = task.replace(kernel_chunk_stride=size, kernel_group_stride=rounds * size)
    runs: dict[int, bytearray] = {}  # each core's chunks, at even strides
    for block, chunk in zip(blocks_of(with_blocks(task, bar, [], [])), blocks, strict=True):
        run = runs.setdefault(block.core, bytearray())
        run += bytes(block.offset - len(run)) + chunk.ljust(size, b"\0")
    return with_blocks(task, bar, [store(bytes(run)) for run in runs.values()], [size] * len(runs))


def _is_flat(tensor: Tensor) -> bool:
    return tensor.in_l2 and tensor.end > L2_RING_BYTES and not tensor.wraps


def check_one_l2_map(*tensors: Tensor | None) -> None:
    given = [tensor for tensor in tensors if tensor]
    if any(tensor.wraps for tensor in given) and any(map(_is_flat, given)):
        raise InputError("one task cannot have a tensor that wraps in L2, and one past 2 MiB")


def _address_fields(role: str, tensor: Tensor) -> dict[str, int]:
    """Results number their modes as sources do."""
    fields: dict[str, int] = {f"{role}_format": tensor.format}
    if tensor.first_column and (role != "result" or tensor.bar is None):
        raise InputError("only a result in DRAM can start at a column other than its first")
    if tensor.bar is None and (tensor.interleave != 1 or tensor.fp32):
        raise InputError("only a tensor in DRAM can be interleaved, or FP32")
    if tensor.chained:
        return fields | {f"{role}_mode": SourceMode.CHAINED}
    prefix = f"{'l2' if tensor.in_l2 else 'dma'}_{role}"
    fields[f"{prefix}_base"] = tensor.offset
    for axis, stride in zip(("group", "channel", "row"), tensor.strides, strict=True):
        fields[f"{prefix}_{axis}_stride"] = stride
    if tensor.format != Format.FP16:
        zero_point = stored_as(tensor.zero_point, tensor.dtype, "a zero point")
        fields[f"{role}_zero_point"] = int(zero_point.view("u1"))
    if tensor.bar is None:
        if _is_flat(tensor):
            fields["flat_l2"] = 1
        return fields | {f"{role}_mode": SourceMode.L2}
    fields |= {f"{role}_mode": SourceMode.DMA, f"{role}_fp32": tensor.fp32}
    fields |= {f"{role}_bar": tensor.bar, f"{role}_bar_enable": 1}
    if role == "result":
        return fields | {
            "result_interleave": tensor.interleave,
            "pixel_offset": tensor.first_column,
        }
    return fields | {"source_interleave": tensor.interleave}


def source_fields(
    role: str, tensor: Tensor, shape: Shape, keep: Tensor | None = None
) -> dict[str, int]:
    if any(own not in (1, full) for own, full in zip(tensor.shape, shape, strict=True)):
        raise InputError(f"a source of shape {tensor.shape} does not broadcast to {shape}")
    fields = _address_fields(role, tensor) | {f"{role}_transposed": tensor.transposed}
    for axis, own, full in zip("chw", tensor.shape[1:], shape[1:], strict=True):
        fields[f"{role}_broadcast_{axis}"] = own < full
    if tensor.shape[0] < shape[0]:
        fields[f"{'l2' if tensor.in_l2 else 'dma'}_{role}_group_stride"] = 0
    if keep is None:
        return fields
    alike = all(getattr(keep, n) == getattr(tensor, n) for n in ("shape", "format", "transposed"))
    if tensor.bar is None or not keep.in_l2 or not alike:
        raise InputError("`keep` must be in L2, and stored like its source, which is in DRAM")
    return source_fields(role, keep, shape) | fields | {f"{role}_mode": SourceMode.DMA_AND_KEEP}


def task_between(
    source: Tensor, in_shape: Shape, keep: Tensor | None, result: Tensor, out_shape: Shape
) -> Task:
    """A task with its dimensions, source 1 and result filled in."""
    check_one_l2_map(source, keep, result)
    fields = source_fields("source1", source, in_shape, keep) | _address_fields("result", result)
    for side, shape in (("in", in_shape), ("out", out_shape)):
        names = (f"{side}_channels", f"{side}_height", f"{side}_width")
        fields |= dict(zip(names, shape[1:], strict=True))
    return _BLANK.replace(groups=out_shape[0], **fields)
