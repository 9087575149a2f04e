"""cocotb tests: what the library says when it is used wrongly, or the unit is silent."""

from itertools import repeat

import cocotb
import numpy as np
import pytest

from ane_cosim import LimitReached
from ane_cosim.tb import AccumulatorTB, CoreTB, EngineTB, Expected, LaneTB, Products
from ane_golden import Builder, InputError, MismatchError, convolution


@cocotb.test(timeout_time=1, timeout_unit="ms")
@cocotb.parametrize(bench=[AccumulatorTB, CoreTB, EngineTB])
async def another_units_testbench(dut, bench):
    with pytest.raises(InputError, match="has no port"):
        await bench.start(dut)


@cocotb.test(timeout_time=1, timeout_unit="ms")
@cocotb.parametrize(idle=[1, -0.5, [1, 1], []])
async def a_pattern_that_never_moves(dut, idle):
    with pytest.raises(InputError, match="a pattern is"):
        await LaneTB.start(dut, idle=idle)


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def a_generator_that_never_moves(dut):
    tb = await LaneTB.start(dut, idle=lambda: repeat(1))
    with pytest.raises(InputError, match="idle pattern"):
        await tb.dot([1], [1])


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def work_that_the_lane_cannot_take(dut):
    tb = await LaneTB.start(dut)
    with pytest.raises(InputError, match=r"0\.1 is not an FP16 value"):
        await tb.driver.send(Products(activation=0.1, weight=1, first=1))
    with pytest.raises(InputError, match="no port control__slot"):
        await tb.driver.send(Products(activation=1, weight=1, first=1, slot=3))
    with pytest.raises(InputError, match="one length"):
        await tb.dot([1, 2], [1])
    with pytest.raises(InputError, match="no task 1"):
        await tb.run(convolution((1,), [[[[1]]]]), [[1]], task=1)
    builder = Builder()
    builder.copy(builder.input("x", (1,)), builder.output("y", (1,)))
    with pytest.raises(InputError, match="not a convolution"):
        await tb.run(builder.program(), [[1]])


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def a_wrong_or_missing_result(dut):
    tb = await LaneTB.start(dut, idle=lambda: iter([1, 1, 0, 1]))
    await tb.driver.send(Products(activation=[1, 1], weight=2**-16 * 256, first=1))
    with pytest.raises(MismatchError, match=r"value 1: hardware 256.*, golden 7"):
        await tb.scoreboards[0].check(Expected(np.array([256, 7])))
    with pytest.raises(LimitReached, match="no result"):
        await tb.monitors[0].recv()
