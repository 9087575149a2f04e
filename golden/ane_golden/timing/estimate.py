"""Each unit's time for each tile. The slowest sets the pace, and the pipeline adds its length."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from ane_golden.activation import table_bytes
from ane_golden.fp16 import Array
from ane_golden.program import Program
from ane_golden.regmap.modes import DMA_ALIGNMENT, MAX_CHUNK_CHANNELS, Generation
from ane_golden.task import Task
from ane_golden.tensor import align
from ane_golden.timing.jobs import Axis, Job, Kernel, Unit, jobs_of
from ane_golden.timing.sizes import Sizes
from ane_golden.timing.tiles import Tiles, Window, tiles_of, window_of

# Pipeline depths in the RTL, in cycles.
_SETUP = 30
"""Starting a fetch, reading the BARs, checking and planning."""
_COPY_SETUP = 6
_READ_PORT = 9
_TO_FIRST_LOAD = 22
_LOAD_TO_STEP = 9
_LANDING = 16
_TO_RESULT = 18
_WRITE_PORT = 9
_DEALING = 32
_WALKING = 2
_TURNING = 2
_FINISHING = {
    Unit.COMBINER: 7,
    Unit.READOUT: 9,
    Unit.TABLE: 30,
    Unit.PLANAR: 31,
    Unit.REDUCER: 16,
    Unit.RECIPROCAL: 31,
    Unit.RSQRT: 46,
}
_TERMS_AN_INVERTER = 4
_WORDS_AHEAD = 512
_KMEM_MARGIN = 3 * DMA_ALIGNMENT
_SMOOTHED_WINDOWS = 8
"""The queues between units even out tiles of fewer windows than this."""


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """What the hardware's counters would say of a task."""

    cycles: int = 0
    macs: int = 0
    descriptor_bytes: int = 0
    kernel_bytes: int = 0
    source_bytes: int = 0
    result_bytes: int = 0
    setup_cycles: int = 0
    source_stalls: int = 0
    kernel_stalls: int = 0
    drain_stalls: int = 0
    steps: int = 0
    """Cycles in which the occupied lanes multiply."""
    floor: int = 0
    """The longest of three times that nothing can hide: the steps of the occupied lanes, the
    words that are read through one port, and the runs that are written."""

    def __add__(self, other: "Estimate") -> "Estimate":
        names = (field.name for field in fields(self))
        return Estimate(**{name: getattr(self, name) + getattr(other, name) for name in names})


class _Round(NamedTuple):
    """Output channels that share their windows."""

    cores: int
    chunk: int
    """The most kernels that a core has."""
    channels: int


def estimate_program(program: Program, sizes: Sizes) -> list[Estimate]:
    return list(
        estimate_tasks(((t, size) for _, size, t in program.chain()), sizes, program.generation)
    )


def estimate_tasks(
    tasks: Iterable[tuple[Task, int]], sizes: Sizes, generation: Generation = Generation.M1
) -> Iterator[Estimate]:
    """For each task, with its descriptor's bytes. A chained pair's work counts on its second."""
    waiting = None
    for task, size in tasks:
        producer = waiting if task.chained_sources else None
        jobs = [estimate_job(job, sizes) for job in jobs_of(task, producer)]
        setup = setup_cycles(size, sizes, generation) + _COPY_SETUP * (
            len(jobs) - 1 + task.chains_result
        )
        macs = 0 if task.chains_result else task.macs + (producer.macs if producer else 0)
        read = align(size, DMA_ALIGNMENT)
        yield sum(
            jobs, Estimate(cycles=setup, setup_cycles=setup, descriptor_bytes=read, macs=macs)
        )
        waiting = task if task.chains_result else waiting


def setup_cycles(
    descriptor_bytes: int, sizes: Sizes, generation: Generation = Generation.M1
) -> int:
    """A word is decoded in each cycle. The M4's first is fetched alone, and gives the length."""
    words = descriptor_bytes * max(1 / 4, sizes.beat_cycles / sizes.bus_bytes)
    return round(_SETUP + words + sizes.latency * (2 if generation == Generation.M4 else 1))


@lru_cache(maxsize=1 << 14)
def estimate_job(job: Job, sizes: Sizes) -> Estimate:
    return _Timing(job, sizes).estimate()


