"""The builder's planar tasks: their options, and the fields that those set."""

from typing import TypedDict, Unpack

from ane_golden.addressing import check_one_l2_map, source_fields, task_between
from ane_golden.assembler import Assembler, as_nchw, check_options
from ane_golden.conversions import half_bits, short_single_bits, single_bits
from ane_golden.core_options import Pair, WindowOptions, as_pair, window_fields
from ane_golden.errors import InputError
from ane_golden.fp16 import SIGN
from ane_golden.regmap.modes import (
    FinalFunction,
    Generation,
    Padding,
    PlanarOp,
    Reduction,
    SecondOperand,
    TaskType,
)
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
    Without `b`, which is then 0, `relu_b` and `negate_b` change nothing, and `keep_b` is refused.
    """

    keep_b: Tensor | None
    relu_b: bool
    pre_scale: float
    negate_a: bool
    negate_b: bool
    op: PlanarOp


class PoolOptions(CommonOptions, WindowOptions, total=False):
    """What pooling takes. By default, padding never wins."""


class PlanarBuilder(Assembler):
    """The half of `Builder` that makes planar tasks."""

    def pool(
        self, source: Tensor, result: Tensor, window: int | Pair, **options: Unpack[PoolOptions]
    ) -> Task:
        """The maximum over a window, on the planar engine, which is where Apple takes it."""
        check_options(options, PoolOptions.__annotations__)
        options.setdefault("padding_mode", Padding.LOWEST)
        in_shape = (*result.shape[:2], *as_nchw(options.get("in_shape", source.shape))[2:])
        task = _one_source_task(source, in_shape, result, result.shape, options, self.generation)
        fields = window_fields(as_pair(window, "window"), options)
        return self.add(
            task.replace(task_type=TaskType.POOL, reduction=Reduction.MAXIMUM, **fields)
        )

    def elementwise(
        self, a: Tensor, b: Tensor | None, result: Tensor, **options: Unpack[PlanarOptions]
    ) -> Task:
        """`op(a, b) * scale + bias`, where a missing `b` is 0."""
        kind = TaskType.UNARY if b is None else TaskType.BINARY
        return self.add(self._planar_task(kind, a, b, result, result.shape, options))

    def offset_gain(
        self, a: Tensor, rows: Tensor, result: Tensor, **options: Unpack[PlanarOptions]
    ) -> Task:
        """`op(a, offset) * gain`, where `rows` is `[groups, channels, 2, 1]`: offsets, gains."""
        if rows.shape[2:] != (2, 1):
            raise InputError(f"offsets and gains need shape (G, C, 2, 1), not {rows.shape}")
        kind = TaskType.OFFSET_GAIN
        return self.add(self._planar_task(kind, a, rows, result, result.shape, options))

    def reduce(
        self,
        a: Tensor,
        b: Tensor | None,
        result: Tensor,
        *,
        reduction: Reduction = Reduction.SUM,
        final_scale: float = 1.0,
        epsilon: float = 0.0,
        final_function: FinalFunction = FinalFunction.NONE,
        **options: Unpack[PlanarOptions],
    ) -> Task:
        """As `elementwise`, then reduce over rows and columns to `[groups, channels, 1, 1]`."""
        if result.shape[2:] != (1, 1):
            raise InputError(f"a reduction's result needs shape (G, C, 1, 1), not {result.shape}")
        rows, columns = (max(a.shape[axis], (b or a).shape[axis]) for axis in (2, 3))
        kind = TaskType.REDUCE_UNARY if b is None else TaskType.REDUCE_BINARY
        task = self._planar_task(kind, a, b, result, (*result.shape[:2], rows, columns), options)
        return self.add(
            task.replace(
                reduction=reduction,
                final_scale=single_bits(final_scale, "final_scale"),
                final_function=final_function,
                **_constant_field("epsilon", epsilon, "epsilon", self.generation),
            )
        )

    def _planar_task(
        self,
        kind: TaskType,
        a: Tensor,
        b: Tensor | None,
        result: Tensor,
        shape: Shape,
        options: PlanarOptions,
    ) -> Task:
        check_options(options, PlanarOptions.__annotations__)
        task = _one_source_task(a, shape, result, shape, options, self.generation)
        return _with_operation(task, kind, b, options)


def _constant_field(name: str, value: float, what: str, generation: Generation) -> dict[str, int]:
    """The bias, scale or epsilon, in the generation's own type."""
    if generation == Generation.M4:
        return {f"{name}32": short_single_bits(value, what)}
    return {name: half_bits(value, what, scale=what == "scale")}


def _one_source_task(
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
        **_constant_field("planar_scale", options.get("scale", 1), "scale", generation),
        **_constant_field("planar_bias", options.get("bias", 0), "bias", generation),
        planar_abs=options.get("absolute", False),
        planar_relu=options.get("relu", False),
        fp32_constants=generation == Generation.M4,
        not_zero=options.get("not_zero", False),
    )


def _with_operation(task: Task, kind: TaskType, b: Tensor | None, options: PlanarOptions) -> Task:
    task = task.replace(
        task_type=kind,
        pre_scale=half_bits(options.get("pre_scale", 1), "pre_scale", scale=True)
        or SIGN,  # see `add`
        negate_source1=options.get("negate_a", False),
        planar_op=options.get("op", PlanarOp.ADD),
    )
    if b is None:
        if options.get("keep_b") is not None:
            raise InputError(
                "keep_b keeps a copy of b, and there is none: give b, or use keep for a"
            )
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
