"""Walks a design, and writes each kind of block once."""

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum
from types import FunctionType, NoneType
from typing import Any, NamedTuple

from amaranth.hdl import (
    ClockSignal,
    DriverConflict,
    Fragment,
    Instance,
    Shape,
    ShapeCastable,
)
from amaranth.hdl._ir import DuplicateElaboratable
from amaranth.hdl._nir import CombinationalCycle

from ane_hdl.lib.block import Block
from ane_hdl.lib.repeated import Repeated
from ane_hdl.verilog import checks
from ane_hdl.verilog.comments import comment_for
from ane_hdl.verilog.enums import find_enums
from ane_hdl.verilog.keywords import require_identifier
from ane_hdl.verilog.looping import looped
from ane_hdl.verilog.lowering import INHERITED_RESET
from ane_hdl.verilog.netlist import Netlist
from ane_hdl.verilog.pins import BlockPort, block_ports
from ane_hdl.verilog.printer import Printer

_PLAIN = (NoneType, int, float, str, bytes, range, Enum, Shape, ShapeCastable, type, FunctionType)
_NOT_PARAMETERS = ("_MustUse__", "_Component__", "_clear")


def _comparable(value: Any) -> object:
    """Equal for equal plain data. A signal, a block or an unknown object equals nothing."""
    if isinstance(value, _PLAIN):
        return type(value), value
    if isinstance(value, tuple | list):
        return type(value), [_comparable(item) for item in value]
    if isinstance(value, dict):
        return _comparable(list(value.items()))
    if dataclasses.is_dataclass(value):
        return type(value), [_comparable(getattr(value, f.name)) for f in dataclasses.fields(value)]
    return object()


def _recipe(block: Block, ports: list[BlockPort]) -> object:
    """All that `build` may depend on. Blocks with equal recipes need building only once."""
    parameters = {
        name: value
        for name, value in vars(block).items()
        if name not in block.signature.members and not name.startswith(_NOT_PARAMETERS)
    }
    pins = [(p.pins, p.is_input, p.shape, p.signal.init, p.signal.reset_less) for p in ports]
    return type(block), _comparable(parameters), pins


@contextmanager
def _naming(block: Block) -> Iterator[None]:
    """A refusal says which block it is about."""
    try:
        yield
    except (NotImplementedError, DriverConflict, CombinationalCycle) as error:
        raise type(error)(f"{block.module_name}: {error}") from error


class _Platform:
    """Under it, the blocks inside `parent` become instances."""

    def __init__(self, parent: Block, prefix: str) -> None:
        self._parent, self._prefix = parent, prefix
        self.children: list[tuple[Block, list[BlockPort]]] = []

    def instantiate(self, block: Block) -> Any | None:
        if block is self._parent:
            return None
        with _naming(block):
            ports = block_ports(block)
        self.children.append((block, ports))
        reset = INHERITED_RESET if block.clear is None else INHERITED_RESET | block.clear
        connections = [("i", "clk", ClockSignal()), ("i", "rst", reset)]
        for port in ports:
            port.signal.name, start = port.name, 0
            for pin, width in port.pins:
                bits = port.signal[start : start + width]
                connections.append(("i" if port.is_input else "o", pin, bits))
                start += width
        return checks.sealed(Instance(self._prefix + block.module_name, *connections))


class _Module(NamedTuple):
    comment: str
    body: str
    paths: checks.Paths
    reads_reset: bool
    """It, or a block inside it, uses `rst` as a value."""
    recipes: list[object]


class Hierarchy:
    def __init__(
        self, prefix: str, rewrite: Callable[[str, Netlist], None] | None, loops: bool
    ) -> None:
        self._prefix, self._rewrite, self._loops = prefix, rewrite, loops
        self._modules: dict[str, _Module] = {}
        self._blocks: dict[int, Block] = {}
        self._users: dict[int, Block] = {}  # by a signal's id, the block whose module holds it

    def write(self, top: Block) -> dict[str, str]:
        if not isinstance(top, Block):
            raise TypeError(f"only a Block can be written as Verilog, not {type(top).__name__}")
        if top.clear is not None:
            raise NotImplementedError(f"{top.module_name} is the top, so nothing can clear it")
        with _naming(top):
            ports = block_ports(top)
        self._users = {port.signal.duid: top for port in ports}
        self._add(top, ports)
        return {name: module.comment + module.body for name, module in self._modules.items()}

    def _add(self, block: Block, ports: list[BlockPort]) -> _Module:
        if id(block) in self._blocks:
            raise DuplicateElaboratable(f"one {block.module_name} is in the design twice")
        self._blocks[id(block)] = block
        name, recipe = self._prefix + block.module_name, _recipe(block, ports)
        if name in self._modules and recipe in self._modules[name].recipes:
            return self._modules[name]
        module = self._translate(name, block, ports)
        first = self._modules.setdefault(name, module)
        if first.body != module.body:
            raise TypeError(f"two different blocks are both named {block.module_name}")
        first.recipes.append(recipe)
        return first

    def _translate(self, name: str, block: Block, ports: list[BlockPort]) -> _Module:
        if self._loops and isinstance(block, Repeated) and block.count > 1:
            with _naming(block):
                netlist = looped(block, ports)
                paths = checks.combinational_paths(netlist, {})
            return _Module(
                comment_for(block, {}), Printer(netlist, {}).module(name), paths, False, []
            )
        platform = _Platform(block, self._prefix)
        with _naming(block):
            require_identifier(name)
            fragment = Fragment.get(block, platform)
            checks.require_translatable(fragment)
            netlist = Netlist(fragment, ports)
            self._claim_signals(block, ports, netlist)

        reads_reset = netlist.reads_reset
        for child, child_ports in platform.children:
            if self._add(child, child_ports).reads_reset:
                reads_reset = True
                if child.clear is not None:
                    raise NotImplementedError(
                        f"{child.module_name} reads ResetSignal(), so it cannot be cleared: "
                        "in Verilog it would see the clear too"
                    )

        with _naming(block):
            inner = {name: module.paths for name, module in self._modules.items()}
            try:
                checks.require_single_drivers(netlist)
                paths = checks.combinational_paths(netlist, inner)
            except (DriverConflict, CombinationalCycle):
                checks.run_amaranths_checks(fragment, ports, netlist)
                raise
            all_ports = [*ports, *(port for _, each in platform.children for port in each)]
            enums = find_enums(netlist, fragment, all_ports)
            if self._rewrite is not None:
                self._rewrite(name, netlist)
            body = Printer(netlist, enums).module(name)
        inside = {
            type(c).__name__: self._prefix + c.module_name for c, _ in platform.children[::-1]
        }
        return _Module(comment_for(block, inside), body, paths, reads_reset, [])

    def _claim_signals(self, block: Block, ports: list[BlockPort], netlist: Netlist) -> None:
        own = {port.signal.duid for port in ports}
        for signal in netlist.signals:
            if signal.duid in own or not len(signal):
                continue
            if (user := self._users.setdefault(signal.duid, block)) is not block:
                raise NotImplementedError(
                    f"the signal {signal.name} is also used in {user.module_name}: "
                    "only a port can cross a block's boundary"
                )
