"""Models with nodes on the host between their programs."""

import numpy as np
import pytest

from ane_compiler import compile_model
from ane_compiler.writer import Writer
from ane_cosim.models import Stepper, run_model
from ane_hdl import PRESETS

TINY = PRESETS["tiny"]


def test_a_step_counts_all_of_its_programs():
    g = Writer()
    model = g.model(g.Neg(g.Sin(g.MatMul(g.input("x", (2, 16)), np.ones((16, 3))))))
    compiled, inputs = compile_model(model, config=TINY, allow_host=True), [np.ones((2, 16))]
    whole = run_model(compiled, inputs, TINY, simulator="icarus")
    with Stepper([compiled], TINY, simulator="icarus") as engine:
        step = engine.step(compiled, inputs)
    assert len(compiled.stages) == 3
    assert (step.macs, len(step.counters)) == (whole.macs, len(whole.counters))
    assert step.cycles == pytest.approx(whole.cycles, rel=0.1)
