"""The units that run one job, and the flow of work between them."""

from typing import Any

from amaranth.hdl import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import stream
from amaranth.lib.wiring import In, Out, connect, flipped

from ane_golden.regmap.modes import Fault
from ane_hdl.config import Config
from ane_hdl.core import core
from ane_hdl.core.commands import Op
from ane_hdl.core.mac_array import INTEGER_RESULT_SLOTS, RESULT_SLOTS
from ane_hdl.feed import gather
from ane_hdl.feed.sequencer import Sequencer
from ane_hdl.feed.walker import Walker
from ane_hdl.feed.windows import WindowAllocator, window_layout
from ane_hdl.finish import pool
from ane_hdl.finish.drain import Drain
from ane_hdl.finish.finisher import Finisher
from ane_hdl.finish.segment import place_layout, segment_layout
from ane_hdl.finish.transposer import Transposer
from ane_hdl.job import Activity, Coordinate, Job, Kind, Tile
from ane_hdl.lib.block import Block
from ane_hdl.lib.lane_select import run_mask
from ane_hdl.lib.pipeline import Pipeline, pack, wire
from ane_hdl.lib.streams import count, fifo, fires, forward
from ane_hdl.memory.kernel_dma import KernelDma
from ane_hdl.memory.l2 import L2, beat_layout
from ane_hdl.memory.read_port import read_path
from ane_hdl.memory.result_dma import ResultDma
from ane_hdl.memory.source_dma import SourceDma

assert core.ACTIVATION_DELAY == gather.LATENCY

_QUEUED_TILES = 8
_SEGMENTS_IN_FLIGHT = 64  # about the finisher's longest path


