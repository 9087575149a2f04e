"""Everything between a finished sum, or a gathered element, and the value that is stored."""

from collections.abc import Callable
from functools import partial
from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from ane_golden.regmap.modes import LOGICAL_CORES, SUM_FRACTION_BITS, TERM_INTEGER_BITS
from ane_hdl.config import Config
from ane_hdl.core.mac_array import sums_layout
from ane_hdl.finish import combiner, planar, quantiser, readout
from ane_hdl.finish.activation import Activation
from ane_hdl.finish.chain_join import ChainJoin, joined_signature, other_layout
from ane_hdl.finish.combiner import Combiner
from ane_hdl.finish.interpolator import table_write_layout
from ane_hdl.finish.planar import PlanarUnit
from ane_hdl.finish.quantiser import Quantiser
from ane_hdl.finish.readout import Readout
from ane_hdl.finish.reducer import Reducer
from ane_hdl.finish.segment import halves_layout
from ane_hdl.job import Route, job_ports
from ane_hdl.lib.block import Block
from ane_hdl.lib.formats import element_operand, rectified, to_operand
from ane_hdl.lib.pipeline import Pipeline, pack, wire
from ane_hdl.lib.repeated import Repeated
from ane_hdl.lib.rounding import constant_to_fixed


def unfinished_signature(config: Config) -> wiring.Signature:
    """A segment from a core (`sums`, `channel_scale`), or from the pool (`a`, `b`, `gain`)."""
    return wiring.Signature(
        {
            "valid": Out(1),
            "sums": Out(sums_layout(config)),
            "channel_scale": Out(16),
            "a": Out(halves_layout(config)),
            "b": Out(halves_layout(config)),
            "gain": Out(16),
            "table": Out(range(LOGICAL_CORES)),
            "mask": Out(config.drain),  # the positions that hold its elements
            "ends_plane": Out(1),
        }
    )


def finished_signature(config: Config) -> stream.Signature:
    return stream.Signature(halves_layout(config), always_ready=True)


