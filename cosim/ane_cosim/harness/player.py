"""Plays stored vectors into a unit that has no flow control, and records what comes out."""

import pkgutil
from typing import Any

from amaranth.hdl import Cat, Module, Signal, Value
from amaranth.lib.wiring import In, Out

from ane_cosim.harness.storage import STORAGE_PORTS, Storage
from ane_hdl.lib.block import Block


def port_bytes(port: Any) -> int:
    return -(-len(Value.cast(port)) // 8)


class Player(Block):
    """Word `i` of storage is the unit's inputs in cycle `i`, and is replaced by its outputs.

    In a word, the ports lie in the order of the unit's signature, each padded to whole bytes.

    play: hold it high to play `storage_words` vectors once
    It has the unit's ports too, which count while it is not playing. So a cocotb testbench for the
    unit runs on the same build.
    """

    module_name = "player"

    def __init__(self, factory: str, keywords: tuple[tuple[str, object], ...] = ()) -> None:
        self.unit = pkgutil.resolve_name(factory)(**dict(keywords))
        self.inputs: dict[str, Any] = {}
        self.outputs: dict[str, Any] = {}
        for path, member, port in self.unit.signature.flatten(self.unit):
            side = self.inputs if member.flow == In else self.outputs
            side["__".join(map(str, path))] = port
        widest = max(sum(map(port_bytes, side.values())) for side in (self.inputs, self.outputs))
        self.storage = Storage(-(-widest // 4) * 4)
        passed = {
            name: flow(len(Value.cast(port)))
            for flow, side in ((In, self.inputs), (Out, self.outputs))
            for name, port in side.items()
        }
        super().__init__({**STORAGE_PORTS, **passed, "play": In(1)})

    def build(self, m: Module) -> None:
        m.submodules.unit, m.submodules.storage = self.unit, self.storage
        storage = self.storage
        following, present, playing = Signal(32), Signal(32), Signal()
        m.d.comb += [
            *storage.controlled_by(self),
            storage.read_enable.eq(self.play & (following < self.storage_words)),
            storage.read_address.eq(following),
            storage.write_enable.eq(playing.replicate(storage.word_bytes)),
            storage.write_address.eq(present),
        ]
        m.d.sync += [
            following.eq((following + storage.read_enable) & self.play.replicate(32)),
            present.eq(following),
            playing.eq(storage.read_enable),
        ]

        offset = 0
        for name, port in self.inputs.items():
            m.d.comb += Value.cast(port).eq(getattr(self, name))
            with m.If(playing):
                m.d.comb += Value.cast(port).eq(storage.read_data[offset:])
            offset += 8 * port_bytes(port)
        m.d.comb += [getattr(self, name).eq(port) for name, port in self.outputs.items()]
        padded = (
            Cat(port, Value.cast(0).replicate(7))[: 8 * port_bytes(port)]
            for port in self.outputs.values()
        )
        m.d.comb += storage.write_data.eq(Cat(padded))