class Datapath(Block):
    """Runs `job` once, from the end of a reset until `done` or `fault`.

    walker -> window allocator -> source DMA -> gather -> cores or pool -> finisher -> result DMA
                               -> sequencer ----^---------^       ^-- drain

    The loops on the left run ahead, so windows and kernels load behind the arithmetic, and the
    drain empties one tile while the next one fills.
    """

    module_name = "datapath"

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "job": In(Job),
                "kernel_bus": Out(read_path(config)),
                "source_bus": Out(read_path(config)),
                "result_bus": Out(stream.Signature(beat_layout(config))),
                "done": Out(1),
                "fault": Out(3),
                "activity": Out(Activity),
            }
        )

    def build(self, m: Module) -> None:
        config = self.config
        self.l2 = self._add(m, "l2", L2(config))
        self.gather = self._add(m, "gather", gather.Gather(config))
        self.pool = self._add(m, "pool", pool.Pool(config))
        self.kernel_dma = self._add(m, "kernel_dma", KernelDma(config))
        self.cores = [self._add(m, f"core{i}", core.Core(config)) for i in range(config.cores)]
        self.drain = self._add(m, "drain", Drain(config))
        self.finisher = self._add(m, "finisher", Finisher(config))

        self._load_kernels(m)
        issued = self._issue(m, *self._load_windows(m))
        stored = self._store(m, self._finish(m))

        # A stream can overrun in its very last bytes, after its last result is complete.
        settling = Pipeline(m, issued)
        for _ in range(3):
            settling.stage()
        m.d.sync += self.done.eq(settling.valid & stored)
        with m.If(self.kernel_dma.misaligned):
            m.d.sync += self.fault.eq(Fault.MISALIGNED)
        with m.Elif(self.kernel_dma.overrun | Cat(unit.overrun for unit in self.cores).any()):
            m.d.sync += self.fault.eq(Fault.COEFFICIENT_OVERRUN)
        with m.Elif(self.finisher.bad_table):
            m.d.sync += self.fault.eq(Fault.UNIMPLEMENTED_MODE)

    def _add(self, m: Module, name: str, unit: Block) -> Any:
        """Adds a unit, and gives it the parts of the job that it has ports for."""
        m.submodules[name] = unit
        for part, member in Job.members.items():
            if part in unit.signature.members and unit.signature.members[part] == member.flip():
                ours, theirs = getattr(self.job, part), getattr(unit, part)
                pairs = zip(theirs, ours, strict=True) if member.dimensions else [(theirs, ours)]
                m.d.comb += [port.eq(value) for port, value in pairs]
        return unit

    def _load_kernels(self, m: Module) -> None:
        dma = self.kernel_dma
        connect(m, dma.bus, flipped(self.kernel_bus))
        m.d.comb += self.finisher.load.eq(dma.table)
        for index, unit in enumerate(self.cores):
            connect(m, unit.fetch, dma.fetches[index])
            m.d.comb += [
                unit.index.eq(index),
                unit.settings.eq(self.job.kernel),
                unit.fill.valid.eq(dma.fill_valid[index]),
                unit.fill.payload.eq(dma.fill),
            ]

    def _load_windows(self, m: Module) -> tuple[Sequencer, WindowAllocator]:
        config = self.config
        walker = self._add(m, "walker", Walker(config))
        allocator = self._add(m, "allocator", WindowAllocator(config))
        dma = self._add(m, "source_dma", SourceDma(config))
        sequencer = self._add(m, "sequencer", Sequencer(config))
        visits = fifo(m, "visits", walker.o.payload.shape(), 4)
        windows = fifo(m, "windows", window_layout(config), config.prefetch)
        connect(m, walker.o, visits.i)
        connect(m, visits.o, allocator.i)
        connect(m, allocator.loads, dma.i)
        connect(m, allocator.windows, windows.i)
        connect(m, windows.o, sequencer.i)
        connect(m, dma.bus, flipped(self.source_bus))
        m.d.comb += [
            walker.enable.eq(self.gather.ready),
            walker.step_x.eq(self.gather.step_x),
            walker.step_y.eq(self.gather.step_y),
            self.l2.read_valid.eq(dma.l2_valid),
            self.l2.read_address.eq(dma.l2_address),
            dma.l2_data.eq(self.l2.read_data),
            self.gather.write.eq(dma.write),
            sequencer.loaded.eq(dma.loaded),
        ]
        return sequencer, allocator

    def _issue(self, m: Module, sequencer: Sequencer, allocator: WindowAllocator) -> Value:
        """Hands each step to the gather and the cores or pool. Returns when all have gone."""
        steps, step, on_cores = sequencer.o, sequencer.o.payload, self.job.kernel.on_cores
        command, planar = step.command, self.job.loops.kind == Kind.PLANAR
        tiles = fifo(m, "tiles", Tile, _QUEUED_TILES)
        go = wire(m, "go", fires(steps))

        weighs = command.op == Op.WEIGHT
        ends_sum = step.ends_sum
        used = count(m, "slots_used", RESULT_SLOTS, up=go & ends_sum, down=self.drain.freed)
        core_slots = Mux(self.job.kernel.integer, INTEGER_RESULT_SLOTS, RESULT_SLOTS)
        slots, full = Mux(on_cores, core_slots, pool.SLOTS), Signal(name="slots_full")
        m.d.sync += full.eq(Mux(go & ends_sum, used == slots - 1, used == slots))
        blocked = wire(m, "blocked", step.needs_slot & (full | ~tiles.i.ready))
        cores_ready = wire(m, "cores_ready", Cat(unit.ready for unit in self.cores).all())
        pool_op = pack(
            pool.PoolOp,
            first=planar | step.first_tap,
            last=planar | ends_sum,
            source=step.source,
            slot=command.result_slot,
        )
        m.d.comb += [
            steps.ready.eq(cores_ready & ~blocked),
            self.gather.valid.eq(go & step.gathers),
            self.gather.tap.eq(step.tap),
            self.pool.valid.eq(go & step.gathers & ~on_cores),
            self.pool.op.eq(pool_op),
            *(a.eq(b) for a, b in zip(self.pool.elements, self.gather.elements, strict=True)),
            allocator.using.eq(go),
            allocator.in_use.eq(step.window_start),
            allocator.released.eq(go & step.ends_window),
            tiles.i.valid.eq(go & step.ends_tile),
            tiles.i.payload.eq(step.tile),
        ]
        for unit in self.cores:
            m.d.comb += [
                unit.take.eq(go & on_cores),
                unit.command.eq(command),
                unit.block.eq(step.block),
                unit.activations.eq(self.gather.operands),
            ]

        landing = Pipeline(m, tiles.i.valid)
        for _ in range(core.RESULT_LATENCY):
            landing.stage()
        landed = count(m, "landed", _QUEUED_TILES + 1, up=landing.valid, down=fires(tiles.o))
        drainable = wire(m, "drainable", (landed != 0) & self.kernel_dma.tables_loaded)
        m.d.comb += [
            self.drain.i.valid.eq(tiles.o.valid & drainable),
            self.drain.i.payload.eq(tiles.o.payload),
            tiles.o.ready.eq(self.drain.i.ready & drainable),
        ]

        last_tile_ended = Signal()
        issued = Signal()
        in_last_tile = last_tile_ended | step.ends_tile & step.tile.ends_job
        with m.If(go):
            m.d.sync += [
                last_tile_ended.eq(in_last_tile),
                issued.eq(in_last_tile & step.ends_window),
            ]
        useful = go & on_cores & weighs & step.gathers
        m.d.sync += self.activity.eq(
            pack(
                Activity,
                macs=Mux(useful, step.tile.channels * step.tile.pixels, 0),
                saturated=self.finisher.saturated,
                source_stall=~steps.valid & ~issued,
                kernel_stall=steps.valid & ~cores_ready,
                drain_stall=issued | steps.valid & cores_ready & blocked,
            )
        )
        return issued

    def _finish(self, m: Module) -> Any:
        """Reads each pick into the finisher, and joins the results to their places again."""
        config, finisher, reducing = self.config, self.finisher, self.job.planar.reducing
        picks, pick, on_cores = self.drain.o, self.drain.o.payload, self.job.kernel.on_cores
        # The finisher cannot stall, so a pick waits until there is room for its results.
        places = fifo(m, "places", place_layout(config), _SEGMENTS_IN_FLIGHT)
        values = fifo(m, "values", 16 * config.drain, _SEGMENTS_IN_FLIGHT)
        reducer_busy = Signal()
        reduced_place = pack(
            place_layout(config),
            at=pack(Coordinate, group=pick.place.at.group, channel=pick.place.at.channel),
            length=1,
            ends_job=pick.place.ends_job,
        )
        m.d.comb += [
            picks.ready.eq(places.i.ready & ~(reducer_busy & pick.ends_plane)),
            places.i.valid.eq(fires(picks) & (~reducing | pick.ends_plane)),
            places.i.payload.eq(Mux(reducing, reduced_place, pick.place)),
        ]
        m.d.sync += reducer_busy.eq(reducer_busy & ~finisher.y_valid | reducing & places.i.valid)

        p = Pipeline(m, fires(picks))
        p.stage(
            core=pick.core,
            read=pick.read,
            table=pick.table,
            ends_plane=pick.ends_plane,
            mask=run_mask(pick.place.lane, pick.place.length, config.drain),
        )
        m.d.comb += [self.pool.read_valid.eq(p.valid & ~on_cores), self.pool.read.eq(p.read)]
        for index, unit in enumerate(self.cores):
            m.d.comb += unit.read_valid.eq(p.valid & on_cores & (p.core == index))
            m.d.comb += unit.read.eq(p.read)
        for _ in range(core.READ_LATENCY):
            p.stage()
        p.stage(
            sums=Array(unit.sums.as_value() for unit in self.cores)[p.core],
            channel_scale=Array(unit.scale for unit in self.cores)[p.core],
            a=self.pool.a,
            b=self.pool.b,
            gain=self.pool.gain,
        )
        for port in (
            "valid",
            "sums",
            "channel_scale",
            "a",
            "b",
            "gain",
            "table",
            "mask",
            "ends_plane",
        ):
            m.d.comb += getattr(finisher, port).eq(getattr(p, port))

        segments = stream.Signature(segment_layout(config)).create(path=("segments",))
        m.d.comb += [
            values.i.valid.eq(finisher.y_valid),
            values.i.payload.eq(finisher.y),
            segments.valid.eq(values.o.valid),
            segments.payload.eq(Cat(values.o.payload, places.o.payload)),
            values.o.ready.eq(segments.ready),
            places.o.ready.eq(fires(segments)),
        ]
        return segments

    def _store(self, m: Module, segments: Any) -> Value:
        dma, result = self._add(m, "result_dma", ResultDma(self.config)), self.job.result
        if self.config.drain == 1:
            forward(m, segments, dma.i)
        else:
            transposer = self._add(m, "transposer", Transposer(self.config))
            turns = result.transposed & ~self.job.planar.reducing
            m.d.comb += [
                transposer.i.valid.eq(segments.valid & turns),
                transposer.i.payload.eq(segments.payload),
                transposer.o.ready.eq(dma.i.ready),
                segments.ready.eq(Mux(turns, transposer.i.ready, dma.i.ready)),
                dma.i.valid.eq(Mux(turns, transposer.o.valid, segments.valid)),
                dma.i.payload.eq(Mux(turns, transposer.o.payload, segments.payload)),
            ]
        m.d.comb += [
            self.l2.write_valid.eq(dma.o.valid & result.in_l2),
            self.l2.write.eq(dma.o.payload),
            self.result_bus.valid.eq(dma.o.valid & ~result.in_l2),
            self.result_bus.payload.eq(dma.o.payload),
            dma.o.ready.eq(result.in_l2 | self.result_bus.ready),
        ]
        return dma.done
