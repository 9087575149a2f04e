"""Your own test of the engine. To run it: python examples/cocotb/run.py engine"""

import cocotb
import numpy as np

from ane_cosim.tb import EngineTB
from ane_golden import convolution


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def finds_an_edge(dut):
    tb = await EngineTB.start(dut, idle=0.3, backpressure=[0, 1, 1])
    image = np.tile([0, 0, 0, 1, 1, 1], (1, 3, 1))
    sobel = np.outer([1, 2, 1], [-1, 0, 1]).reshape(1, 1, 3, 3)

    result = await tb.run(convolution(image.shape, sobel), [image])

    assert result.outputs["out0"].ravel().tolist() == [0, 4, 4, 0]
    assert sum(burst.bytes for burst in tb.monitor.writes) <= 64, "it writes one line at most"
    cocotb.log.info("%d cycles on %d lanes", result.cycles, tb.hardware.cores * tb.hardware.lanes)
