"""Hands each step to the gather and to the cores or the pool, and each whole tile to the drain."""

from amaranth.hdl import Module, Mux, Signal, Value
from amaranth.lib import stream
from amaranth.lib.wiring import In, Out

from ane_hdl.config import Config
from ane_hdl.core import core
from ane_hdl.core.commands import Command, Op
from ane_hdl.core.mac_array import INTEGER_RESULT_SLOTS, RESULT_SLOTS
from ane_hdl.feed import gather
from ane_hdl.feed.sequencer import step_layout
from ane_hdl.feed.windows import usage_signature
from ane_hdl.finish import pool
from ane_hdl.job import Activity, CoefficientBlock, Tile, job_ports, padding_mask
from ane_hdl.lib.block import Block
from ane_hdl.lib.pipeline import Pipeline, changed, pack, wire
from ane_hdl.lib.streams import count, fifo, fires

assert core.ACTIVATION_DELAY == gather.LATENCY

_QUEUED_TILES = 8
_OVERRUN_LATENCY = 3


class Dispatcher(Block):
    """A step goes when every core is ready for it, and there is a slot for any sum that it ends.

    Latency: none from `i` to the gather, the cores and the pool.

    cores_blank: no core has a weight among those that a SKIP would pass
    tiles: each is offered once its last sum has landed in its slot
    freed: result slots that the drain has emptied
    done: every step has gone, and any overrun in the last of them has been reported
    """

    module_name = "dispatcher"

    def __init__(self, config: Config) -> None:
        super().__init__(
            {
                **job_ports("kernel", "chunk_format"),
                "i": In(stream.Signature(step_layout(config))),
                "usage": Out(usage_signature(config)),
                "gathers": Out(1),
                "tap": Out(gather.tap_layout(config)),
                "cores_ready": In(1),
                "cores_blank": In(1),
                "take": Out(1),
                "command": Out(Command),
                "block": Out(CoefficientBlock),
                "pools": Out(1),
                "pool_op": Out(pool.PoolOp),
                "tables_loaded": In(1),
                "tiles": Out(stream.Signature(Tile)),
                "freed": In(range(RESULT_SLOTS + 1)),
                "saturated": In(range(config.drain + 1)),
                "activity": Out(Activity),
                "done": Out(1),
            }
        )

    def build(self, m: Module) -> None:
        step, on_cores = self.i.payload, self.kernel.on_cores
        go = wire(m, "go", fires(self.i))
        has_room = ~self._slots_full(m, go & step.ends_sum) & self._queue_tiles(m, go)
        blocked = wire(m, "blocked", step.needs_slot & ~has_room)
        # Cores open their blocks side by side: only the first waits for the others.
        opens_next = (step.command.op == Op.OPEN) & (step.command.channel != 0)
        ready = wire(m, "ready", (self.cores_ready | opens_next) & ~blocked)
        pool_op = pack(
            pool.PoolOp,
            first=step.pool_first,
            last=step.pool_last,
            source=step.source,
            slot=step.command.result_slot,
        )
        m.d.comb += [
            self.tap.eq(step.tap),
            self.block.eq(step.block),
            self.pools.eq(self.gathers & ~on_cores),
            self.pool_op.eq(pool_op),
            self.usage.valid.eq(go),
            self.usage.start.eq(step.window_start),
            self.usage.last.eq(step.ends_window),
        ]
        self._send(m, ready)

        issued = self._find_end(m, go)
        useful = go & on_cores & (step.command.op == Op.WEIGHT) & step.gathers & step.useful
        m.d.sync += self.activity.eq(
            pack(
                Activity,
                macs=Mux(useful, step.tile.channels * step.tile.pixels, 0),
                saturated=self.saturated,
                source_stall=~self.i.valid & ~issued,
                kernel_stall=self.i.valid & ~self.cores_ready,
                drain_stall=issued | self.i.valid & self.cores_ready & blocked,
            )
        )

    def _send(self, m: Module, ready: Value) -> None:
        """Sends the step, or the WEIGHTs that it stands for if a core has one that is not zero."""
        step, integer = self.i.payload, self.kernel.integer
        expanding = Signal()
        slot = Signal(2)
        padding = padding_mask(self.chunk_format)
        last = wire(m, "last_slot", (slot | integer) == padding)
        held_back = wire(m, "held_back", ~expanding & step.if_blank & ~self.cores_blank)
        sent = wire(m, "sent", self.i.valid & ready & ~held_back)
        weight = changed(step.command, op=Op.WEIGHT, channel=step.command.channel | slot)
        m.d.comb += [
            self.i.ready.eq(ready & ~held_back & (~expanding | last)),
            self.gathers.eq(sent & Mux(expanding, slot == 0, step.gathers)),
            self.take.eq(sent & self.kernel.on_cores),
            self.command.eq(Mux(expanding, weight, step.command)),
        ]
        with m.If(self.i.valid & ready):
            m.d.sync += expanding.eq(held_back | expanding & ~last)
            m.d.sync += slot.eq(Mux(expanding & ~last, slot + 1 + integer, 0))

    def _slots_full(self, m: Module, fills: Value) -> Value:
        used = count(m, "slots_used", RESULT_SLOTS, up=fills, down=self.freed)
        core_slots = Mux(self.kernel.integer, INTEGER_RESULT_SLOTS, RESULT_SLOTS)
        slots, full = Mux(self.kernel.on_cores, core_slots, pool.SLOTS), Signal(name="slots_full")
        m.d.sync += full.eq(Mux(fills, used == slots - 1, used == slots))
        return full

    def _queue_tiles(self, m: Module, go: Value) -> Value:
        """Returns whether there is room for another."""
        step, queue = self.i.payload, fifo(m, "tile_queue", Tile, _QUEUED_TILES)
        landing = Pipeline(m, queue.i.valid)
        landing.wait_until(core.RESULT_LATENCY)
        landed = count(m, "landed", _QUEUED_TILES + 1, up=landing.valid, down=fires(queue.o))
        drainable = wire(m, "drainable", (landed != 0) & self.tables_loaded)
        m.d.comb += [
            queue.i.valid.eq(go & step.ends_tile),
            queue.i.payload.eq(step.tile),
            self.tiles.valid.eq(queue.o.valid & drainable),
            self.tiles.payload.eq(queue.o.payload),
            queue.o.ready.eq(self.tiles.ready & drainable),
        ]
        return queue.i.ready

    def _find_end(self, m: Module, go: Value) -> Value:
        """Returns whether every step has gone."""
        step = self.i.payload
        last_tile_ended = Signal()
        issued = Signal()
        in_last_tile = last_tile_ended | step.ends_tile & step.tile.ends_job
        with m.If(go):
            m.d.sync += [
                last_tile_ended.eq(in_last_tile),
                issued.eq(in_last_tile & step.ends_window),
            ]
        # A stream can overrun in its very last bytes, after its last result is complete.
        settling = Pipeline(m, issued)
        settling.wait_until(_OVERRUN_LATENCY)
        m.d.comb += self.done.eq(settling.valid)
        return issued
