"""The FP16 steps that several units share, against the golden model's rounding."""

import numpy as np
import pytest
from amaranth.hdl import Const, Module, Signal
from amaranth.sim import Simulator

from ane_golden import fp16
from ane_hdl.lib.formats import to_operand
from ane_hdl.lib.pipeline import Pipeline
from ane_hdl.lib.rounding import (
    add_to_half,
    bit_length,
    half_to_single,
    multiply_to_half,
    single_to_half,
)

EDGES = [0, 1, 0x3FF, 0x400, 0x3BFF, 0x3C00, 0x3C01, 0x6800, 0x7BFF, 0x7C00, 0x7C01]
SIGNED_EDGES = [bits | sign for bits in EDGES for sign in (0, 0x8000)]


def evaluate(function, width, *columns):
    """`function(pipeline, *inputs)` on each row, one a cycle."""
    m, inputs, results = Module(), [Signal(width) for _ in columns], []
    p = Pipeline(m, Const(1))
    output = function(p, *inputs)
    p.stage(output=output)

    async def drive(ctx):
        for row in [*zip(*columns, strict=True), *[[0] * len(columns)] * (p.latency - 1)]:
            for signal, value in zip(inputs, row, strict=True):
                ctx.set(signal, int(value))
            await ctx.tick()
            results.append(ctx.get(p.output))

    simulator = Simulator(m)
    simulator.add_clock(1e-6)
    simulator.add_testbench(drive)
    simulator.run()
    return results[p.latency - 1 :]


@pytest.mark.parametrize(
    ("step", "exact"), [(add_to_half, np.add), (multiply_to_half, np.multiply)]
)
def test_a_step_rounds_once(step, exact):
    edges = np.array(np.meshgrid(SIGNED_EDGES, SIGNED_EDGES)).reshape(2, -1)
    a, b = np.hstack([edges, np.random.default_rng(0).integers(1 << 16, size=(2, 1500))])
    found = evaluate(lambda p, x, y: step(p, to_operand(x), to_operand(y)), 16, a, b)
    assert found == fp16.round_fp16(exact(fp16.operand(a), fp16.operand(b))).tolist()


def test_fp32_rounds_away_at_ties_in_every_binade():
    fractions = [0, 0xFFF, 0x1000, 0x1001, 0x400000, 0x7FEFFF, 0x7FF000, 0x7FFFFF]
    fields = [0, 1, *range(98, 146), 254, 255]
    bits = np.array(
        [s << 31 | e << 23 | f for s in (0, 1) for e in fields for f in fractions], "u4"
    )
    found = evaluate(lambda _, single: single_to_half(single), 32, bits)
    assert found == fp16.round_fp32(bits.view("f4")).tolist()


def test_fp16_widens_exactly():
    halves = np.array([*range(0, 0x7C00, 61), 1, 0x3FF, 0x7C00, 0x8001, 0xFBFF, 0xFC00], "u2")
    found = evaluate(lambda _, half: half_to_single(half).as_value(), 16, halves)
    assert found == halves.view("f2").astype("f4").view("u4").tolist()


@pytest.mark.parametrize("width", [1, 2, 7])
def test_bit_length(width):
    numbers = range(1 << width)
    found = evaluate(lambda _, value: bit_length(value), width, numbers)
    assert found == [number.bit_length() for number in numbers]
