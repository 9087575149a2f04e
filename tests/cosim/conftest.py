import numpy as np
import pytest

from ane_golden import convolution, save_program


@pytest.fixture
def conv():
    """A small program, and an input for it."""
    rng = np.random.default_rng(0)
    program = convolution((3, 4, 5), rng.normal(size=(4, 3, 3, 3)), rng.normal(size=4), padding=1)
    return program, rng.normal(size=(3, 4, 5)).astype(np.float16)


@pytest.fixture
def conv_files(conv, tmp_path):
    save_program(conv[0], tmp_path / "conv.anec")
    np.save(tmp_path / "x.npy", conv[1])
    return ["conv.anec", "-i", "x.npy", "-o", "out.npz"]
