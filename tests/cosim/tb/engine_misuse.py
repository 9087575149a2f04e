"""cocotb tests: each of the engine testbench's checks can fail."""

import cocotb
import pytest
from cocotb.handle import Force, Release
from cocotb.triggers import ClockCycles, RisingEdge

from ane_cosim import LimitReached
from ane_cosim.tb import EngineTB
from ane_golden import Fault, MismatchError, TaskFault, convolution
from ane_golden.generator import faulting_case

DOUBLING = convolution((1, 1, 3), [[[[2]]]]), [[1, 2, 3]]


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def a_wrong_element(dut):
    tb = await EngineTB.start(dut)
    tb.diagnose = False
    dut.m_axi_wdata.value = Force(0x4000)
    with pytest.raises(MismatchError, match=r"task 0, element \[0, 0, 0, 1\] .* golden 0x4400"):
        await tb.run(*DOUBLING)
    dut.m_axi_wdata.value = Release()
    await ClockCycles(dut.clk, 1)


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def a_hang(dut):
    tb = await EngineTB.start(dut)
    tb.diagnose, tb.driver.dram.write_if.b_channel.pause = False, True
    with pytest.raises(LimitReached, match="limit of 500 cycles"):
        await tb.run(*DOUBLING, cycle_limit=500)


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def a_fault_that_was_not_asked_for(dut):
    tb = await EngineTB.start(dut)
    case = faulting_case(Fault.ZERO_DIMENSION, 0, l2_bytes=tb.hardware.l2_bytes)
    with pytest.raises(TaskFault):
        await tb.run(case.program, case.inputs)


@cocotb.test(timeout_time=1, timeout_unit="ms", expect_error=MismatchError, stage=1)
async def an_offer_that_changes(dut):
    tb = await EngineTB.start(dut)
    tb.driver.dram.read_if.ar_channel.pause = True
    cocotb.start_soon(tb.run(*DOUBLING))
    await RisingEdge(dut.m_axi_arvalid)
    await ClockCycles(dut.clk, 2)
    dut.m_axi_araddr.value = Force(4)
    await ClockCycles(dut.clk, 3)
