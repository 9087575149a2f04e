"""A convolution as the golden model decodes it from memory, with every step of every sum."""

from dataclasses import dataclass
from itertools import islice
from math import prod

import numpy as np

from ane_golden import Image, InputError, Machine, Program, Task, place
from ane_golden.coefficients import Coefficients
from ane_golden.fp16 import Array
from ane_golden.inputs import Inputs
from ane_golden.limits import check_limit

MAX_PRODUCTS = 1 << 22
"""A unit takes one a cycle, so this many would last an hour."""


@dataclass(frozen=True, eq=False)
class Convolution:
    """The arrays are `[pixel, step, channel]`, with one group's channels after another's.

    The steps are the biases, then the products in stream order. `aligned` and `total` are in the
    accumulator's units, and `total` is infinite once it has saturated.
    """

    task: Task
    shape: tuple[int, ...]
    """The result's."""
    image: Image
    coefficients: Coefficients
    activation: Array
    weight: Array
    aligned: Array
    total: Array

    @property
    def is_start(self) -> Array:
        """An int32 bias is not multiplied: the sum starts from it."""
        step = np.indices(self.total.shape)[1]
        return np.asarray((step == 0) & (self.task.integer_mode and bool(self.task.bias_mode)))

    def describe(self, position: int) -> str:
        """The step at a flat index of the arrays."""
        pixel, step, channel = np.unravel_index(position, self.total.shape)
        operands = f"{self.activation.flat[position]} x {self.weight.flat[position]}"
        return f"{self.element(int(pixel), int(channel))}, step {step}, after {operands}"

    def element(self, pixel: int, channel: int) -> str:
        return f"element {[*divmod(channel, self.shape[1]), *divmod(pixel, self.shape[3])]} (NCHW)"

    def by_element(self, steps: Array) -> Array:
        """From `[pixel, step, channel]` to NCHW and then the step."""
        return steps.transpose(2, 0, 1).reshape(*self.shape, -1)


def decode(program: Program, inputs: Inputs, task: int = 0) -> Convolution:
    """Run `program` on the golden model as far as `task`, which must be a convolution."""
    if not 0 <= task < program.task_count:
        raise InputError(f"the program has {program.task_count} task(s), so no task {task}")
    image = place(program, inputs)
    [run] = islice(Machine().steps(image.memory, image.submission), task, task + 1)
    shape = run.result.shape
    check_limit(f"products in task {task}, for a unit's testbench", run.macs, MAX_PRODUCTS)
    numbers = [
        [(term.activation, term.weight, term.aligned, term.total) for term in run.terms(*element)]
        for element in np.ndindex(shape)
    ]
    arrays = np.reshape(numbers, (prod(shape[:2]), prod(shape[2:]), -1, 4)).transpose(3, 1, 2, 0)
    return Convolution(run.task, shape, image, run.coefficients, *arrays)
