"""Named wires, and pipelines that carry a value forward to wherever it is next used."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Shape, Signal, Value
from amaranth.lib import data


def _like(value: Any, name: str, *, reset_less: bool = False) -> Any:
    shape = value.shape() if isinstance(value, data.View) else Value.cast(value).shape()
    return Signal(shape, name=name, reset_less=reset_less)


def wire(m: Module, name: str, value: Any, shape: Any = None) -> Any:
    """`value` under a name, cut or cast to `shape` if one is given."""
    signal = _like(value, name) if shape is None else Signal(shape, name=name)
    m.d.comb += signal.eq(value)
    return signal


def pack(layout: data.Layout, **fields: Any) -> Any:
    """A value of `layout`: each field given is cut or extended to fit, and the others are zero."""
    parts = []
    for name, field in layout:
        value = Value.cast(fields.pop(name, 0))
        if len(value) < field.width:
            value = value | Const(0, Shape(field.width, value.shape().signed))
        parts.append(value[: field.width])
    if fields:
        raise TypeError(f"no such fields: {', '.join(fields)}")
    return layout(Cat(parts))


def changed(value: data.View, **fields: Any) -> Any:
    """`value`, with some fields replaced."""
    layout = value.shape()
    return pack(layout, **{name: value[name] for name, _ in layout} | fields)


def record(m: Module, name: str, layout: data.Layout, **fields: Any) -> Any:
    """`pack`, under a name."""
    signal = Signal(layout, name=name)
    m.d.comb += signal.eq(pack(layout, **fields))
    return signal


def smaller(a: Any, b: Any) -> Value:
    return Mux(a < b, a, b)


def larger(a: Any, b: Any) -> Value:
    return Mux(a > b, a, b)


def clamp(value: Any, low: int, high: int) -> Value:
    return Mux(value < low, low, Mux(value > high, high, value))


class Pipeline:
    """A feed-forward pipeline, written one stage after another.

    `p.stage(total=a + b)` adds a rank of registers. From then on `p.total` is that value as of
    the latest rank, delayed as far as needed. A rank loads only when its input is valid, so an
    idle pipeline holds still. While `advance` is low, the whole pipeline does.

    Reading a value can add registers, so do not read one inside an `If` or a `Switch`.
    """

    def __init__(self, m: Module, valid: Value, *, advance: Value | None = None, **inputs: Any):
        self.m = m
        self._advance = advance
        self._valids = [valid]
        self._values = {name: (0, value) for name, value in inputs.items()}

    @property
    def valid(self) -> Value:
        return self._valids[-1]

    @property
    def moves(self) -> Value:
        """The current stage's values pass to the next rank in this cycle."""
        return self._moves(self.latency)

    @property
    def latency(self) -> int:
        return len(self._valids) - 1

    def stage(self, **values: Any) -> None:
        rank = self.latency
        for name, value in values.items():
            self._values[name] = (rank + 1, self._register(name, value, rank))
        valid = Signal(name=f"valid_s{rank + 1}")
        held = self.valid if self._advance is None else Mux(self._advance, self.valid, valid)
        self.m.d.sync += valid.eq(held)
        self._valids.append(valid)

    def wait_until(self, latency: int) -> None:
        """Adds the empty stages that make the pipeline this long."""
        while self.latency < latency:
            self.stage()

    def wire(self, name: str, value: Any, shape: Any = None) -> Any:
        """Name a value within the current stage; later stages can use it too."""
        signal = wire(self.m, f"{name}_w{self.latency}", value, shape)
        self._values[name] = (self.latency, signal)
        return signal

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._values:
            raise AttributeError(name)
        rank, value = self._values[name]
        for earlier in range(rank, self.latency):
            value = self._register(name, value, earlier)
        self._values[name] = (self.latency, value)
        return value

    def _register(self, name: str, value: Any, rank: int) -> Any:
        register = _like(value, f"{name}_s{rank + 1}", reset_less=True)
        with self.m.If(self._moves(rank)):
            self.m.d.sync += register.eq(value)
        return register

    def _moves(self, rank: int) -> Value:
        return self._valids[rank] if self._advance is None else self._valids[rank] & self._advance
