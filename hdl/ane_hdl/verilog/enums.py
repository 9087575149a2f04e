"""Finds the variables that hold states or modes, so that their constants can have names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from typing import Any

from amaranth.hdl import Format, Fragment

from ane_hdl.lib.block import layout_of
from ane_hdl.verilog.lowering import fields_of, formats_of
from ane_hdl.verilog.netlist import Netlist, flatten
from ane_hdl.verilog.nodes import Node, Variable
from ane_hdl.verilog.pins import BlockPort
from ane_hdl.verilog.statements import stores_in

Members = Mapping[int, tuple[str, str]]
"""By a value's bits: the name of its enum or state machine, and its own."""


def find_enums(
    netlist: Netlist, fragment: Fragment, ports: Iterable[BlockPort]
) -> dict[Variable, Members]:
    """`ports` are the block's and its children's."""
    enums: dict[Variable, Members] = {}
    # A signal forgets a struct's plain Python enums, but a port's signature remembers them.
    declared = {port.signal.duid: dict(_declared(port.shape)) for port in ports}
    for _, part in flatten(fragment):
        for name, machine in part.generated.items():
            declared[machine._data["signal"].duid] = {"": (name, machine.decoding)}
    for signal in netlist.signals:
        known = declared.get(signal.duid, {}) | {
            suffix: (shown._name or signal.name, shown._variants)
            for suffix, shown in formats_of(signal)
            if isinstance(shown, Format.Enum)
        }
        for (suffix, width), variable in zip(
            fields_of(signal) if known else [], netlist.variables(signal), strict=False
        ):
            if suffix in known:
                family, names = known[suffix]
                family = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", family.rpartition(".")[2])
                enums[variable] = {n % 2**width: (family, str(name)) for n, name in names.items()}
    return _spread(netlist, enums)


def _declared(shape: Any, suffix: str = "") -> Iterator[tuple[str, tuple[str, dict[int, str]]]]:
    if isinstance(shape, type) and issubclass(shape, Enum):
        names = {member.value: member.name for member in shape if isinstance(member.value, int)}
        yield suffix, (shape.__name__, names)
    elif (layout := layout_of(shape)) is not None:
        for key, field in layout:
            if isinstance(key, str):
                yield from _declared(field.shape, f"{suffix}__{key}")


def choices(node: Node) -> Iterator[Node]:
    """`node`, and whatever its multiplexers can pass on."""
    seen, pending = set(), [node]
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            yield node
            pending += node.args[1:] if node.op == "mux" else ()


def _spread(netlist: Netlist, enums: dict[Variable, Members]) -> dict[Variable, Members]:
    """A copy of a mode, such as a pipeline's register, is a mode too; and so is its original."""
    copies: dict[Variable, list[Variable]] = defaultdict(list)
    stores = ((store.target, store.value) for store in stores_in(netlist.statements))
    for target, value in (*netlist.wires.items(), *stores):
        for node in choices(value) if value.width == target.width > 1 else ():
            if node.op in ("var", "word") and node.variable is not None:
                copies[target].append(node.variable)
                copies[node.variable].append(target)
    pending = list(enums)
    for variable in pending:
        for copy in copies[variable]:
            if copy not in enums:
                enums[copy] = enums[variable]
                pending.append(copy)
    return enums


def tested_member(node: Node, enums: Mapping[Variable, Members]) -> tuple[Variable, str] | None:
    """For `state == IDLE`, that variable and that name."""
    if node.op != "==" or node.args[1].op != "const" or node.args[0].op != "var":
        return None
    variable, number = node.args[0].variable, node.args[1].number
    if variable is None or number not in enums.get(variable, {}):
        return None
    return variable, enums[variable][number][1]
