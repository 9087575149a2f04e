"""Your own tests of a lane. To run them: python examples/cocotb/run.py lane"""

from math import inf

import cocotb
import numpy as np

from ane_cosim.tb import LaneDriver, LaneTB, Products, SumMonitor, reset, start_clock
from ane_golden import convolution


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def the_order_of_a_sum_matters(dut):
    tb = await LaneTB.start(dut)
    assert (await tb.dot([20000, -20000, 20000], [1, 1, 1]))[-1] == 20000
    assert (await tb.dot([20000, 20000, -20000], [1, 1, 1]))[-1] == inf


@cocotb.test(timeout_time=1, timeout_unit="ms")
@cocotb.parametrize(idle=[0, 0.5])
async def box_filter(dut, idle):
    """Every step of every sum is compared with the golden model; the assertion is extra."""
    tb = await LaneTB.start(dut, idle=idle)
    image = np.arange(9).reshape(1, 3, 3)
    sums = await tb.run(convolution(image.shape, np.full((1, 1, 2, 2), 0.25)), [image])
    assert sums[0, 0, :, :, -1].tolist() == [[2, 3], [5, 6]]


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def a_driver_and_a_monitor_alone(dut):
    driver = LaneDriver(dut)
    start_clock(dut)
    await reset(dut)
    monitor = SumMonitor(dut, "control__valid")
    await driver.send(Products(activation=[1.5, 2], weight=[2, -4], first=[1, 0]))
    assert [await monitor.recv() / 2**16 for _ in range(2)] == [3, -5]
