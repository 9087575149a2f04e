"""Writing tensors and blocks into a task's address registers."""

from collections.abc import Sequence

from ane_golden.assembler import stored_as
from ane_golden.errors import InputError
from ane_golden.regmap.modes import FP16_ONE, LOGICAL_CORES, Format, ResultMode, SourceMode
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


def _address_fields(role: str, tensor: Tensor) -> dict[str, int]:
    prefix = f"{'l2' if tensor.in_l2 else 'dma'}_{role}"
    fields = {f"{prefix}_base": tensor.offset}
    for axis, stride in zip(("group", "channel", "row"), tensor.strides, strict=True):
        fields[f"{prefix}_{axis}_stride"] = stride
    fields[f"{role}_format"] = tensor.format
    if tensor.format != Format.FP16:
        zero_point = stored_as(tensor.zero_point, tensor.dtype, "a zero point")
        fields[f"{role}_zero_point"] = int(zero_point.view("u1"))
    if tensor.bar is not None:
        fields |= {f"{role}_bar": tensor.bar, f"{role}_bar_enable": 1}
    return fields


def source_fields(role: str, tensor: Tensor, shape: Shape) -> dict[str, int]:
    if any(own not in (1, full) for own, full in zip(tensor.shape, shape, strict=True)):
        raise InputError(f"a source of shape {tensor.shape} does not broadcast to {shape}")
    fields = _address_fields(role, tensor) | {f"{role}_transposed": tensor.transposed}
    for axis, own, full in zip("chw", tensor.shape[1:], shape[1:], strict=True):
        fields[f"{role}_broadcast_{axis}"] = own < full
    if tensor.shape[0] < shape[0]:
        fields[f"{'l2' if tensor.in_l2 else 'dma'}_{role}_group_stride"] = 0
    return fields


def task_between(
    source: Tensor, in_shape: Shape, keep: Tensor | None, result: Tensor, out_shape: Shape
) -> Task:
    """A task with its dimensions, source 1 and result filled in."""
    fields = source_fields("source1", source, in_shape) | _address_fields("result", result)
    fields["source1_mode"] = SourceMode.L2 if source.in_l2 else SourceMode.DMA
    fields["result_mode"] = ResultMode.L2 if result.in_l2 else ResultMode.DMA
    if keep is not None:
        alike = all(
            getattr(keep, n) == getattr(source, n) for n in ("shape", "format", "transposed")
        )
        if source.in_l2 or not keep.in_l2 or not alike:
            raise InputError("`keep` must be in L2, and stored like its source, which is in DRAM")
        fields = source_fields("source1", keep, in_shape) | fields
        fields["source1_mode"] = SourceMode.DMA_AND_KEEP
    for side, shape in (("in", in_shape), ("out", out_shape)):
        names = (f"{side}_channels", f"{side}_height", f"{side}_width")
        fields |= dict(zip(names, shape[1:], strict=True))
    return _BLANK.replace(groups=out_shape[0], **fields)
