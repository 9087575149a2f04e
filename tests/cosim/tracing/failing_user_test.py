"""cocotb tests, as a user might write them, of an engine whose pool has a bug."""

import cocotb
import numpy as np
import pytest

from ane_cosim.tb import EngineTB
from ane_golden import Builder, MismatchError, convolution


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def convolves(dut):
    tb = await EngineTB.start(dut, waves="asked.vcd")
    await tb.run(convolution((1, 1, 3), [[[[2]]]]), [[1, 2, 3]])


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def pools(dut):
    tb, builder = await EngineTB.start(dut, idle=0.2, backpressure=0.2), Builder()
    builder.maximum(builder.input("x", (1, 1, 3)), builder.output("y", (1, 1, 2)), (1, 2))
    with pytest.raises(MismatchError, match=r"(?s)pool.out.a0 is 2, golden 3.*fault is the pool"):
        await tb.run(builder.program(), [np.array([1, 3, 2])])
