"""Writes a 3x3 convolution with a bias and a ReLU as conv.anec, and an input for it as x.npy."""

import numpy as np

from ane_golden import convolution, save_program

rng = np.random.default_rng(0)
x = rng.normal(size=(8, 12, 12))
weights = rng.normal(size=(16, 8, 3, 3)) / 8
bias = rng.normal(size=16)

save_program(convolution(x.shape, weights, bias, "relu", padding=1), "conv.anec")
np.save("x.npy", x)
print("Wrote conv.anec and x.npy")
