"""Writes the copies of a `Repeated` block as loops over one copy's logic, for simulators.

A simulator compiles every instance apart, so 2048 lanes are 2048 pieces of code that no processor's
cache holds. Here a register that can differ between the copies becomes an array. One that cannot,
such as a valid bit, exists once, and decides whether a loop runs at all.

The arrays are updated in place, so whatever reads one runs before whatever writes it.
"""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from itertools import permutations

from amaranth.hdl import Fragment, Module, Signal, Value
from amaranth.lib.wiring import In

from ane_hdl.lib.repeated import Repeated
from ane_hdl.verilog.netlist import Netlist
from ane_hdl.verilog.nodes import Node, Variable
from ane_hdl.verilog.pins import BlockPort
from ane_hdl.verilog.statements import Branches, Loop, Statement, Store, join_branches

_Guarded = tuple[list[Node], Store]
"""A store, and the conditions that must all hold for it."""


def looped(block: Repeated, ports: list[BlockPort]) -> Netlist:
    m, index = Module(), Signal(range(block.count), name="index")
    m.submodules.copy = copy = block.original
    for flow, inner, outer, own in block.pairs(copy, index):
        if flow == In:
            m.d.comb += inner.eq(outer)
        elif not own:
            m.d.comb += outer.eq(inner)
    netlist = Netlist(Fragment.get(m, None), ports)
    n, outputs = netlist.nodes, {}
    for name in block.own:
        if block.signature.members[name].flow != In:
            [port] = netlist.variables(Value.cast(getattr(block, name)))
            fields = netlist.variables(Value.cast(getattr(copy, name)))
            outputs[port] = n.cat([n.var(field) for field in fields])
    [counter] = netlist.variables(index)
    _Looping(netlist, counter, block.count, outputs).rewrite()
    return netlist


