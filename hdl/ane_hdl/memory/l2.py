"""The shared L2 memory."""

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data, memory, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ane_golden.regmap.modes import L2_ALIGNMENT
from ane_hdl.config import Config
from ane_hdl.lib.block import Block
from ane_hdl.lib.lane_select import rotate


def beat_layout(config: Config) -> data.StructLayout:
    """One bus word on its way to L2 or to DRAM."""
    beat = config.bus_bytes
    return data.StructLayout({"data": 8 * beat, "strobes": beat, "address": 32})


def write_signature(config: Config) -> stream.Signature:
    return stream.Signature(beat_layout(config), always_ready=True)


def read_signature(config: Config) -> wiring.Signature:
    """`data` follows `address` by a cycle."""
    address = Out(range(config.l2_bytes))
    return wiring.Signature({"valid": Out(1), "address": address, "data": In(8 * config.bus_bytes)})


class L2(Block):
    """Reads one bus word and writes another in each cycle. Latency: 1 cycle.

    Rows in L2 are aligned to 16 bytes only, so a wider word is spread over banks of that size.
    A reset does not clear it.
    """

    module_name = "l2"

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__({"write": In(write_signature(config)), "read": In(read_signature(config))})

    def build(self, m: Module) -> None:
        beat = self.config.bus_bytes
        bank_bytes = min(beat, L2_ALIGNMENT)
        banks, bank_bits = beat // bank_bytes, exact_log2(bank_bytes)
        write_unit, read_unit = (
            self.write.payload.address[bank_bits:],
            self.read.address[bank_bits:],
        )
        written = rotate(self.write.payload.data, -write_unit, banks)
        strobes = rotate(self.write.payload.strobes, -write_unit, banks)

        pieces = []
        for index in range(banks):
            bank = memory.Memory(shape=8 * bank_bytes, depth=self.config.l2_bytes // beat, init=[])
            m.submodules[f"bank{index}"] = bank
            write, read = bank.write_port(granularity=8), bank.read_port()
            m.d.comb += [
                write.addr.eq((write_unit + (banks - 1 - index))[exact_log2(banks) :]),
                write.data.eq(written.word_select(index, 8 * bank_bytes)),
                write.en.eq(Mux(self.write.valid, strobes.word_select(index, bank_bytes), 0)),
                read.addr.eq((read_unit + (banks - 1 - index))[exact_log2(banks) :]),
                read.en.eq(self.read.valid),
            ]
            pieces.append(read.data)

        first_bank = Signal(range(banks))
        m.d.sync += first_bank.eq(read_unit)
        m.d.comb += self.read.data.eq(rotate(Cat(pieces), first_bank, banks))
