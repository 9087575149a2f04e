"""A core's lanes, with the buffer that holds finished sums while the next ones fill."""

from amaranth.hdl import Module, Mux, Signal, signed
from amaranth.lib import data, memory
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ane_golden.regmap.modes import MAX_CHUNK_CHANNELS
from ane_hdl.config import Config
from ane_hdl.core.lane import PRODUCT_LATENCY, Lane
from ane_hdl.lib.block import Block
from ane_hdl.lib.formats import SUM_BITS, Byte, Operand, Sum
from ane_hdl.lib.lane_select import select_lanes
from ane_hdl.lib.pipeline import Pipeline

RESULT_SLOTS = MAX_CHUNK_CHANNELS
INTEGER_RESULT_SLOTS = RESULT_SLOTS // 2
"""Each of them holds two channels."""
WRITE_LATENCY = PRODUCT_LATENCY + 2
READ_LATENCY = 2

Mac = data.StructLayout(
    {
        "valid": 1,  # the first MAC of each lane works
        "valid2": 1,  # the second does, on the next channel
        "first": 1,  # these sums begin here, from `start`
        "last": 1,  # they end here, and are copied to `result_slot`
        "slot": range(MAX_CHUNK_CHANNELS),
        "result_slot": range(RESULT_SLOTS),
        "weight": Operand,
        "weight2": Byte,
    }
)


def read_layout(config: Config) -> data.StructLayout:
    """Asks for `config.drain` finished sums. One more slot bit tells a channel scale's age."""
    return data.StructLayout(
        {"slot": range(2 * RESULT_SLOTS), "second": 1, "first_lane": range(config.lanes)}
    )


class MacArray(Block):
    """Every lane multiplies its own activation by the same weight.

    Latency: a sum can be read WRITE_LATENCY cycles after its last `mac`, and `sums` follows
    `read_valid` by READ_LATENCY cycles, each at its lane mod their number.
    """

    module_name = "mac_array"

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "mac": In(Mac),
                "start": In(signed(SUM_BITS)),
                "activations": In(data.ArrayLayout(Operand, config.lanes)),
                "read_valid": In(1),
                "read": In(read_layout(config)),
                "sums": Out(data.ArrayLayout(Sum, config.drain)),
            }
        )

    def build(self, m: Module) -> None:
        p = Pipeline(m, self.mac.valid | self.mac.valid2, mac=self.mac, start=self.start)
        p.stage()
        busy = self.mac.valid | p.valid & p.mac.valid
        busy2 = self.mac.valid2 | p.valid & p.mac.valid2
        p.stage()
        mac, start = p.mac, p.start
        valid, valid2 = p.valid & mac.valid, p.valid & mac.valid2
        p.stage(ends=mac.valid & mac.last, ends2=mac.valid2 & mac.last, slot=mac.result_slot)
        ends, ends2 = p.valid & p.ends, p.valid & p.ends2

        reading = Pipeline(m, self.read_valid, read=self.read)
        reading.stage()
        second = reading.read.second

        results = []
        for index in range(self.config.lanes):
            m.submodules[f"lane{index}"] = lane = Lane()
            m.d.comb += [
                lane.busy.eq(busy),
                lane.busy2.eq(busy2),
                lane.activation.eq(self.activations[index]),
                lane.weight.eq(self.mac.weight),
                lane.weight2.eq(self.mac.weight2),
            ]
            for control, works in ((lane.control, valid), (lane.control2, valid2)):
                m.d.comb += [
                    control.valid.eq(works),
                    control.first.eq(mac.first),
                    control.slot.eq(mac.slot),
                    control.start.eq(start),
                ]
            # The first buffer is too deep to be cheap in an FPGA's distributed RAM.
            held = self._hold(m, f"results{index}", lane.sum, ends, p.slot, ram_style="block")
            slot2 = p.slot[: exact_log2(INTEGER_RESULT_SLOTS)]
            held2 = self._hold(m, f"results{index}_2", lane.sum2, ends2, slot2)
            results.append(Mux(second, held2, held))

        reading.stage(sums=select_lanes(results, reading.read.first_lane, self.config.drain))
        m.d.comb += self.sums.eq(reading.sums)

    def _hold(
        self, m: Module, name: str, total: Signal, done: Signal, slot: Signal, **attrs: str
    ) -> Signal:
        buffer = memory.Memory(shape=Sum.size, depth=1 << len(slot), init=[], attrs=attrs)
        m.submodules[name] = buffer
        write, read = buffer.write_port(), buffer.read_port()
        m.d.comb += [
            write.addr.eq(slot),
            write.data.eq(total),
            write.en.eq(done),
            read.addr.eq(self.read.slot),
            read.en.eq(self.read_valid),
        ]
        return read.data
