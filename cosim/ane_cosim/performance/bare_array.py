"""The lanes with nothing round them: the yardstick for simulating the engine."""

import numpy as np
from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import data
from amaranth.lib.wiring import Out

from ane_hdl.config import Config
from ane_hdl.core.mac_array import Mac, MacArray
from ane_hdl.lib.block import Block
from ane_hdl.lib.formats import Operand, to_operand
from ane_hdl.lib.pipeline import pack

_CHANNELS = 4
_TERMS = 512


class BareArray(Block):
    """Every lane multiplies and adds in every cycle, on values that circle in registers.

    checksum: depends on every lane, so that none can be optimised away
    """

    module_name = "bare_array"

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__({"checksum": Out(1)})

    def build(self, m: Module) -> None:
        config = self.config
        time = Signal(range(_CHANNELS * _TERMS))
        channel, term = time[:2], time[2:]
        activations = self._ring(m, "activations", config.lanes, 1.0, channel.all())
        weights = self._ring(m, "weights", 2 * config.cores + 1, 0.04, 1)
        operands = Signal(data.ArrayLayout(Operand, config.lanes))
        with m.If(channel == 0):
            m.d.sync += operands.eq(Cat(map(to_operand, activations)))

        sums = []
        for index in range(config.cores):
            m.submodules[f"array{index}"] = array = MacArray(config)
            mac = pack(
                Mac,
                valid=1,
                first=term == 0,
                last=term.all(),
                slot=channel,
                result_slot=channel,
                weight=to_operand(weights[index]),
            )
            m.d.sync += array.mac.eq(mac)
            m.d.comb += [
                array.activations.eq(operands),
                array.read_valid.eq(term == index),
                array.read.first_lane.eq(weights[0]),
                array.read.slot.eq(0),
                array.read.second.eq(0),
                array.start.eq(0),
            ]
            sums.append(array.sums.as_value().xor())
        m.d.sync += time.eq(time + 1)
        with m.If(time == 0):
            m.d.sync += self.checksum.eq(Cat(sums).xor())

    @staticmethod
    def _ring(m: Module, name: str, size: int, spread: float, turn: object) -> list[Signal]:
        values = np.random.default_rng(size).normal(0, spread, size).astype("f2").view("u2")
        ring = [Signal(16, name=f"{name}{i}", init=int(bits)) for i, bits in enumerate(values)]
        with m.If(turn):
            m.d.sync += [ring[index - 1].eq(value) for index, value in enumerate(ring)]
        return ring
