"""Runs a unit on arrays of port values, one element a cycle, through the vector player."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from amaranth.hdl import Fragment, Value

from ane_cosim.benches.plugin import CASE_SECONDS, SimulatorPool
from ane_cosim.harness.player import port_bytes
from ane_cosim.sim.design import Design
from ane_cosim.sim.pins import Pins, reset
from ane_cosim.tb.unit import Cycles
from ane_cosim.tb.wires import Words


class VectorPlayer:
    """Ports are at most 63 bits wide. An input that runs out becomes zero."""

    def __init__(self, pool: SimulatorPool, design: Design) -> None:
        self._player = design.block()
        # Only its ports are wanted here; Amaranth warns of a block that is never elaborated.
        Fragment.get(self._player, None)
        self._simulation = pool.simulation(design)

    def play(self, inputs: Cycles, latency: int) -> dict[str, Words]:
        """Each output's value in each cycle after a reset, until `latency` after the inputs end."""
        cycles = max(map(len, inputs.values())) + latency
        word_bytes = self._player.storage.word_bytes
        if unknown := inputs.keys() - self._player.inputs.keys():
            raise KeyError(f"the unit has no input {', '.join(unknown)}")
        if cycles > self._simulation.storage_words:
            raise ValueError(f"{cycles} vectors do not fit in this simulator's storage")
        image = np.zeros((cycles, word_bytes), np.uint8)
        for name, columns in _columns(self._player.inputs).items():
            values = np.array(inputs.get(name, ()), "<i8")
            octets = values.view(np.uint8).reshape(-1, 8)
            image[: len(values), columns] = octets[:, : columns.stop - columns.start]

        dumped = self._simulation.call(_play, image.tobytes(), word_bytes, seconds=CASE_SECONDS)
        image = np.frombuffer(dumped, np.uint8).reshape(cycles, word_bytes)
        outputs = {}
        for name, columns in _columns(self._player.outputs).items():
            octets = np.zeros((cycles, 8), np.uint8)
            octets[:, : columns.stop - columns.start] = image[:, columns]
            outputs[name] = octets.view("<i8")[:, 0]
        return outputs


def _columns(ports: Mapping[str, Any]) -> dict[str, slice]:
    columns, offset = {}, 0
    for name, port in ports.items():
        if len(Value.cast(port)) > 63:
            raise ValueError(f"port {name} is too wide for an int64")
        columns[name] = slice(offset, offset + port_bytes(port))
        offset += port_bytes(port)
    return columns


async def _play(pins: Pins, image: bytes, word_bytes: int) -> bytes:
    await reset(pins)
    await pins.load(image, word_bytes)
    pins.set(play=1)
    await pins.run(len(image) // word_bytes + 2)
    pins.set(play=0)
    await pins.tick()
    return await pins.dump()
