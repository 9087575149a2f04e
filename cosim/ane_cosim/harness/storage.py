"""A large memory that a bench loads and dumps in bulk."""

from typing import Any

from amaranth.hdl import ClockSignal, Instance, MemoryData, Module
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out

from ane_cosim.harness import STORAGE_WORDS
from ane_hdl.lib.block import Instantiator

STORAGE_PORTS = {"storage_load": In(1), "storage_dump": In(1), "storage_words": In(32)}
"""What `Pins.load` and `Pins.dump` expect of a top, with a `Storage` as its `storage`."""


class Storage(wiring.Component):
    """Read latency: 1 cycle. storage.v in Verilog, and an ordinary memory otherwise."""

    def __init__(self, word_bytes: int) -> None:
        self.word_bytes = word_bytes
        self.data: Any = None
        super().__init__(
            {
                "load": In(1),
                "dump": In(1),
                "words": In(32),
                "read_enable": In(1),
                "read_address": In(32),
                "read_data": Out(8 * word_bytes),
                "write_enable": In(word_bytes),
                "write_address": In(32),
                "write_data": In(8 * word_bytes),
            }
        )

    def controlled_by(self, top: Any) -> list[Any]:
        return [
            self.load.eq(top.storage_load),
            self.dump.eq(top.storage_dump),
            self.words.eq(top.storage_words),
        ]

    def elaborate(self, platform: Any) -> Any:
        if isinstance(platform, Instantiator):
            ports = [
                ("i" if member.flow == In else "o", name, getattr(self, name))
                for name, member in self.signature.members.items()
            ]
            sizes = {"p_BYTES": self.word_bytes, "p_DEPTH": STORAGE_WORDS["icarus"]}
            return Instance("ane_storage", *ports, i_clk=ClockSignal(), **sizes)

        m = Module()
        self.data = MemoryData(shape=8 * self.word_bytes, depth=STORAGE_WORDS["amaranth"], init=[])
        m.submodules.array = array = memory.Memory(self.data)
        reader, writer = array.read_port(), array.write_port(granularity=8)
        m.d.comb += [
            reader.en.eq(self.read_enable),
            reader.addr.eq(self.read_address),
            self.read_data.eq(reader.data),
            writer.en.eq(self.write_enable),
            writer.addr.eq(self.write_address),
            writer.data.eq(self.write_data),
        ]
        return m
