"""Everything between a finished sum, or a gathered element, and the value that is stored."""

from typing import Any

from amaranth.hdl import Cat, Module, Mux, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from ane_golden.regmap.modes import LOGICAL_CORES
from ane_hdl.config import Config
from ane_hdl.finish import planar, quantiser, readout
from ane_hdl.finish.activation import Activation, table_write_layout
from ane_hdl.finish.planar import PlanarUnit
from ane_hdl.finish.quantiser import Quantiser
from ane_hdl.finish.readout import Readout
from ane_hdl.finish.reducer import Reducer
from ane_hdl.finish.segment import halves_layout
from ane_hdl.job import Kind, job_ports
from ane_hdl.lib.block import Block
from ane_hdl.lib.formats import OPERAND_BIAS, SUM_POINT, Half, Operand, Sum, to_operand, with_sign
from ane_hdl.lib.pipeline import Pipeline, changed, pack, wire


def _operand(element: Value, wide: Value) -> Any:
    """An element from the gather as an operand. An integer's mantissa counts ones."""
    operand = to_operand(element)
    integer = ~wide & (Half(element).exponent == 0)
    return changed(operand, exponent=Mux(integer, OPERAND_BIAS, operand.exponent))


def unfinished_signature(config: Config) -> wiring.Signature:
    """A segment from a core (`sums`, `channel_scale`), or from the pool (`a`, `b`, `gain`)."""
    return wiring.Signature(
        {
            "valid": Out(1),
            "sums": Out(data.ArrayLayout(Sum, config.drain)),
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
    """Finishes `config.drain` results a cycle, with no back-pressure. By the job's kind:

    cores:   sums -> readout -> activation -> quantiser
    pool:    a -> planar unit, to add AccBias -> readout -> activation -> quantiser
    planar:  a, b, gain -> planar unit -> reducer, if reducing -> quantiser
    A raw copy goes straight to the quantiser, which passes FP16 bit for bit.

    o: the reducer gives one result a plane, in every position
    saturated: how many of the masked sums were infinite
    """

    module_name = "finisher"

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                **job_ports("loops", "kernel", "encodings", "planar", "reduce", "finish"),
                "load": In(table_write_layout(config.bus_bytes)),
                "i": In(unfinished_signature(config)),
                "o": Out(finished_signature(config)),
                "saturated": Out(range(config.drain + 1)),
                "bad_table": Out(1),
            }
        )

    def build(self, m: Module) -> None:
        width, raw, reducing = self.config.drain, self.finish.raw, self.planar.reducing
        is_planar = self.loops.kind == Kind.PLANAR
        p, elements, reducer = self._planar(m)
        activation = self._activate(m, p, elements)

        infinite = (self.i.mask[i] & self.i.sums[i].saturated for i in range(width))
        m.d.sync += self.saturated.eq(Mux(self.i.valid & self.kernel.on_cores, sum(infinite), 0))

        from_planar = Mux(reducing, reducer.y_valid, p.valid)
        valid = Mux(raw, self.i.valid, Mux(is_planar, from_planar, activation.y_valid))
        out = Pipeline(m, wire(m, "finished", valid))
        results = []
        for index in range(width):
            m.submodules[f"quantiser{index}"] = unit = Quantiser()
            value = Mux(is_planar, Mux(reducing, reducer.y, elements[index]), activation.y[index])
            m.d.comb += [
                unit.encoding.eq(self.finish.result),
                unit.valid.eq(out.valid),
                unit.x.eq(Mux(raw, self.i.a[index], value)),
            ]
            results.append(unit.y)
        out.wait_until(out.latency + quantiser.LATENCY)
        m.d.comb += [self.o.valid.eq(out.valid), self.o.payload.eq(Cat(results))]

    def _planar(self, m: Module) -> tuple[Pipeline, list[Value], Reducer]:
        m.submodules.reducer = reducer = Reducer(width=self.config.drain)
        valid = wire(m, "planar_valid", self.i.valid & ~self.kernel.on_cores & ~self.finish.raw)
        wide_a, wide_b = (encoding.wide for encoding in self.encodings)
        gain = wire(m, "gain_operand", _operand(self.i.gain, wide_b), Operand)
        acc_bias = wire(m, "acc_bias", to_operand(self.kernel.acc_bias))
        elements = []
        for index in range(self.config.drain):
            m.submodules[f"planar{index}"] = unit = PlanarUnit()
            b = Mux(self.loops.kind == Kind.POOL, acc_bias, _operand(self.i.b[index], wide_b))
            m.d.comb += [
                unit.settings.eq(self.planar),
                unit.valid.eq(valid),
                unit.a.eq(_operand(self.i.a[index], wide_a)),
                unit.b.eq(b),
                unit.gain.eq(gain),
                reducer.terms[index].eq(unit.term),
            ]
            elements.append(unit.y)

        p = Pipeline(m, valid, table=self.i.table, mask=self.i.mask, ends_plane=self.i.ends_plane)
        p.wait_until(planar.TERM_LATENCY)
        m.d.comb += [
            reducer.settings.eq(self.reduce),
            reducer.valid.eq(p.valid & self.planar.reducing),
            reducer.mask.eq(p.mask),
            reducer.last.eq(p.ends_plane),
        ]
        p.wait_until(planar.LATENCY)
        return p, elements, reducer

    def _activate(self, m: Module, pooled: Pipeline, elements: list[Value]) -> Activation:
        config, on_cores = self.config, self.kernel.on_cores
        m.submodules.activation = activation = Activation(
            width=config.drain, bus_bytes=config.bus_bytes
        )
        valid = Mux(on_cores, self.i.valid, pooled.valid & (self.loops.kind == Kind.POOL))
        p = Pipeline(
            m, wire(m, "readout_valid", valid), table=Mux(on_cores, self.i.table, pooled.table)
        )
        scale = Mux(self.kernel.scales, self.i.channel_scale, self.finish.scale)
        sum_exponent = Mux(self.kernel.integer, 0, -SUM_POINT)

        sums, exponents = [], []
        for index, element in enumerate(elements):
            t = wire(m, f"pooled{index}", to_operand(element))
            as_sum = pack(
                Sum,
                value=with_sign(t.mantissa, t.negative),
                saturated=t.exponent.all(),
                negative=t.negative,
            )
            sums.append(Sum(Mux(on_cores, self.i.sums[index], as_sum)))
            exponents.append(Mux(on_cores, sum_exponent, t.exponent - OPERAND_BIAS))
        p.stage(
            scale=scale,
            **{f"sum{i}": total for i, total in enumerate(sums)},
            **{f"exponent{i}": e - self.finish.right_shift for i, e in enumerate(exponents)},
        )

        results = []
        for index in range(config.drain):
            m.submodules[f"readout{index}"] = unit = Readout()
            m.d.comb += [
                unit.valid.eq(p.valid),
                unit.sum.eq(getattr(p, f"sum{index}")),
                unit.exponent.eq(getattr(p, f"exponent{index}")),
                unit.scale.eq(p.scale),
            ]
            results.append(unit.y)
        p.wait_until(p.latency + readout.LATENCY)
        m.d.comb += [
            activation.load.eq(self.load),
            activation.mode.eq(self.finish.nonlinear),
            activation.valid.eq(p.valid),
            activation.table.eq(p.table),
            activation.x.eq(Cat(results)),
            self.bad_table.eq(activation.bad_table),
        ]
        return activation
