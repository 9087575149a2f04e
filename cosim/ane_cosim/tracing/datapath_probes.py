"""The probes of the datapath outside the cores, from the source DMA to the result."""

from collections.abc import Iterator
from typing import Any

from amaranth.utils import exact_log2

from ane_cosim.tracing.probe import (
    Counting,
    Probe,
    detailed,
    fields,
    fires,
    halves,
    handshake,
    operand,
    plain,
    saturation,
    stage,
)
from ane_golden.regmap.modes import TABLE_SEGMENTS
from ane_hdl.config import Config, Numerics
from ane_hdl.core.mac_array import READ_LATENCY
from ane_hdl.feed.gather import ELEMENT_LATENCY
from ane_hdl.feed.windows import buffer_bytes, buffer_words
from ane_hdl.finish import combiner, interpolator, planar, pool, readout
from ane_hdl.job import LANE_BITS, TAP_BITS, Coordinate
from ane_hdl.lib.formats import first_sample, table_bytes
from ane_waveforms.values import TABLE_FRACTION_BITS, TERM_BITS

FINISHER = "datapath.finisher."
READOUT = FINISHER + "readouts.copy{}"
"""There are as many as the drain is wide."""


def datapath_probes(config: Config) -> Iterator[Probe]:
    pick, result = "datapath.drain.o", "datapath.collector.o"
    yield from _reads(config)
    yield from detailed(_gather(config))
    yield from stage("drain", *handshake(pick))
    yield from _place("drain", f"{pick}__payload__place__")
    yield from plain(
        "drain",
        f"{pick}__payload__",
        core=("core", 4),
        slot=("read__slot", 5),
        second=("read__second", 1),
    )
    yield from detailed([*_pool(config), *_planar(config), *_activation(config)])
    yield from stage("result", *handshake(result))
    yield from _place("result", f"{result}__payload__place__")
    yield from halves("result.value", f"{result}__payload__elements", config.drain)
    yield from detailed(
        plain(
            "l2",
            "datapath.l2.write__",
            write=("valid", 1),
            address=("payload__address", 32),
            data=("payload__data", 8 * config.bus_bytes),
            strobes=("payload__strobes", config.bus_bytes),
        )
    )


def _coordinate(scope: str, prefix: str) -> Iterator[Probe]:
    for name in ("group", "channel", "row", "column"):
        yield Probe(f"{scope}.{name}", Coordinate[name].width, (f"{prefix}at__{name}",))


def _place(scope: str, prefix: str) -> Iterator[Probe]:
    yield from _coordinate(scope, prefix)
    yield from plain(scope, prefix, lane=("lane", LANE_BITS), length=("length", 6))


def _reads(config: Config) -> Iterator[Probe]:
    dma = "datapath.source_dma."
    yield Probe("source.load", 1, handshake(dma + "i"), fires)
    yield from _coordinate("source", dma + "i__payload__")
    yield from plain(
        "source",
        dma + "i__payload__",
        tensor=("source", 2),
        words=("words", 8),
        position=("position", exact_log2(buffer_bytes(config))),
        last=("last", 1),
    )
    for scope in ("source", "operand"):
        own = f"datapath.{scope}_dma."
        yield Probe(f"{scope}.request", 1, handshake(own + "bus__request"), fires)
        yield from plain(
            scope,
            own,
            address=("bus__request__payload__address", 32),
            beats=("bus__request__payload__beats", 8),
            l2_read=("l2__valid", 1),
            l2_address=("l2__address", exact_log2(config.l2_bytes)),
        )
    yield from detailed(
        plain(
            "source",
            dma,
            write=("write__valid", 1),
            word=("write__word", exact_log2(buffer_words(config))),
            data=("write__data", 8 * config.bus_bytes),
            loaded=("loaded", 1),
        )
    )


def _gather(config: Config) -> Iterator[Probe]:
    own, tap = "datapath.gather.", {n: (f"tap__{n}", TAP_BITS) for n in ("ky", "kx")}
    yield from plain("gather", own, ELEMENT_LATENCY, valid=("valid", 1), **tap)
    ends = fields("datapath.allocator.usage", "valid", "last")
    yield Probe("gather.window", 32, ends, fires, Counting.WHILE_RUNNING, delay=ELEMENT_LATENCY)
    for lane in range(config.lanes):
        yield Probe(f"gather.element{lane}", 16, (f"{own}lanes.copy{lane}.element",), lane=lane)


