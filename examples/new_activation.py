"""Adds an activation function that the project does not have, and runs it on the hardware.

The activation unit interpolates in a table that the program carries, so nothing in it changes.
"""

import math

import numpy as np

from ane_cosim import run
from ane_golden import convolution, fp16, tables
from ane_golden.regmap.modes import Symmetry
from ane_hdl.config import PRESETS


def isru(x: float) -> float:
    """The inverse square root unit of Carlile and others, 2017."""
    return x / math.sqrt(1 + x * x)


# 1. Make the table. An odd function needs only its right half, which doubles the resolution.
table = tables.tabulate(isru, -8, 8, symmetry=Symmetry.ODD)

# 2. Measure it on the golden model, at every FP16 value in its range.
halves = np.arange(1 << 16, dtype=np.uint16)
halves = halves[abs(fp16.operand(halves)) <= 8]
exact = np.vectorize(isru)(fp16.operand(halves))
print(f"Worst error of the table: {abs(fp16.operand(table(halves)) - exact).max():.4f}")

# 3. Put it after a convolution, and run that. `run` raises if any bit differs from the model's.
rng = np.random.default_rng(0)
x, weights = rng.normal(size=(4, 3, 5)), rng.normal(size=(6, 4, 1, 1))
result = run(convolution(x.shape, weights, activation=table), [x], PRESETS["tiny"])
print(f"Bit-exact on {result.simulator}: {result.match}, in {result.cycles} cycles")

# 4. Compare what the hardware wrote with the mathematics.
wanted = np.vectorize(isru)(np.einsum("oi,ihw->ohw", weights[..., 0, 0], x))
print(f"Worst error of the layer: {abs(result.outputs['out0'] - wanted).max():.4f}")
