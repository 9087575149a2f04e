"""Runs ahead of a testbench in the regression, to set the inputs that only the harness has."""

import json
import os
from typing import Any

import cocotb
from cocotb.triggers import Timer

from ane_cosim.tb import EngineTB

VARIABLE = "ANESIM_TIE_OFFS"


@cocotb.test(stage=-1)
async def tie_off(dut: Any) -> None:
    EngineTB.diagnose = False  # this build shows only its ports; the benches diagnose
    for port, value in json.loads(os.environ[VARIABLE]).items():
        dut[port].value = value
    await Timer(1, "ns")