def _pool(config: Config) -> Iterator[Probe]:
    own = "datapath.pool."
    yield from plain(
        "pool.in",
        own,
        ELEMENT_LATENCY,
        valid=("valid", 1),
        first=("op__first", 1),
        last=("op__last", 1),
        source=("op__source", 2),
        slot=("op__slot", exact_log2(pool.SLOTS)),
    )
    yield from stage("pool.out", own + "read_valid", delay=READ_LATENCY)
    for name in ("a", "b"):
        yield from halves(f"pool.out.{name}", own + name, config.drain)
    yield Probe("pool.out.gain", 16, (own + "gain",))


def _planar(config: Config) -> Iterator[Probe]:
    first, reducer = f"{FINISHER}planar_units.copy0.", f"{FINISHER}reducer."
    yield from stage("planar.in", first + "valid")
    for name in ("a", "b"):
        for at in range(config.drain):
            yield operand(f"planar.in.{name}{at}", f"{FINISHER}planar_units.copy{at}.{name}")
    yield operand("planar.in.gain", first + "gain")
    yield from stage("planar.out", first + "valid", delay=planar.LATENCY)
    for at in range(config.drain):
        yield Probe(f"planar.out.value{at}", 16, (f"{FINISHER}planar_units.copy{at}.y",))
    yield from stage("reducer.in", reducer + "valid")
    yield from plain("reducer.in", reducer, mask=("mask", config.drain), last=("last", 1))
    for at in range(config.drain):
        yield Probe(f"reducer.in.value{at}", TERM_BITS, (f"{FINISHER}planar_units.copy{at}.term",))
    yield from stage("reducer.out", reducer + "y_valid")
    yield Probe("reducer.out.value", 16, (reducer + "y",))


def _table_probes(at: int, numerics: Numerics) -> Iterator[Probe]:
    own, first = f"{FINISHER}activation.interpolators.copy{at}.", int(first_sample(numerics))
    last_word = table_bytes(numerics) // 2 - 1
    lift = max(exact_log2(TABLE_SEGMENTS) - exact_log2(numerics.table_segments), 0)

    def between_samples(base: Any) -> Any:
        return (base >= first) & (base < first + numerics.table_segments + 1)

    def segment(base: Any, other: Any) -> Any:
        base, other = base & last_word, other & last_word
        return base - (between_samples(base) & (base > other)) * int(numerics.interpolate)

    def fraction(base: Any, other: Any, mantissa: Any, exponent: Any) -> Any:
        """The hardware measures from either sample; this is from the lower one."""
        base, other = base & last_word, other & last_word
        distance = mantissa << (exponent + lift & 63)
        whole = 2 ** (TABLE_FRACTION_BITS + 1 + lift)
        forwards = distance + (base > other) * (whole - 2 * distance)
        return between_samples(base) * int(numerics.interpolate) * forwards >> 1 + lift

    words = fields(own + "samples.addresses", "0", "1")
    offset = fields(f"{own}fraction_s{interpolator.LOOKUP_LATENCY}", "mantissa", "exponent")
    yield Probe(f"table.segment{at}", last_word.bit_length(), words, segment)
    yield Probe(f"table.fraction{at}", 32, words + offset, fraction)


def _activation(config: Config) -> Iterator[Probe]:
    yield from stage("combiner", f"{FINISHER}combiners.valid", delay=combiner.LATENCY)
    for at in range(config.drain):
        own = f"{FINISHER}combiners.copy{at}."
        yield Probe(
            f"combiner.mantissa{at}",
            readout.value_layout(config.numerics)["value"].width,
            (own + "sum__value",),
        )
        yield Probe(f"combiner.exponent{at}", 7, (own + "exponent",))
        yield saturation(f"combiner.infinite{at}", own + "sum")

    unit, lookup = f"{FINISHER}activation.", interpolator.LOOKUP_LATENCY
    yield from stage("readout", unit + "valid")
    yield from halves("readout.value", unit + "x", config.drain)
    yield from stage("table", f"{unit}interpolators.valid", delay=lookup)
    for at in range(config.drain):
        yield from _table_probes(at, config.numerics)
    yield from stage("activation", unit + "y_valid")
    yield from halves("activation.value", unit + "y", config.drain)