class _Looping:
    def __init__(
        self, netlist: Netlist, index: Variable, count: int, outputs: dict[Variable, Node]
    ) -> None:
        self._netlist, self._n, self._index, self._count = netlist, netlist.nodes, index, count
        self._read: dict[Node, frozenset[Variable]] = {}
        self._rebuilt: dict[tuple[Node, Node | None], Node] = {}
        self._stores = list(self._flattened(netlist.statements, []))
        self._outputs = outputs
        behind_outputs = {each for value in outputs.values() for each in self._variables(value)}
        self._varying, known = {index, *behind_outputs.intersection(netlist.registers)}, 0
        while len(self._varying) > known:
            known = len(self._varying)
            self._varying |= {
                s.target for c, s in self._stores if self._reads(c, s) & self._varying
            }

    def rewrite(self) -> None:
        netlist, n, outputs = self._netlist, self._n, self._outputs
        once: list[Statement] = []
        groups: dict[Node, list[_Guarded]] = {}
        for conditions, store in self._stores:
            guard = n.reduce("&", [c for c in conditions if not self._varies(c)])
            if store.target in self._varying:
                own = [c for c in conditions if self._varies(c)]
                groups.setdefault(guard, []).append((own, store))
            else:
                once.append(Branches([(guard, [store])]))
        for variable in dict.fromkeys(s.target for group in groups.values() for _, s in group):
            self._make_array(variable)
        loops = [Branches([(guard, [self._loop(groups[guard])])]) for guard in self._order(groups)]
        results = [self._publish(port, value, groups) for port, value in outputs.items()]
        netlist.statements = [*join_branches(once), *loops, *results]
        for port, is_input in netlist.ports.items():
            if not is_input and port not in outputs and self._varies(n.var(port)):
                raise NotImplementedError(f"{port.name} is not the same in every copy")

    def _flattened(self, statements: list[Statement], above: list[Node]) -> Iterator[_Guarded]:
        for statement in statements:
            if isinstance(statement, Store):
                yield above, statement
                continue
            missed: list[Node] = []
            for condition, body in statement.arms:
                condition = self._rebuild(condition, None)
                yield from self._flattened(body, [*above, *missed, *_factors(condition)])
                missed.append(self._n.invert(condition))

    def _variables(self, node: Node) -> frozenset[Variable]:
        """The registers, memories and inputs behind a node."""
        if node not in self._read:
            if node.op == "var" and node.variable in self._netlist.wires:
                found = self._variables(self._netlist.wires[node.variable])
            else:
                found = frozenset(filter(None, [node.variable])).union(
                    *map(self._variables, node.args)
                )
            self._read[node] = found
        return self._read[node]

    def _reads(self, conditions: list[Node], store: Store) -> frozenset[Variable]:
        nodes = filter(None, [*conditions, store.value, store.address])
        return frozenset[Variable]().union(*map(self._variables, nodes))

    def _varies(self, node: Node) -> bool:
        return not self._varying.isdisjoint(self._variables(node))

    def _make_array(self, variable: Variable) -> None:
        netlist = self._netlist
        words = netlist.memories.get(variable, [variable.init])
        if any(words) or (variable in netlist.registers and variable.resets):
            raise NotImplementedError(f"{variable.name} must start as zero, and have no reset")
        netlist.registers.pop(variable, None)
        netlist.memories[variable] = [0] * (self._count << (len(words) - 1).bit_length())
        netlist.attributes[variable] = {}

    def _order(self, groups: dict[Node, list[_Guarded]]) -> list[Node]:
        reads = {g: frozenset().union(*(self._reads(*s) for s in own)) for g, own in groups.items()}
        writes = {guard: [store.target for _, store in own] for guard, own in groups.items()}
        every = [target for targets in writes.values() for target in targets]
        if twice := [target.name for target in set(every) if every.count(target) > 1]:
            raise NotImplementedError(f"more than one statement stores to {min(twice)}")
        sorter = TopologicalSorter[Node]({guard: [] for guard in groups})
        for reader, writer in permutations(groups, 2):
            if not reads[reader].isdisjoint(writes[writer]):
                sorter.add(writer, reader)
        try:
            return list(sorter.static_order())
        except CycleError:
            raise NotImplementedError("registers with different enables read each other") from None

    def _new_index(self) -> tuple[str, Node]:
        """Each loop has its own, so that no expression is shared between two."""
        name = self._netlist.claim("copy")
        variable = Variable(f"{name}[{self._index.width - 1}:0]", self._index.width)
        self._netlist.loop_indices[variable] = name
        return name, self._n.var(variable)

    def _early(self, node: Node, hint: str) -> Node:
        """A named expression is computed at the top of its loop, before any store."""
        variable = Variable(self._netlist.claim(hint), node.width)
        self._netlist.wires[variable] = node
        return self._n.var(variable)

    def _loop(self, stores: list[_Guarded]) -> Loop:
        n, (name, index) = self._n, self._new_index()
        body: list[Statement] = []
        for conditions, store in stores:
            target, value = store.target, self._rebuild(store.value, index)
            address = index
            if store.address is not None:
                address = n.cat([index, self._rebuild(store.address, index)])
                address = self._early(address, f"{target.name}_at")
            if conditions:
                old = n.make("word", target.width, address, variable=target)
                when = n.reduce("&", [self._rebuild(each, index) for each in conditions])
                value = n.mux(when, value, n.slice(old, store.low, value.width))
            value = self._early(value, f"{target.name}_next")
            body.append(Store(target, store.low, value, address, blocking=True))
        return Loop([(n.const(1, 1), body)], name, self._count)

    def _publish(self, port: Variable, value: Node, groups: dict[Node, list[_Guarded]]) -> Branches:
        """An output port is a register, which follows the arrays whenever they change."""
        netlist, n, behind = self._netlist, self._n, self._variables(value)
        if others := [each.name for each in behind if each not in netlist.memories]:
            raise NotImplementedError(f"{port.name} follows {min(others)} within a cycle")
        changes = [g for g, own in groups.items() if any(s.target in behind for _, s in own)]
        name, index = self._new_index()
        bits = (port.width - 1).bit_length()
        low = n.binary(
            "*", n.cat([index, n.const(0, bits - index.width)]), n.const(value.width, bits)
        )
        netlist.registers[port], port.resets = None, False
        store = Store(port, 0, self._rebuild(value, index), low)
        loop = Loop([(n.const(1, 1), [store])], name, self._count)
        return Branches([(n.reduce("|", [n.var(netlist.reset), *changes]), [loop])])

    def _rebuild(self, node: Node, index: Node | None) -> Node:
        """Without its wires; and with an `index`, as that copy computes it."""
        if index is not None and not self._varies(node):
            return node
        if (node, index) not in self._rebuilt:
            self._rebuilt[node, index] = self._remade(node, index)
        return self._rebuilt[node, index]

    def _remade(self, node: Node, index: Node | None) -> Node:
        n, variable = self._n, node.variable
        args = [self._rebuild(arg, index) for arg in node.args]
        if node.op == "var" and variable in self._netlist.wires:
            return self._rebuild(self._netlist.wires[variable], index)
        if index is not None and variable is self._index:
            return index
        if index is not None and variable in self._varying:
            return n.make("word", node.width, n.cat([index, *args]), variable=variable)
        return n.with_operands(node, *args)


def _factors(condition: Node) -> Iterator[Node]:
    if condition.op == "&":
        for part in condition.args:
            yield from _factors(part)
    else:
        yield condition
