"""Convolutions for the unit benches: decoded from descriptor bytes, with every step of each sum."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ane_golden import Format, Task, fp16
from ane_golden.coefficients import Coefficients, pack_coefficients, unpack_coefficients
from ane_golden.cores import CoreTask
from ane_golden.fp16 import Array
from ane_golden.regmap.modes import FP16_INFINITY, FP16_ONE, MAX_OCG_SIZE

Draw = Callable[[np.random.Generator, tuple[int, ...]], Array]


def _halves(lowest: int, highest: int, fraction_mask: int = 0x3FF) -> Draw:
    """FP16 bits of either sign, with exponent fields from `lowest` to `highest`."""

    def draw(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        others = rng.integers(0, 1 << 16, shape) & (fp16.SIGN | fraction_mask)
        return (rng.integers(lowest, highest + 1, shape) << 10 | others).astype(np.uint16)

    return draw


def _specials(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    edges = [0, 1, 0x3FF, 0x400, FP16_ONE, 0x7800, 0x7BFF, FP16_INFINITY, 0x7C01, 0x7FFF]
    chosen = rng.choice(edges, shape) | rng.choice([0, fp16.SIGN], shape)
    return np.where(rng.random(shape) < 0.15, chosen, _halves(0, 14)(rng, shape)).astype(np.uint16)


FP16_DATA: dict[str, tuple[Draw, Draw]] = {
    "ordinary": (_halves(10, 18), _halves(10, 18)),
    "subnormal": (_halves(0, 1), _halves(8, 30)),
    "dropped": (_halves(4, 9), _halves(4, 9)),
    "ties": (_halves(5, 10, 0x300), _halves(5, 10, 0x200)),
    "saturating": (_halves(19, 22), _halves(19, 22)),
    "infinities": (_specials, _specials),
    "any_bits": (_halves(0, 31), _halves(0, 18)),
}
"""How activations and weights are drawn."""
INTEGER_DATA = {"int8": Format.INT8, "uint8": Format.UINT8}
DATA = [*FP16_DATA, *INTEGER_DATA]


@dataclass(frozen=True, eq=False)
class Steps:
    """Arrays of `[pixel, step, channel]`: the biases, then the products in stream order."""

    activation: Array
    weight: Array
    aligned: Array
    total: Array


@dataclass(frozen=True, eq=False)
class Convolution:
    """A task for one logical core, with one row of output pixels."""

    task: Task
    block: bytes
    golden: CoreTask

    @cached_property
    def steps(self) -> Steps:
        terms = [
            [self.golden.terms(0, channel, 0, pixel) for channel in range(self.task.out_channels)]
            for pixel in range(self.task.out_width)
        ]
        numbers = [[[(t.activation, t.weight, t.aligned, t.total) for t in sum_] for sum_ in row]
                   for row in terms]  # fmt: skip
        return Steps(*np.array(numbers).transpose(3, 0, 2, 1))


def convolution(
    rng: np.random.Generator,
    data: str,
    *,
    pixels: int,
    channels: int = 1 << MAX_OCG_SIZE,
    inputs: int = 3,
    stride: int = 1,
    sparse: bool = False,
) -> Convolution:
    """A 3x3 convolution with biases, on data of the kind that `data` names."""
    format = INTEGER_DATA.get(data, Format.FP16)
    integer = format != Format.FP16
    fields = {"in_width": stride * pixels + 2, "in_height": 3, "in_channels": inputs}
    fields |= {"out_width": pixels, "out_height": 1, "out_channels": channels, "groups": 1}
    fields |= {"kernel_width": 3, "kernel_height": 3, "stride_x": stride, "stride_y": stride}
    fields |= {"source1_format": format, "kernel_format": format, "sparse": sparse}
    fields |= {"ocg_size": MAX_OCG_SIZE, "bias_mode": 1, "channel_scales": integer}
    fields["post_scale"] = FP16_ONE
    fields["acc_bias"] = 0 if integer else int(FP16_DATA[data][0](rng, (1,))[0]) | 1
    task = Task.decode(Task().replace(**fields).encode())

    shape, per_channel = task.kernel_shape, (1, channels)
    if integer:
        source = rng.integers(-255, 256, task.in_shape).astype(np.float64)
        weights = rng.integers(0, 256, shape, np.uint8).view("i1" if data == "int8" else "u1")
        near_limit = rng.choice([-1, 1], per_channel) * (
            2**31 - rng.integers(1, 2**17, per_channel)
        )
        biases = np.where(rng.random(per_channel) < 0.5, near_limit, near_limit >> 14).astype("<i4")
        scales = _halves(0, 30)(rng, per_channel).view(np.float16)
    else:
        draw_activations, draw_weights = FP16_DATA[data]
        source = fp16.operand(draw_activations(rng, task.in_shape))
        weights = draw_weights(rng, shape).view(np.float16)
        biases, scales = draw_activations(rng, per_channel).view(np.float16), None
    if sparse:
        weights[rng.random(shape) < 0.5] = 0
    [block] = pack_coefficients(task, Coefficients(weights, biases, scales), junk=rng)
    return Convolution(task, block, CoreTask(task, source, unpack_coefficients(task, [block])))
