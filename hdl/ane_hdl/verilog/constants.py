"""Spells constants: as numbers, or as localparams if they are states or modes."""

import math
from collections.abc import Iterator, Mapping

from amaranth.hdl import Const

from ane_hdl.verilog.enums import Members, choices
from ane_hdl.verilog.netlist import Netlist
from ane_hdl.verilog.nodes import COMPARISONS, Node, Variable
from ane_hdl.verilog.statements import Store, stores_in


def bit_range(width: int) -> str:
    return f"[{width - 1}:0] " if width > 1 else ""


def literal(value: int, width: int) -> str:
    if width == 1:
        return f"1'b{value}"
    return f"{width}'d{value}" if value < 256 else f"{width}'h{value:x}"


def setting(value: object) -> str:
    """The value of a parameter or an attribute."""
    if isinstance(value, str):
        plain = (b for b in range(32, 127) if b not in b'"\\')
        characters = {byte: chr(byte) for byte in plain}
        return '"' + "".join(characters.get(b, f"\\{b:03o}") for b in value.encode()) + '"'
    if isinstance(value, int) and abs(value) < 2**31:
        return str(int(value))
    if isinstance(value, float) and math.isfinite(value):
        return repr(value)
    if isinstance(value, int | Const) and (width := len(constant := Const.cast(value))):
        return f"{width}'{'s' * constant.shape().signed}h{constant.value % 2**width:x}"
    raise NotImplementedError(f"cannot write the parameter or attribute {value!r} as Verilog")


class Constants:
    """A name always stands for the number that it replaces, so a poor guess changes no logic."""

    def __init__(self, netlist: Netlist, enums: Mapping[Variable, Members]) -> None:
        self._netlist, self._enums = netlist, enums
        self._by_name = {variable.name: members for variable, members in enums.items()}
        self._used: dict[tuple[str, int, int, str], str] = {}
        values = [(enums.get(wire), node) for wire, node in netlist.wires.items()]
        values += [(self.of_store(store), store.value) for store in stores_in(netlist.statements)]
        self._multiplexers = {
            node: members
            for members, value in values
            if members
            for node in choices(value)
            if node.op == "mux"
        }

    def of(self, node: Node) -> Members | None:
        return self._enums.get(node.variable) if node.variable else self._multiplexers.get(node)

    def of_name(self, name: str) -> Members | None:
        return self._by_name.get(name)

    def of_store(self, store: Store) -> Members | None:
        return self._enums.get(store.target) if store.value.width == store.target.width else None

    def among_operands(self, node: Node) -> Members | None:
        if node.op in COMPARISONS:
            return self.of(node.args[0]) or self.of(node.args[1])
        return self._multiplexers.get(node)

    def init(self, variable: Variable) -> str:
        return self.text(variable.init, variable.width, self._enums.get(variable))

    def text(self, value: int, width: int, members: Members | None) -> str:
        if not members or value not in members:
            return literal(value, width)
        family, member = members[value]
        if (key := (family, value, width, member)) not in self._used:
            self._used[key] = self._netlist.claim(f"{family}_{member}".upper())
        return self._used[key]

    def declarations(self) -> Iterator[str]:
        """Of the names used so far: a linter objects to the others."""
        for (_, value, width, _), name in sorted(self._used.items()):
            yield f"  localparam {bit_range(width)}{name} = {literal(value, width)};"