@lru_cache(maxsize=256)
def _mask_cycles(y: Axis, x: Axis, slots: int, padded: bool, mask_slots: int) -> float:
    """For one input's taps. A mask costs none if the one before it ends in skipped slots."""
    phases = product(range(y.stride), range(x.stride))
    places = product(phases, range(0, y.stored, y.stride), range(0, x.stored, x.stride))
    inside = [dy + ky < y.kernel and dx + kx < x.kernel for (dy, dx), ky, kx in places]
    weighs = np.outer(inside, np.arange(slots) < slots - padded)
    return float(
        np.tile(weighs.ravel(), mask_slots)[mask_slots - 1 :: mask_slots].sum() / mask_slots
    )


class _Timing:
    def __init__(self, job: Job, sizes: Sizes) -> None:
        if job.reuses and sizes.drain > 1:
            job = replace(job, joined=())
        self.job, self.sizes, self.kernel = job, sizes, job.kernel or Kernel()
        self.table_bytes = job.tables * table_bytes(sizes.numerics)
        self.tiles: Tiles = tiles_of(job.y, job.x, sizes.lanes)
        self.count = int(self.tiles.repeats.sum())
        self.windows_a_tile = job.inputs * len(job.sources)
        result, self.reduces = job.result, Unit.REDUCER in job.units
        self.block = min(result.interleave if result.interleave > 1 else sizes.drain, sizes.drain)
        self.across = result.transposed != (result.interleave > 1)
        self.turned = self.across and sizes.drain > 1 and self.kernel.spread == (1, 1)
        self.turned &= not (result.unaligned or self.reduces)
        self.blocked = self.turned and not job.kernel
        options = {
            "all_taps": self.kernel.all_taps,
            "edges": job.edges,
            "in_sequence": self.windows_a_tile == 1 and not self.blocked,
        }
        self.windows = [window_of(self.tiles, s, sizes.bus_bytes, **options) for s in job.sources]
        self.segments = self.tiles.runs(self._run_length())

    def estimate(self) -> Estimate:
        job, sizes, total = self.job, self.sizes, Counter[str]()
        rounds = self._rounds()
        for own, count in rounds.items():
            for name, value in self._round(own).items():
                total[name] += value * count * job.groups  # type: ignore[assignment]
        last = list(rounds)[-1]
        ports = {False: total["dram"], True: total["l2"]}
        for source in job.joined:
            # The last tile's are read while it drains.
            ports[source.in_l2] -= last.channels * prod(self.kernel.spread) * self.segments[-1]
        feeding = max(total["feeding"], ports[False] * sizes.beat_cycles, ports[True])
        feeding += total["opening"] + self._opening(last) * (self._sets() - 1)
        head, opening, tail = self._head(), self._opening(next(iter(rounds))), self._tail()
        waits = max(feeding - total["steps"], 0)
        for_kernels = min(waits, total["for_kernels"] + total["opening"])
        # Windows load while the first kernels are awaited.
        ahead = min(opening, waits - for_kernels)
        feeding, waits = feeding - ahead, waits - ahead

        first_tile = feeding / (sum(rounds.values()) * job.groups * self.count)
        body = max(feeding + self._draining(last)[-1], first_tile + total["draining"])
        return Estimate(
            cycles=round(head + opening + body + tail),
            kernel_bytes=round(total["kernel_words"] * sizes.bus_bytes) + self.table_bytes,
            source_bytes=round((total["dram"] - total["kernel_words"]) * sizes.bus_bytes),
            result_bytes=round(total["beats"] * sizes.bus_bytes) * (not job.result.in_l2),
            source_stalls=round(head + waits - for_kernels),
            kernel_stalls=round(opening + for_kernels),
            drain_stalls=round(body - feeding + tail),
            steps=round(total["products"]),
            floor=round(max(total["products"], total["dram"], total["l2"], total["runs"])),
        )

    def _sets(self) -> int:
        """How often the physical cores move on to other logical cores."""
        used = min(self.kernel.logical_cores, self.job.channels)
        return used if self.kernel.unicast else -(-used // self.sizes.cores)

    def _rounds(self) -> Counter[_Round]:
        kernel, channels, rounds = self.kernel, self.job.channels, Counter[_Round]()
        if not self.job.kernel or kernel.unicast:
            return Counter({_Round(1, prod(kernel.spread), 1): channels})
        full, rest = divmod(channels, kernel.logical_cores * kernel.chunk)
        for size, count in ((kernel.logical_cores * kernel.chunk, full), (rest, 1)):
            each, extra = divmod(size, kernel.logical_cores)
            shares = [each + (core < extra) for core in range(kernel.logical_cores)]
            for first in range(0, len(shares), self.sizes.cores):
                own = [share for share in shares[first : first + self.sizes.cores] if share]
                if own and count:
                    rounds[_Round(len(own), own[0] * prod(kernel.spread), sum(own))] += count
        return rounds

    def _round(self, own: _Round) -> dict[str, float]:
        """One group's totals, over all the tiles."""
        job, sizes, repeats = self.job, self.sizes, self.tiles.repeats
        kernels = own.channels * prod(self.kernel.spread)
        reads: dict[bool, Array] = {in_l2: np.zeros(len(repeats)) for in_l2 in (False, True)}
        for source, window in zip(job.sources, self.windows, strict=True):
            reads[source.in_l2] = reads[source.in_l2] + job.inputs * window.words
        loading = self._loading(reads[False] + reads[True])
        for source in job.joined:
            reads[source.in_l2] = reads[source.in_l2] + kernels * self.segments

        steps = self._steps(own.chunk)
        chunk_bytes = self.kernel.bytes / (job.groups * job.channels) * own.channels
        kept = self.count > 1 and chunk_bytes / own.cores < sizes.kmem_bytes - _KMEM_MARGIN
        words = chunk_bytes / sizes.bus_bytes
        streamed, stall = np.full(len(repeats), words), 0.0
        if kept:
            # KMem has fetched as much of the next chunk as fits beside the last.
            room = own.cores * sizes.kmem_bytes / sizes.bus_bytes - words
            streamed = np.where(np.arange(len(repeats)) == 0, max(words - room, 0), 0)
        elif words:
            stall = (self.count - 1) * self._opening(own)
        stall += self._opening(own) * self.kernel.block_a_chunk

        without_kernels = [np.full(len(repeats), steps), loading, reads[False] * sizes.beat_cycles]
        fetching = (reads[False] + streamed) * sizes.beat_cycles
        feeding = self._pace([*without_kernels, fetching])
        return {
            "steps": steps * self.count,
            "products": self._products(own.chunk) * self.count,
            "feeding": feeding,
            "for_kernels": feeding - self._pace(without_kernels),
            "opening": stall,
            "kernel_words": (fetched := words * (1 if kept else self.count)),
            "dram": reads[False] @ repeats + fetched,
            "l2": reads[True] @ repeats,
            "draining": self._draining(own) @ repeats,
            "runs": kernels * (self.segments @ repeats),
            "beats": self._beats(kernels) @ repeats,
        }

    def _pace(self, times: list[Array]) -> float:
        if self.windows_a_tile < _SMOOTHED_WINDOWS:
            return max(float(each @ self.tiles.repeats) for each in times)
        return float(np.maximum.reduce(times) @ self.tiles.repeats)

    def _loading(self, words: Array) -> Array:
        """The walker, the allocator and the source DMA, which can run only so far ahead."""
        job, sizes = self.job, self.sizes
        own = Window(
            *(job.inputs * np.sum(parts, axis=0) for parts in zip(*self.windows, strict=True))
        )
        trip = _LOAD_TO_STEP
        if not all(source.in_l2 for source in job.sources):
            trip += sizes.latency + _READ_PORT
        in_flight = np.maximum(own.loads, self.windows_a_tile) / (sizes.prefetch + 1)
        held = np.minimum(own.room / _WORDS_AHEAD, self.windows_a_tile / 2)
        walking = self.windows_a_tile + _WALKING / (self.block if self.blocked else 1)
        times = [own.listed, words, in_flight * (trip - _LOAD_TO_STEP + 2), held * trip]
        return np.asarray(np.maximum.reduce(times).clip(walking))

    def _products(self, chunk: int) -> int:
        taps = self.job.y.kernel * self.job.x.kernel
        return self.windows_a_tile * taps * -(-chunk // (1 + self.kernel.integer))

    def _steps(self, chunk: int) -> float:
        """The sequencer's cycles for one tile."""
        job, kernel = self.job, self.kernel
        inside, stored = job.y.kernel * job.x.kernel, job.y.stored * job.x.stored
        if not job.kernel:
            return self.windows_a_tile * stored
        weights = -(-chunk // (1 + kernel.integer))
        opening = 2 + kernel.biases * chunk
        if not kernel.padding:
            multiplied = stored if kernel.all_taps else inside
            return opening + job.inputs * (multiplied * weights + stored - multiplied)
        slots = align(chunk, kernel.padding)
        padded = slots > weights << kernel.integer
        tap, skip = weights + padded, slots // kernel.padding
        masks = _mask_cycles(job.y, job.x, slots, padded, kernel.mask_slots)
        ending = (weights - skip) * (kernel.all_taps and stored > inside)
        return opening + 4 + ending + job.inputs * (inside * tap + (stored - inside) * skip + masks)

    def _run_length(self) -> int:
        """The pixels that are finished together."""
        job, doubled = self.job, self.kernel.spread[1] > 1
        if any(not each.one_column and (each.scattered or doubled) for each in job.joined):
            return 1
        if self.turned or self.reduces:
            return self.sizes.drain
        return 1 if self.across or job.result.unaligned else max(self.block >> doubled, 1)

    def _beats(self, kernels: int) -> Array:
        """The bus words that a tile's results leave in."""
        result, tiles, bus = self.job.result, self.tiles, self.sizes.bus_bytes
        if self.reduces:
            merged = bus // result.item if result.transposed else 1
            return np.full(len(tiles.pixels), 1 / self.count / merged)
        spacing = (
            result.item * self.kernel.spread[1] * (1 if result.transposed else result.interleave)
        )
        runs = tiles.runs(max(bus // spacing, 1))
        if self.across and result.transposed:
            runs = tiles.pixels
        return np.asarray(runs * (self._blocks(kernels) if self.turned else kernels))

    def _blocks(self, kernels: int) -> float:
        """The transposer's, in one tile."""
        channels = self.job.channels
        return -(-channels // self.block) / channels if self.blocked else -(-kernels // self.block)

    def _draining(self, own: _Round) -> Array:
        job, sizes, tiles = self.job, self.sizes, self.tiles
        kernels = own.channels * prod(self.kernel.spread)
        picks = kernels * self.segments
        times = [picks, self._beats(kernels) * (1 if job.result.in_l2 else sizes.beat_cycles)]
        if self.turned:
            times.append(tiles.pixels * self._blocks(kernels))
        if self.blocked:
            # One block leaves while the next tile's, which may be longer, is collected.
            longer = np.maximum(times[-1], np.roll(picks, -1))
            times.append(longer + _TURNING * self._blocks(kernels))
        if job.joined:
            waiting = 0 if job.joined[0].in_l2 else sizes.latency + _READ_PORT
            times.append(picks * len(job.joined) * max(waiting / (sizes.prefetch + 1), 1))
        busy = np.maximum.reduce(times).astype(float)
        for unit in job.units & {Unit.RECIPROCAL, Unit.RSQRT}:
            inverters = max(sizes.drain // _TERMS_AN_INVERTER, 1)
            spacing = -(-(_FINISHING[unit] + 1) // inverters)
            busy *= max(spacing / float(busy @ tiles.repeats), 1)
        # A tile's last products wait for its slots, unless two tiles fit in them.
        slots = -(-own.chunk // (1 + self.kernel.integer))
        if (excess := 2 * slots - (MAX_CHUNK_CHANNELS >> self.kernel.integer)) > 0:
            busy += excess + _LANDING
        return np.asarray(busy)

    def _opening(self, own: _Round) -> float:
        """From asking for a block until each core has its first two lines."""
        sizes = self.sizes
        if not self.kernel.bytes:
            return 0
        lines = (
            2 + self.table_bytes / min(self.kernel.logical_cores, self.job.channels) / DMA_ALIGNMENT
        )
        beats = own.cores * lines * DMA_ALIGNMENT / sizes.bus_bytes
        return sizes.latency + _READ_PORT + _LOAD_TO_STEP + beats * sizes.beat_cycles

    def _head(self) -> float:
        sizes, source = self.sizes, self.job.sources[0]
        window = self.windows[0]
        first = max(window.listed[0], window.words[0] * (1 if source.in_l2 else sizes.beat_cycles))
        trip = 0 if source.in_l2 else sizes.latency + _READ_PORT
        return float(
            min(sizes.lanes, _DEALING)
            + _TO_FIRST_LOAD
            + trip
            + _LOAD_TO_STEP
            + first * bool(self.job.kernel)
        )

    def _tail(self) -> float:
        finishing = sum(_FINISHING[unit] for unit in self.job.units)
        return _LANDING + finishing + _TO_RESULT + _WRITE_PORT * (not self.job.result.in_l2)
