"""Chooses faults for a design: automatic ones in every unit, and the subtle ones."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from ane_cosim.signoff.sites import Change, find_sites, plant
from ane_cosim.sim.design import STORAGE_VERILOG, Design
from ane_golden import ToolError
from ane_hdl.lib.block import Block
from ane_hdl.verilog import emit
from ane_hdl.verilog.netlist import Netlist
from ane_hdl.verilog.nodes import Node, Nodes

LEAST_PER_UNIT = 3
_NEAR_MISSES = {
    "+": "-",
    "-": "+",
    "*": "+",
    "&": "|",
    "|": "&",
    "^": "|",
    "<<": ">>",
    "==": "!=",
    "!=": "==",
    "<": "<=",
    "<=": "<",
    ">": ">=",
    ">=": ">",
    "r|": "r&",
    "r&": "r|",
}


@dataclass(frozen=True)
class Mutant:
    """A `change` to each site that the pattern `site` names, in each module that `module` does."""

    name: str
    module: str
    site: str
    change: Change = field(repr=False)
    subtle: bool = True

    def places(self, module: str, sites: dict[str, Node]) -> list[Node]:
        if not re.fullmatch(self.module, module):
            return []
        return [node for name, node in sites.items() if re.fullmatch(self.site, name)]


def operator(op: str) -> Change:
    return lambda nodes, node: nodes.with_operands(node, *node.args, op=op)


def operand(index: int) -> Change:
    """Only that operand is left."""
    return lambda nodes, node: node.args[index]


def stuck_at(value: int) -> Change:
    return lambda nodes, node: nodes.const(value, node.width)


def plus(amount: int) -> Change:
    return lambda nodes, node: nodes.binary("+", node, nodes.const(amount, node.width))


def in_operand(index: int, change: Change) -> Change:
    def changed(nodes: Nodes, node: Node) -> Node:
        operands = list(node.args)
        operands[index] = change(nodes, operands[index])
        return nodes.with_operands(node, *operands)

    return changed


def _changes(node: Node) -> Iterator[tuple[str, Change]]:
    """The slips that a designer might make in writing `node`."""
    if node.op in _NEAR_MISSES:
        yield f"operator {_NEAR_MISSES[node.op].lstrip('r')}", operator(_NEAR_MISSES[node.op])
    if node.op in ("~", "neg"):
        yield "not inverted", operand(0)
    if node.op == "mux":
        yield "always the first", operand(1)
        yield "always the second", operand(2)
    if node.op in ("&", "|") and node.width == 1:
        yield "left side only", operand(0)
        yield "right side only", operand(1)
    if node.op in (*_NEAR_MISSES, ">>") and node.args[-1].op == "const":
        yield "constant plus one", in_operand(-1, plus(1))
    if node.op in (">>", "<<", "part", "word"):
        yield "position plus one", in_operand(-1, plus(1))


def unit_of(module: str) -> str:
    """Every FIFO has the same source, and so has every accumulator."""
    return re.sub(r"^ane_(.*_(?=fifo$))?|(?<=accumulator)\d+$", "", module)


def sites_of(block: Block) -> dict[str, dict[str, Node]]:
    sites: dict[str, dict[str, Node]] = {}
    emit(block, rewrite=lambda module, netlist: sites.update({module: find_sites(netlist)}))
    return sites


def automatic_mutants(block: Block, count: int, seed: int = 0) -> list[Mutant]:
    """LEAST_PER_UNIT in each unit, and the rest spread evenly over all possible faults.

    Each is drawn by the hash of its name, so an edit to the design changes few of them.
    """
    everything = [
        Mutant(f"{module[4:]}.{site} -> {what}", module, re.escape(site), change, subtle=False)
        for module, sites in sites_of(block).items()
        for site, node in sites.items()
        for what, change in _changes(node)
    ]
    everything.sort(key=lambda mutant: hashlib.sha256(f"{seed} {mutant.name}".encode()).digest())
    taken: dict[str, int] = defaultdict(int)
    first, rest = [], []
    for mutant in everything:
        taken[unit := unit_of(mutant.module)] += 1
        if taken[unit] <= LEAST_PER_UNIT:
            first.append(mutant)
        elif unit != "fifo":
            rest.append(mutant)
    return sorted([*first, *rest][:count], key=lambda mutant: mutant.name)


def require_places(mutants: Sequence[Mutant], block: Block) -> None:
    """Refuse a mutant that an edit to the design has left with nothing to change."""
    modules = sites_of(block).items()
    for mutant in mutants:
        if not any(mutant.places(module, sites) for module, sites in modules):
            raise ToolError(
                f"the mutant {mutant.name!r} no longer fits: {mutant.module} has no site like "
                f"{mutant.site!r}. Update it; `anesim signoff sites MODULE` lists the sites"
            )


def planter(mutants: Sequence[Mutant], *, switchable: bool) -> Callable[[str, Netlist], None]:
    """A `rewrite` for `emit`. If `switchable`, mutant `i` acts while input bit `i` is set."""

    def rewrite(module: str, netlist: Netlist) -> None:
        sites, faults = find_sites(netlist), defaultdict(list)
        for bit, mutant in enumerate(mutants):
            for node in mutant.places(module, sites):
                faults[node].append((bit, mutant.change))
        plant(netlist, faults, len(mutants) if switchable else None)

    return rewrite


@dataclass(frozen=True)
class MutatedDesign(Design):
    mutants: tuple[Mutant, ...] = ()
    switchable: bool = True

    def verilog(self) -> dict[str, str]:
        modules = emit(self.block(), rewrite=planter(self.mutants, switchable=self.switchable))
        return modules | {"ane_storage": STORAGE_VERILOG.read_text()}
