"""The builder's options for a planar task, and the fields that they set."""

from typing import TypedDict

from ane_golden.addressing import check_one_l2_map, source_fields, task_between
from ane_golden.conversions import half_bits, short_single_bits
from ane_golden.core_options import WindowOptions
from ane_golden.regmap.modes import Generation, PlanarOp, SecondOperand, TaskType
from ane_golden.task import Task
from ane_golden.tensor import Shape, Tensor


class CommonOptions(TypedDict, total=False):
    keep: Tensor | None
    relu_a: bool
    scale: float
    bias: float
    absolute: bool
    relu: bool
    not_zero: bool
    """M4 only: 1 where the result is not zero."""


class PlanarOptions(CommonOptions, total=False):
    """What element-wise and reducing tasks take.

    In order: ReLU on each source, `pre_scale` on `a`, negation, `op`, `scale`, `bias`,
    `absolute`, `relu`, `not_zero`. `keep` and `keep_b` leave copies of `a` and `b` in L2.
    """

    keep_b: Tensor | None
    relu_b: bool
    pre_scale: float
    negate_a: bool
    negate_b: bool
    op: PlanarOp


class PoolOptions(CommonOptions, WindowOptions, total=False):
    """What pooling takes. By default, padding never wins."""


def constant_field(name: str, value: float, what: str, generation: Generation) -> dict[str, int]:
    """The bias, scale or epsilon, in the generation's own type."""
    if generation == Generation.M4:
        return {f"{name}32": short_single_bits(value, what)}
    return {name: half_bits(value, what, scale=what == "scale")}


def one_source_task(
    a: Tensor,
    in_shape: Shape,
    result: Tensor,
    out_shape: Shape,
    options: CommonOptions,
    generation: Generation,
) -> Task:
    return task_between(a, in_shape, options.get("keep"), result, out_shape).replace(
        planar_transposed=result.transposed,
        source1_relu=options.get("relu_a", False),
        **constant_field("planar_scale", options.get("scale", 1), "scale", generation),
        **constant_field("planar_bias", options.get("bias", 0), "bias", generation),
        planar_abs=options.get("absolute", False),
        planar_relu=options.get("relu", False),
        fp32_constants=generation == Generation.M4,
        not_zero=options.get("not_zero", False),
    )


def with_operation(task: Task, kind: TaskType, b: Tensor | None, options: PlanarOptions) -> Task:
    task = task.replace(
        task_type=kind,
        pre_scale=half_bits(options.get("pre_scale", 1), "pre_scale", scale=True),
        negate_source1=options.get("negate_a", False),
        planar_op=options.get("op", PlanarOp.ADD),
    )
    if b is None:
        return task
    check_one_l2_map(b, options.get("keep_b"), *task.tensors().values())
    shape = (*task.out_shape[:2], 2, 1) if kind == TaskType.OFFSET_GAIN else task.out_shape
    fields = source_fields("source2", b, shape, options.get("keep_b"))
    # The M1 has one interleave for both sources.
    interleave = fields.pop("source_interleave", task.source_interleave)
    shared = "source1" not in task.dma_roles or interleave == task.source_interleave
    fields["source_interleave" if shared else "source2_interleave"] = interleave
    negated = options.get("negate_b", False)
    return task.replace(
        source2_relu=options.get("relu_b", False),
        second_operand=SecondOperand.NEGATED_SOURCE if negated else SecondOperand.SOURCE,
        **fields,
    )
