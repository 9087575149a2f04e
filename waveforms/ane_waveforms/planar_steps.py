"""The values inside the planar unit and the reducer, which have no probes.

Each is what the golden model gives for the same task with its later steps turned off.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from ane_golden import Task
from ane_golden.fp16 import Array, fp32_operand, operand
from ane_golden.planar import run_planar
from ane_golden.regmap.modes import (
    FP16_ONE,
    FinalFunction,
    PlanarOp,
    Reduction,
    SecondOperand,
    TaskType,
)
from ane_waveforms.findings import CheckedStep
from ane_waveforms.values import fp16_text, half_text, term_text

_FP32_ONE = int(np.float32(1).view(np.uint32))
_FORMULAS = {
    PlanarOp.ADD: "{a} + {b}",
    PlanarOp.MULTIPLY: "{a} * {b}",
    PlanarOp.MAXIMUM: "max({a}, {b})",
    PlanarOp.MINIMUM: "min({a}, {b})",
    PlanarOp.SQUARED_SUM: "({a} + {b})^2",
}
_SECOND = {SecondOperand.ZERO: "0", SecondOperand.SOURCE: "b", SecondOperand.NEGATED_SOURCE: "-b"}


def _constant(task: Task, name: str) -> str:
    if task.fp32_constants:
        return f"{fp32_operand(getattr(task, f'{name}32')):.5g}"
    return half_text(float(operand(getattr(task, name))))


def _stages(task: Task) -> list[tuple[str, dict[str, int]]]:
    """Each step, with the fields that turn it off."""
    a, b = "-a" if task.negate_source1 else "a", _SECOND[SecondOperand(task.second_operand)]
    wide = "32" * task.fp32_constants
    plain = {"planar_op": PlanarOp.ADD, "second_operand": 0, "negate_source1": 0}
    return [
        (f"a times PreScale {fp16_text(task.pre_scale)}", {"pre_scale": FP16_ONE}),
        (_FORMULAS[PlanarOp(task.planar_op)].format(a=a, b=b), plain),
        ("times the gain", {"task_type": TaskType.BINARY}),
        (
            f"times the scale {_constant(task, 'planar_scale')}",
            {f"planar_scale{wide}": _FP32_ONE if wide else FP16_ONE},
        ),
        (f"plus the bias {_constant(task, 'planar_bias')}", {f"planar_bias{wide}": 0}),
        ("abs", {"planar_abs": 0}),
        ("ReLU", {"planar_relu": 0}),
        ("not zero", {"not_zero": 0}),
    ]


def elementwise_steps(task: Task, operands: Sequence[float]) -> Iterator[CheckedStep]:
    """For one element's a, and its b and gain if it has them. Idle steps are left out."""
    a, b, gain = (*operands, 0.0, 1.0)[:3]
    kind = TaskType.OFFSET_GAIN if len(operands) == 3 else TaskType.BINARY
    task = task.replace(task_type=kind, groups=1, out_channels=1, out_height=1, out_width=1)
    steps = []
    for what, off in reversed(_stages(task)):
        if (earlier := task.replace(**off)) != task:
            second = [b, gain] if task.task_type == TaskType.OFFSET_GAIN else [b]
            bits = run_planar(task, np.full((1, 1, 1, 1), a), np.reshape(second, (1, 1, -1, 1)))
            steps.append(CheckedStep(what, fp16_text(int(bits.flat[0]))))
        task = earlier
    return reversed(steps)


def term_formula(task: Task) -> str:
    """What a reducing task makes of each a and b."""
    task = task.replace(task_type=TaskType.BINARY)
    return ", ".join(what for what, off in _stages(task) if task.replace(**off) != task) or "a"


def final_steps(task: Task, terms: list[int], a: Array, b: Array | None) -> Iterator[CheckedStep]:
    """From one plane's terms to the input of its final function."""
    if task.reduction == Reduction.MAXIMUM:
        yield CheckedStep(f"the largest of {len(terms)} terms", term_text(max(terms)))
    else:
        yield CheckedStep(f"the sum of {len(terms)} terms", term_text(sum(terms)))
    plain = task.replace(groups=1, out_channels=1, final_function=FinalFunction.NONE)
    scale, epsilon = fp32_operand(task.final_scale), _constant(task, "epsilon")
    scaled = fp16_text(int(run_planar(plain, a, b).flat[0]))
    yield CheckedStep(f"times FinalScale {scale:.7g}, plus {epsilon}, shown in FP16", scaled)
