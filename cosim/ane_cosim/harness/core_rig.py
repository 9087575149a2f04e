"""One core, with just enough around it to be driven a command at a time."""

from amaranth.hdl import Const, Module, Signal, Value
from amaranth.lib.wiring import In
from amaranth.utils import exact_log2

from ane_cosim.harness.storage import STORAGE_PORTS, Storage
from ane_hdl.config import Config
from ane_hdl.core.core import ACTIVATION_DELAY, Core
from ane_hdl.core.kmem import LINE_BYTES
from ane_hdl.lib.block import Block


class CoreRig(Block):
    """Has the core's ports as plain bits, so that `CoreTB` runs on the same build as the bench.

    helping: `take` counts only if the core is `ready`; `activations` come with their command, and
        the rig delays them; the core's kernel memory is filled from storage
    """

    module_name = "core_rig"

    def __init__(self, config: Config) -> None:
        self.core, self.storage = Core(config), Storage(config.bus_bytes)
        self._passed = {
            "__".join(path): (member.flow, Value.cast(port))
            for path, member, port in self.core.signature.flatten(self.core)
            if not isinstance(port, Const)
        }
        ports = {name: flow(len(port)) for name, (flow, port) in self._passed.items()}
        super().__init__({**STORAGE_PORTS, **ports, "helping": In(1)})

    def build(self, m: Module) -> None:
        m.submodules.core = core = self.core
        m.submodules.storage = self.storage
        m.d.comb += self.storage.controlled_by(self)
        for name, (flow, inner) in self._passed.items():
            outer = getattr(self, name)
            m.d.comb += inner.eq(outer) if flow == In else outer.eq(inner)
        activations = self.activations
        for step in range(ACTIVATION_DELAY):
            later = Signal(len(activations), name=f"activations_{step}")
            m.d.sync += later.eq(activations)
            activations = later
        with m.If(self.helping):
            m.d.comb += [core.take.eq(self.take & core.ready), core.activations.eq(activations)]
            self._fill(m)

    def _fill(self, m: Module) -> None:
        core, storage = self.core, self.storage
        beats = LINE_BYTES // storage.word_bytes
        left, filling = Signal(range(beats + 1)), Signal()
        m.d.comb += [
            core.fetch.ready.eq(left == 0),
            storage.read_enable.eq(left != 0),
            core.fill.payload.eq(storage.read_data),
            core.fill.valid.eq(filling),
        ]
        m.d.sync += filling.eq(storage.read_enable)
        with m.If(left != 0):
            m.d.sync += [left.eq(left - 1), storage.read_address.eq(storage.read_address + 1)]
        with m.Elif(core.fetch.valid):
            word = core.fetch.payload >> exact_log2(storage.word_bytes)
            m.d.sync += [left.eq(beats), storage.read_address.eq(word)]
