"""The base of every unit that becomes a Verilog module of its own."""

from collections.abc import Iterator
from typing import Any, Protocol, Self, runtime_checkable

from amaranth.hdl import (
    Const,
    Fragment,
    Instance,
    IOValue,
    MemoryInstance,
    Module,
    ResetInserter,
    Shape,
    Signal,
    Value,
)
from amaranth.hdl._xfrm import LHSMaskCollector
from amaranth.lib import data, wiring


@runtime_checkable
class Instantiator(Protocol):
    """A platform that emits each kind of block once, and instantiates it wherever it is used."""

    def instantiate(self, block: "Block") -> Any | None:
        """An instance of `block`, or None if its body is what is being emitted."""


class Block(wiring.Component):
    """A component with a module name. Blocks of one name in one design must be identical.

    Emitting 2048 lanes one by one takes a minute, and emitting one takes no time. Any platform
    but the Verilog emitter's, Amaranth's simulator included, gets the ordinary elaboration.
    So `build` must depend on nothing but the block's own attributes.

    It must drive every bit of every input of the blocks inside it; an unused one is tied off.
    """

    module_name: str
    _clear: Value | None = None

    def build(self, m: Module) -> None:
        raise NotImplementedError

    def cleared_by(self, clear: Value) -> Self:
        """Also hold this block in reset while `clear` is high."""
        if len(Value.cast(clear)) != 1:
            raise TypeError(f"the clear of {self.module_name} must be one bit wide")
        self._clear = clear
        return self

    @property
    def clear(self) -> Value | None:
        return self._clear

    def elaborate(self, platform: Any) -> Any:
        emitting = isinstance(platform, Instantiator)
        if emitting and (instance := platform.instantiate(self)) is not None:
            return instance
        m = Module()
        self.build(m)
        fragment = Fragment.get(m, platform)
        inputs = [
            Value.cast(v) for _, port, v in self.signature.flatten(self) if port.flow == wiring.In
        ]
        if loose := list(_unconnected_inputs(fragment, inputs)):
            raise wiring.ConnectionError(
                f"{self.module_name} leaves inputs of its blocks unconnected: {', '.join(loose)}"
            )
        return fragment if emitting or self._clear is None else ResetInserter(self._clear)(fragment)


def layout_of(shape: Any) -> Any | None:
    """The layout behind a shape, if it has one."""
    try:
        return data.Layout.cast(shape)
    except TypeError:
        return None


def _parts(fragment: Fragment, path: str = "") -> Iterator[tuple[str, Fragment, Block | None]]:
    """Each fragment, down to the nearest blocks."""
    block = next((o for o in fragment.origins or () if isinstance(o, Block)), None)
    yield path, fragment, block
    for inner, name, _ in [] if block else fragment.subfragments:
        yield from _parts(inner, f"{path}.{name or '<unnamed>'}".lstrip("."))


def _unconnected_inputs(fragment: Fragment, passed_on: list[Value]) -> Iterator[str]:
    parts = list(_parts(fragment))
    ports = [
        (".".join(map(str, (name, *path))), member, Value.cast(value))
        for name, _, block in parts
        if block
        for path, member, value in block.signature.flatten(block)
    ]
    if not ports:
        return
    # A block's input may be the very signal that is another's output, or its parent's input.
    whole = [*passed_on, *(value for _, member, value in ports if member.flow == wiring.Out)]
    driven = LHSMaskCollector()
    for _, part, block in parts:
        if block:
            continue
        if isinstance(part, Instance):
            whole += [value for value, direction in part.ports.values() if direction == "o"]
        elif isinstance(part, MemoryInstance):
            whole += [port._data for port in part._read_ports]
        driven.visit_stmt(part.statements.values())
    for value in whole:
        if not isinstance(value, Const | IOValue):
            driven.visit_value(value, ~0)
    for name, member, value in ports:
        if member.flow == wiring.In and isinstance(value, Signal):
            yield from _fields_in(name, member.shape, ~driven.lhs.get(value, 0))


def _fields_in(name: str, shape: Any, mask: int) -> Iterator[str]:
    """The names of the parts of a port that have a bit in `mask`."""
    every = (1 << Shape.cast(shape).width) - 1
    if not (mask := mask & every):
        return
    if mask != every and (layout := layout_of(shape)) is not None:
        for key, field in layout:
            yield from _fields_in(f"{name}.{key}", field.shape, mask >> field.offset)
    else:
        yield name if mask == every else f"{name} (bits {mask:#x})"
