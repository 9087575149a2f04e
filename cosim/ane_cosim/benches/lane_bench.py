"""The MAC lane: the running sum after every product, in all of its accumulators."""

from functools import partial

import numpy as np
import pytest

from ane_cosim.benches import stimulus, wires
from ane_cosim.benches.plugin import SimulatorPool, Tally
from ane_cosim.benches.settings import Settings
from ane_cosim.benches.vectors import VectorPlayer
from ane_golden.fp16 import Array
from ane_hdl.core.lane import PRODUCT_LATENCY
from ane_hdl.lib.formats import Byte

_SUM_LATENCY = PRODUCT_LATENCY + 1


@pytest.mark.parametrize("data", stimulus.DATA)
def test_lane(
    data: str, pool: SimulatorPool, settings: Settings, rng: np.random.Generator, tally: Tally
) -> None:
    case = stimulus.convolution(rng, data, pixels=4 * settings.effort)
    steps, integer = case.steps, case.task.integer_mode
    _, step, channel = np.broadcast_arrays(*np.indices(steps.total.shape, sparse=True))
    # Each MAC takes every channel, or in 8-bit work every other one. An int32 bias is a start.
    macs = {"": np.s_[..., 0::2], "2": np.s_[..., 1::2]} if integer else {"": np.s_[...]}
    is_start = (step == 0) & integer
    weight = np.where(is_start, 0, steps.weight)
    control: dict[str, Array] = {
        "valid": np.ones_like(step),
        "first": step == 0,
        "slot": channel // len(macs),
        "start": np.where(is_start, steps.weight, 0),
    }

    inputs: dict[str, Array] = {
        "activation": wires.operands(steps.activation[macs[""]], integer=integer),
        "weight": wires.operands(weight[macs[""]], integer=integer),
    }
    if integer:
        second = weight[macs["2"]]
        inputs["weight2"] = wires.pack(Byte, magnitude=abs(second), negative=second < 0)
    for mac, own in macs.items():
        inputs[f"busy{mac}"] = np.array(1)
        for port, values in control.items():
            inputs[f"control{mac}__{port}"] = np.pad(values[own].ravel(), (PRODUCT_LATENCY, 0))
    cycles = steps.total.size // len(macs) + _SUM_LATENCY
    outputs = VectorPlayer(pool, "ane_hdl.core.lane:Lane").play(cycles, inputs)

    totals = np.empty_like(steps.total)
    for mac, own in macs.items():
        totals[own] = wires.totals(outputs[f"sum{mac}"][_SUM_LATENCY:]).reshape(step[own].shape)
    wires.require_equal(
        totals,
        steps.total,
        ("pixel", "step", "channel"),
        partial(wires.show_total, integer=integer),
        lambda at: f", after {steps.activation[at]} x {steps.weight[at]}",
    )
    tally.add(vectors=totals.size, cycles=cycles)
