"""Runs a job on the bare engine between cocotbext-axi's models, which stall at random."""

import logging
import random
from collections.abc import Iterator
from typing import Any

from cocotbext.axi import (
    AddressSpace,
    AxiBus,
    AxiLiteBus,
    AxiLiteMaster,
    AxiResp,
    AxiSlave,
    MemoryRegion,
)

from ane_cosim.driver import BusError, Driver
from ane_cosim.host import HostJob, PinBus, Record, read_back, submit_and_wait
from ane_cosim.sim.cocotb_server import CocotbPins
from ane_cosim.sim.pins import reset
from ane_golden.checks import ADDRESS_SPACE

_STALL_CHANCES = (0.0, 0.2, 0.7)
_models: dict[str, Any] = {}
"""They drive the pins for as long as the simulator lives, so they are made once."""


class _ModelBus(PinBus):
    async def read(self, address: int) -> int:
        reply = self._checked(address, await _models["host"].read(address, 4))
        return int.from_bytes(reply.data, "little")

    async def write(self, address: int, value: int) -> None:
        self._checked(address, await _models["host"].write(address, value.to_bytes(4, "little")))

    @staticmethod
    def _checked(address: int, reply: Any) -> Any:
        if reply.resp != AxiResp.OKAY:
            raise BusError(f"register {address:#x} answered {reply.resp.name}")
        return reply


def _stalls(source: random.Random) -> Iterator[bool]:
    chance = source.choice(_STALL_CHANCES)
    while True:
        yield source.random() < chance


async def run_between_models(pins: CocotbPins, job: HostJob, bus_bytes: int) -> Record:
    dut = pins.dut
    if not _models:
        logging.getLogger(f"cocotb.{dut._name}").setLevel(logging.ERROR)
        _models["host"] = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axil"), dut.clk, dut.rst)
        _models["memory"] = AxiSlave(AxiBus.from_prefix(dut, "m_axi"), dut.clk, dut.rst)
    space, region = AddressSpace(ADDRESS_SPACE), MemoryRegion(len(job.image))
    space.register_region(region, job.base)
    await region.write(0, job.image)
    _models["memory"].read_if.target = _models["memory"].write_if.target = space
    if job.reset:
        await reset(pins)

    # Seeded by the job, so that a case stalls in the same way when it is run alone.
    seeds = random.Random(job.image)
    for model in _models.values():
        for side, names in ((model.read_if, ("ar", "r")), (model.write_if, ("aw", "w", "b"))):
            for name in names:
                stalls = _stalls(random.Random(seeds.random()))
                getattr(side, f"{name}_channel").set_pause_generator(stalls)

    driver = Driver(_ModelBus(pins, job.cycle_limit))
    seconds = await submit_and_wait(driver, job)
    return await read_back(pins, driver, await region.read(0, len(job.image)), seconds)
