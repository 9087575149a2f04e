"""The order of a kernel's taps."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream
from amaranth.lib.wiring import Out

from ane_hdl.job import TAP_BITS, job_ports
from ane_hdl.lib.block import Block
from ane_hdl.lib.pipeline import pack, wire

Tap = data.StructLayout(
    {
        "kx": TAP_BITS,
        "ky": TAP_BITS,
        "inside": 1,  # a strided kernel also stores taps outside itself
        "first": 1,
        "last_inside": 1,
        "last": 1,
    }
)


class Taps(Block):
    """The stored taps, over and over: by row phase, column phase, row and column.

    Latency: `o` is valid from one cycle after a reset.
    """

    module_name = "taps"

    def __init__(self) -> None:
        super().__init__({**job_ports("x", "y"), "o": Out(stream.Signature(Tap))})

    def build(self, m: Module) -> None:
        x, y = self.x, self.y
        column = Signal(5)
        row = Signal(5)
        column_phase = Signal(2)
        row_phase = Signal(2)
        advance = wire(m, "advance", self.o.ready | ~self.o.valid)
        wraps = Value.cast(1)
        for counter, step, limit in (
            (column, x.stride, x.kernel),
            (row, y.stride, y.kernel),
            (column_phase, 1, x.stride),
            (row_phase, 1, y.stride),
        ):
            last = wire(m, f"last_{counter.name}", counter + step >= limit)
            with m.If(advance & wraps):
                m.d.sync += counter.eq(Mux(last, 0, counter + step))
            wraps = wraps & last

        kx, ky = wire(m, "kx", column + column_phase), wire(m, "ky", row + row_phase)
        last_inside = Cat(
            (k + axis.stride >= axis.kernel)
            & ((phase + 1 == axis.stride) | (phase + 1 == axis.kernel))
            for k, phase, axis in ((kx, column_phase, x), (ky, row_phase, y))
        )
        tap = pack(
            Tap,
            kx=kx,
            ky=ky,
            inside=(kx < x.kernel) & (ky < y.kernel),
            first=(kx == 0) & (ky == 0),
            last_inside=last_inside.all(),
            last=wraps,
        )
        with m.If(advance):
            m.d.sync += [self.o.valid.eq(1), self.o.payload.eq(tap)]