class Finisher(Block):
    """Finishes `config.drain` results a cycle, with no back-pressure. It has two halves:

        activation:  a core's sums, or the combiner's -> readout -> activation unit
        planar:      a, b, gain -> planar unit -> reducer, if reducing

    The job's route takes one, or for a chained pair both in either order, and then the quantiser.
    A raw copy takes only the quantiser, which passes FP16 bit for bit.

    other: the second task's other source, when the planar half comes second
    o: the reducer gives one result a plane, in every position
    saturated: how many of the masked sums had overflowed
    """

    module_name = "finisher"

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                **job_ports("kernel", "encodings", "planar", "reduce", "finish", "chain", "reuses"),
                "load": In(table_write_layout(config.bus_bytes, config.numerics)),
                "i": In(unfinished_signature(config)),
                "other": In(stream.Signature(other_layout(config))),
                "o": Out(finished_signature(config)),
                "saturated": Out(range(config.drain + 1)),
                "bad_table": Out(1),
            }
        )

    def build(self, m: Module) -> None:
        config, route = self.config, self.finish.route
        m.submodules.activation = activation = Activation(
            width=config.drain,
            bus_bytes=config.bus_bytes,
            numerics=config.numerics,
            features=config.features,
        )
        reducer = None
        if config.features.reducer:
            m.submodules.reducer = reducer = Reducer(width=config.drain)
        if config.features.planar:
            p, elements = self._planar(m, activation, reducer)
        else:
            p, elements = Pipeline(m, Const(0), table=0), [Const(0, 16)] * config.drain
        self._activate(m, activation, *self._combine(m, p, elements))

        infinite = (self.i.mask[i] & self.i.sums[i].saturated for i in range(config.drain))
        m.d.sync += self.saturated.eq(Mux(self.i.valid & self.kernel.on_cores, sum(infinite), 0))

        finished = Signal()
        values = Signal(halves_layout(config))
        with m.If(route == Route.RAW):
            m.d.comb += [finished.eq(self.i.valid), values.eq(self.i.a)]
        with m.Elif((route == Route.ACTIVATION) | (route == Route.PLANAR_THEN_ACTIVATION)):
            m.d.comb += [finished.eq(activation.y_valid), values.eq(activation.y)]
        with m.Else():
            m.d.comb += [finished.eq(p.valid), values.eq(Cat(elements))]
            if reducer is not None:
                with m.If(self.planar.reducing):
                    m.d.comb += finished.eq(reducer.y_valid)
                    m.d.comb += values.eq(reducer.y.replicate(config.drain))
        self._quantise(m, finished, values)

    def _side_by_side(self, name: str, make: Callable[[], Block], *own: str) -> Repeated:
        return Repeated(name, make, self.config.drain, *own)

    def _quantise(self, m: Module, finished: Value, values: data.View) -> None:
        if not self.config.features.int8:
            m.d.comb += [self.o.valid.eq(finished), self.o.payload.eq(values)]
            return
        m.submodules.quantisers = units = self._side_by_side("quantisers", Quantiser, "x", "y")
        m.d.comb += [
            units.encoding.eq(self.finish.result),
            units.valid.eq(finished),
            units.x.eq(values),
            self.o.payload.eq(units.y),
        ]
        out = Pipeline(m, finished)
        out.wait_until(quantiser.LATENCY)
        m.d.comb += self.o.valid.eq(out.valid)

    def _planar(
        self, m: Module, activation: Activation, reducer: Reducer | None
    ) -> tuple[Pipeline, list[Value]]:
        route, chain = self.finish.route, self.chain
        first = (route == Route.PLANAR) | (route == Route.PLANAR_THEN_ACTIVATION)
        chained = route == Route.ACTIVATION_THEN_PLANAR
        wide1, wide2 = (encoding.wide for encoding in self.encodings)
        # These lead straight to a multiplier, and a job is settled long before its first element.
        second, wide_a, wide_b = (Signal(name=n) for n in ("planar_second", "wide_a", "wide_b"))
        m.d.sync += [
            second.eq(chained),
            wide_a.eq(Mux(chained, chain.to_a | wide2, wide1)),
            wide_b.eq(chained & chain.to_b | wide2),
        ]
        join = self._join(m, activation, second)

        valid = wire(m, "planar_valid", self.i.valid & first | join.valid)
        gain = wire(m, "gain", element_operand(Mux(second, join.gain, self.i.gain), wide_b))
        bias = constant_to_fixed(
            m,
            valid,
            self.planar.bias,
            fraction_bits=SUM_FRACTION_BITS,
            integer_bits=TERM_INTEGER_BITS,
        )
        units = self._side_by_side("planar_units", PlanarUnit, "a", "b", "term", "y")
        m.submodules.planar_units = units
        m.d.comb += [
            units.settings.eq(self.planar),
            units.bias.eq(bias),
            units.valid.eq(valid),
            units.gain.eq(gain),
        ]
        for port, wide in (("a", wide_a), ("b", wide_b)):
            chosen = Mux(second, getattr(join, port), getattr(self.i, port))
            halves = wire(m, f"planar_{port}", chosen, halves_layout(self.config))
            m.d.comb += getattr(units, port).eq(Cat(element_operand(x, wide) for x in halves))

        p = Pipeline(m, valid, table=self.i.table, mask=self.i.mask, ends_plane=self.i.ends_plane)
        p.wait_until(planar.TERM_LATENCY)
        if reducer is not None:
            m.d.comb += [
                reducer.settings.eq(self.reduce),
                reducer.valid.eq(p.valid & self.planar.reducing),
                reducer.terms.eq(units.term),
                reducer.mask.eq(p.mask),
                reducer.last.eq(p.ends_plane),
            ]
        p.wait_until(planar.LATENCY)
        return p, list(units.y)

    def _join(self, m: Module, activation: Activation, chained: Value) -> Any:
        """The planar half's sources when it comes second. Without chaining they are never valid."""
        if not self.config.features.chaining:
            return joined_signature(self.config).create(path=("unjoined",))
        m.submodules.chain_join = join = ChainJoin(self.config)
        connect(m, flipped(self.other), join.other)
        m.d.comb += [
            join.chain.eq(self.chain),
            join.reuses.eq(self.reuses),
            join.copied.valid.eq(self.i.valid & self.reuses),
            join.copied.payload.eq(self.i.a),
            join.chained.valid.eq(activation.y_valid & chained),
            join.chained.payload.eq(activation.y),
        ]
        return join

    def _combine(
        self, m: Module, after_planar: Pipeline, elements: list[Value]
    ) -> tuple[Pipeline, Repeated]:
        route, product, wide = self.finish.route, self.finish.product, self.encodings[0].wide
        first = (route == Route.ACTIVATION) | (route == Route.ACTIVATION_THEN_PLANAR)
        second = wire(m, "activation_second", route == Route.PLANAR_THEN_ACTIVATION)
        valid = self.i.valid & first & ~self.kernel.on_cores | after_planar.valid & second
        table = Mux(second, after_planar.table, self.i.table)
        p = Pipeline(m, wire(m, "combiner_valid", valid), table=table)
        acc_bias = wire(m, "acc_bias", to_operand(self.kernel.acc_bias))
        make = partial(Combiner, self.config)
        units = self._side_by_side("combiners", make, "a", "b", "sum", "exponent")
        m.submodules.combiners = units
        m.d.comb += [units.product.eq(product), units.valid.eq(p.valid)]
        for index, element in enumerate(elements):
            a = Mux(second, rectified(element, self.chain.relu_a), self.i.a[index])
            m.d.comb += [
                units.a[index].eq(element_operand(a, second | wide)),
                units.b[index].eq(Mux(product, element_operand(self.i.b[index], wide), acc_bias)),
            ]
        p.wait_until(combiner.LATENCY)
        return p, units

    def _activate(
        self, m: Module, activation: Activation, combined: Pipeline, combiners: Repeated
    ) -> None:
        on_cores, numerics = self.kernel.on_cores, self.config.numerics
        layout = readout.value_layout(numerics)
        valid = wire(m, "readout_valid", self.i.valid & on_cores | combined.valid)
        p = Pipeline(m, valid, table=Mux(on_cores, self.i.table, combined.table))
        sum_exponent = Mux(self.kernel.integer, 0, -numerics.fraction_bits)
        make = partial(Readout, numerics=numerics)
        m.submodules.readouts = units = self._side_by_side("readouts", make, "sum", "exponent", "y")
        sums, exponents = [], []
        for index, total in enumerate(self.i.sums):
            infinite = total.saturated & (numerics.overflow == "infinity")
            total = pack(layout, value=total.value, saturated=infinite, negative=total.negative)
            sums.append(Mux(on_cores, total, combiners.sum[index]))
            exponent = Mux(on_cores, sum_exponent, combiners.exponent[index])
            exponents.append((exponent - self.finish.right_shift)[: len(units.exponent[index])])
        scale = Mux(self.kernel.scales, self.i.channel_scale, self.finish.scale)
        p.stage(sums=Cat(sums), exponents=Cat(exponents), scale=scale)
        m.d.comb += [
            units.valid.eq(p.valid),
            units.sum.eq(p.sums),
            units.exponent.eq(p.exponents),
            units.scale.eq(p.scale),
            activation.x.eq(units.y),
        ]
        p.wait_until(p.latency + readout.LATENCY)
        m.d.comb += [
            activation.load.eq(self.load),
            activation.mode.eq(self.finish.nonlinear),
            activation.valid.eq(p.valid),
            activation.table.eq(p.table),
            self.bad_table.eq(activation.bad_table),
        ]
