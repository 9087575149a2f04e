"""The base of every unit that becomes a Verilog module of its own."""

from typing import Any, Protocol, Self, runtime_checkable

from amaranth.hdl import Module, ResetInserter, Value
from amaranth.lib import wiring


@runtime_checkable
class Instantiator(Protocol):
    """A platform that emits each kind of block once, and instantiates it wherever it is used."""

    def instantiate(self, block: "Block") -> Any | None:
        """An instance of `block`, or None if its body is what is being emitted."""


class Block(wiring.Component):
    """A component with a module name. Blocks of one name in one design must be identical.

    Emitting 2048 lanes one by one takes a minute, and emitting one takes no time. Any platform
    but the Verilog emitter's, Amaranth's simulator included, gets the ordinary elaboration.
    """

    module_name: str
    _clear: Value | None = None

    def build(self, m: Module) -> None:
        raise NotImplementedError

    def cleared_by(self, clear: Value) -> Self:
        """Also hold this block in reset while `clear` is high."""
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
        return m if emitting or self._clear is None else ResetInserter(self._clear)(m)
