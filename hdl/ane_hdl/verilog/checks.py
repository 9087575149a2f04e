"""Refuses a module whose Verilog would not do what its source does."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

from amaranth.hdl import DriverConflict, Fragment, Instance, MemoryInstance, Signal, Value
from amaranth.hdl._ast import Assign
from amaranth.hdl._ir import NetlistEmitter, PortDirection, RequirePosedge
from amaranth.hdl._nir import CombinationalCycle
from amaranth.hdl._nir import Netlist as AmaranthNetlist

from ane_hdl.verilog.keywords import require_identifier
from ane_hdl.verilog.netlist import Netlist, flatten
from ane_hdl.verilog.nodes import Node
from ane_hdl.verilog.pins import BlockPort

Paths = dict[str, frozenset[str]]
"""For each output pin of a module, the input pins that reach it with no register between."""

MOST_BITS_FOR_AMARANTH = 10_000
"""Amaranth checks bit by bit, and takes seconds over the few modules that carry every lane."""


def sealed(instance: Instance) -> Instance:
    """Inserters and renamers pass over an instance, but they rewrite a statement put in one."""
    instance.add_statements("sync", Signal(name="seal").eq(1))
    return instance


def require_translatable(fragment: Fragment) -> None:
    """Refuse the parts and domains that have no translation. `Netlist` refuses statements."""
    for name, part in flatten(fragment):
        if part.domains:
            raise NotImplementedError(
                f"it defines the clock domain {', '.join(part.domains)}, but a module has only "
                "its parent's clock and synchronous reset"
            )
        domains = set(part.statements)
        if isinstance(part, Instance):
            _check_instance(name, part)
        elif isinstance(part, MemoryInstance):
            domains = {port._domain for port in (*part._read_ports, *part._write_ports)}
            _check_memory(name, part)
        elif type(part) not in (Fragment, RequirePosedge):
            raise NotImplementedError(f"cannot write {name}, an {type(part).__name__}, as Verilog")
        if unknown := sorted(domains - {"comb", "sync"}):
            raise NotImplementedError(
                f"{name or 'it'} uses the clock domain {', '.join(unknown)}, but a block has "
                "only sync"
            )


def _check_instance(name: str, instance: Instance) -> None:
    if [type(statement) for statement in instance.statements.get("sync", [])] not in ([], [Assign]):
        raise NotImplementedError(
            f"the block {name} is inside an EnableInserter or a ResetInserter, which cannot reach "
            "into its module: use `cleared_by`, or give it an enable port"
        )
    if instance.attrs:
        raise NotImplementedError(f"cannot write the attributes of the instance {name}")
    for word in (instance.type, *instance.parameters, *instance.ports):
        require_identifier(word)
    for pin, (value, _) in instance.ports.items():
        if not isinstance(value, Value):
            raise NotImplementedError(f"cannot write the I/O port on {name}.{pin} as Verilog")


def _check_memory(name: str, memory: MemoryInstance) -> None:
    if any(port._transparent_for for port in memory._read_ports):
        raise NotImplementedError(f"the memory {name} has a transparent read port")
    for word in memory._attrs:
        require_identifier(word)


class _BareEmitter(NetlistEmitter):
    def emit_signal_fields(self) -> None:
        """They only label waveforms, and take longer than the rest."""


def run_amaranths_checks(fragment: Fragment, ports: list[BlockPort], netlist: Netlist) -> None:
    """Those of its backend: slower and less strict than the two below, but with source lines."""
    if sum(len(signal) for signal in netlist.signals) > MOST_BITS_FOR_AMARANTH:
        return
    flows = {True: PortDirection.Input, False: PortDirection.Output}
    design = fragment.prepare([(None, p.signal, flows[p.is_input]) for p in ports])
    theirs: Any = AmaranthNetlist()
    _BareEmitter(theirs, design).emit_fragment(design.fragment, None)
    theirs.check_comb_cycles()


def require_single_drivers(netlist: Netlist) -> None:
    """Amaranth lets each bit have a driver of its own; here a signal or a struct's field has."""
    for variable, drivers in netlist.drivers.items():
        if len(drivers) > 1:
            raise DriverConflict(
                f"{variable.name} is driven by {' and by '.join(drivers)}. If they drive "
                "different bits, make those different signals"
            )


def combinational_paths(netlist: Netlist, inner: Mapping[str, Paths]) -> Paths:
    """Refuses a loop, also one through the modules `inner`, or from one bit of a wire to another.

    A wire is computed whole, so its bits cannot wait for each other.
    """
    var = netlist.nodes.var
    sources: dict[Node, tuple[Node, ...]] = {node: node.args for node in netlist.nodes}
    sources |= {var(wire): (node,) for wire, node in netlist.wires.items()}
    for child in netlist.children:
        for output, inputs in inner.get(child.module, {}).items():
            sources[child.connections[output]] = tuple(child.connections[pin] for pin in inputs)

    reached = {var(p): frozenset([p.name]) for p, is_input in netlist.ports.items() if is_input}
    nothing: frozenset[str] = frozenset()
    try:
        for node in TopologicalSorter(sources).static_order():
            if node not in reached:
                reached[node] = nothing.union(*(reached[s] for s in sources.get(node, ())))
    except CycleError as error:
        names = [node.variable.name for node in error.args[1][1:] if node.op == "var"]
        raise CombinationalCycle(
            f"a combinational loop runs through {', '.join(names)}. If no bit depends on "
            "itself, make the bits different signals"
        ) from None
    outputs = (port for port, is_input in netlist.ports.items() if not is_input)
    return {port.name: reached.get(var(port), nothing) for port in outputs}
