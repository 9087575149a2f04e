"""Models with nodes on the host between their programs."""

import numpy as np
import pytest

from ane_compiler import compile_model
from ane_compiler.writer import Writer
from ane_cosim.models import OverflowWarning, Stepper, run_model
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


@pytest.mark.parametrize("x", [[1e6, 1, 1, 1], [1, 1, 1, 1e6]])
def test_an_overflow_in_any_result_of_a_host_node_is_reported(x):
    g = Writer()
    halves = g.Split(g.input("x", (4,)), num_outputs=2, outputs=2, name="halves")
    compiled = compile_model(g.model(g.Min(*halves)), allow_host=True, host=["halves"])
    with pytest.warns(OverflowWarning, match=r"FP16.* node 'halves' \(on the host\)"):
        run_model(compiled, [x], backend="golden")
