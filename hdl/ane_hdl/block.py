"""The base of every unit that becomes a Verilog module of its own."""

from typing import Any, Protocol, Self, runtime_checkable

from amaranth.hdl import Module, ResetInserter, ResetSignal, Value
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
    _cleared_alone = False

    def build(self, m: Module) -> None:
        raise NotImplementedError

    def cleared_by(self, clear: Value, *, alone: bool = False) -> Self:
        """Also hold this block in reset while `clear` is high.

        With `alone`, the Verilog leaves out the parent's reset, so no gate lies between a register
        and a large block. That reset must raise `clear`, and the block runs for one more cycle.
        """
        self._clear, self._cleared_alone = clear, alone
        return self

    @property
    def reset_pin(self) -> Value:
        """What drives this block's reset, as an instance in its parent."""
        if self._clear is None:
            return ResetSignal()
        return self._clear if self._cleared_alone else ResetSignal() | self._clear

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
