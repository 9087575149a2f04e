"""The DRAM model: an AXI4 slave with a fixed latency and a fixed bandwidth."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Signal
from amaranth.lib import data
from amaranth.lib.fifo import SyncFIFO
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from ane_cosim.harness.storage import STORAGE_PORTS, Storage
from ane_hdl.lib.block import Block
from ane_hdl.memory import axi

QUEUED_BURSTS = 256
_ID_BITS = 2
_PAGE_BITS = 12

_Burst = data.StructLayout({"address": 32, "length": 8, "id": _ID_BITS, "due": 32})

DRAM_PORTS = {
    **STORAGE_PORTS,
    "dram_base": In(32),
    "dram_latency": In(16),
    "dram_bandwidth": In(8),
    "dram_idle": Out(1),
    "dram_violation": Out(1),
}


def _channel(name: str, flow: Any, **widths: int) -> dict[str, Any]:
    back = Out if flow is In else In
    members = {f"m_axi_{name}{port}": flow(width) for port, width in widths.items()}
    return members | {f"m_axi_{name}valid": flow(1), f"m_axi_{name}ready": back(1)}


class Dram(Block):
    """Answers bursts in order, with one beat a cycle in each direction.

    Latency: a burst's first beat is valid `dram_latency` cycles, at least 2, after its address is
    taken. A write is stored, and then acknowledged, 2 cycles after its last beat.

    dram_base, storage_words: the memory's extent; a beat outside it gets DECERR
    dram_bandwidth: bytes a cycle each way, up to the bus's width
    dram_idle: no burst is unfinished
    dram_violation: since reset, a burst was not full-width INCR, crossed 4 KiB, or had a wrong
        `wlast`
    """

    module_name = "dram"

    def __init__(self, bus_bytes: int) -> None:
        self.bus_bytes = bus_bytes
        self.storage = Storage(bus_bytes)
        request = {"id": _ID_BITS, "addr": 32, "len": 8, "size": 3, "burst": 2}
        super().__init__(
            {
                **DRAM_PORTS,
                **_channel("ar", In, **request),
                **_channel("r", Out, id=_ID_BITS, data=8 * bus_bytes, resp=2, last=1),
                **_channel("aw", In, **request),
                **_channel("w", In, data=8 * bus_bytes, strb=bus_bytes, last=1),
                **_channel("b", Out, id=_ID_BITS, resp=2),
            }
        )

    def build(self, m: Module) -> None:
        m.submodules.storage = self.storage
        m.d.comb += self.storage.controlled_by(self)
        now = Signal(32)
        m.d.sync += now.eq(now + 1)
        reading, writing = self._read(m, now), self._write(m, now)
        m.d.comb += self.dram_idle.eq(~reading & ~writing)

    def _read(self, m: Module, now: Signal) -> Any:
        queue, burst = self._queue(m, "ar", now)
        step = Signal(name="read_step")
        word, inside, last = self._walk(m, "read", queue, step)
        due = (now - burst.due)[31] == 0
        room = ~self.m_axi_rvalid | self.m_axi_rready
        m.d.comb += [
            step.eq(queue.r_rdy & due & room & self._paced(m, "read", step)),
            self.storage.read_enable.eq(step & inside),
            self.storage.read_address.eq(word),
            self.m_axi_rdata.eq(self.storage.read_data),
        ]
        with m.If(room):
            m.d.sync += self.m_axi_rvalid.eq(step)
        with m.If(step):
            m.d.sync += [
                self.m_axi_rid.eq(burst.id),
                self.m_axi_rlast.eq(last),
                self.m_axi_rresp.eq(Mux(inside, 0, axi.DECERR)),
            ]
        return queue.r_rdy | self.m_axi_rvalid

    def _write(self, m: Module, now: Signal) -> Any:
        queue, burst = self._queue(m, "aw", now)
        layout = data.StructLayout({"data": 8 * self.bus_bytes, "strb": self.bus_bytes, "last": 1})
        m.submodules.beats = beats = SyncFIFO(width=layout.size, depth=4)
        beat = layout(beats.r_data)
        step, failed = Signal(name="write_step"), Signal(name="write_failed")
        word, inside, last = self._walk(m, "write", queue, step)
        room = ~self.m_axi_bvalid | self.m_axi_bready
        m.d.comb += [
            beats.w_data.eq(Cat(self.m_axi_wdata, self.m_axi_wstrb, self.m_axi_wlast)),
            beats.w_en.eq(self.m_axi_wvalid),
            self.m_axi_wready.eq(beats.w_rdy),
            step.eq(queue.r_rdy & beats.r_rdy & room & self._paced(m, "write", step)),
            beats.r_en.eq(step),
            self.storage.write_enable.eq(Mux(step & inside, beat.strb, 0)),
            self.storage.write_address.eq(word),
            self.storage.write_data.eq(beat.data),
        ]
        with m.If(room):
            m.d.sync += self.m_axi_bvalid.eq(step & last)
        with m.If(step):
            m.d.sync += [
                failed.eq((failed | ~inside) & ~last),
                self.m_axi_bid.eq(burst.id),
                self.m_axi_bresp.eq(Mux(failed | ~inside, axi.DECERR, 0)),
            ]
            with m.If(beat.last != last):
                m.d.sync += self.dram_violation.eq(1)
        return queue.r_rdy | beats.r_rdy | self.m_axi_bvalid

    def _queue(self, m: Module, channel: str, now: Signal) -> tuple[SyncFIFO, data.View]:
        """Takes bursts from an address channel. Returns the queue and its oldest burst."""
        valid, ready, burst_id, address, length, size, kind = (
            getattr(self, f"m_axi_{channel}{port}")
            for port in ("valid", "ready", "id", "addr", "len", "size", "burst")
        )
        m.submodules[f"{channel}_queue"] = queue = SyncFIFO(width=_Burst.size, depth=QUEUED_BURSTS)
        m.d.comb += [
            queue.w_data.eq(Cat(address, length, burst_id, now + self.dram_latency - 1)),
            queue.w_en.eq(valid),
            ready.eq(queue.w_rdy),
        ]
        shift = exact_log2(self.bus_bytes)
        crosses_page = (address[shift:_PAGE_BITS] + length)[_PAGE_BITS - shift :].any()
        with m.If(valid & (crosses_page | (size != shift) | (kind != axi.BURST_INCR))):
            m.d.sync += self.dram_violation.eq(1)
        return queue, _Burst(queue.r_data)

    def _walk(self, m: Module, name: str, queue: SyncFIFO, step: Signal) -> tuple[Any, Any, Any]:
        """The oldest burst's next beat: its word, whether that exists, and whether it is last."""
        burst, done = _Burst(queue.r_data), Signal(8, name=f"{name}_beat")
        last = done == burst.length
        with m.If(step):
            m.d.sync += done.eq(Mux(last, 0, done + 1))
        m.d.comb += queue.r_en.eq(step & last)
        word = ((burst.address - self.dram_base)[exact_log2(self.bus_bytes) : 32] + done)[:-1]
        return word, word < self.storage_words, last

    def _paced(self, m: Module, name: str, step: Signal) -> Any:
        """Whether the bandwidth allows a beat in this cycle."""
        owed = Signal(range(2 * self.bus_bytes), name=f"{name}_owed")
        total = owed + Mux(step, self.bus_bytes, 0)
        m.d.sync += owed.eq(Mux(total > self.dram_bandwidth, total - self.dram_bandwidth, 0))
        return owed < self.dram_bandwidth
