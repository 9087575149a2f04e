"""One core, with just enough around it to be driven a command at a time."""

from amaranth.hdl import Module, Shape, Signal, Value
from amaranth.lib.wiring import In
from amaranth.utils import exact_log2

from ane_cosim.harness.storage import STORAGE_PORTS, Storage
from ane_hdl.config import Config
from ane_hdl.core.core import ACTIVATION_DELAY, Core
from ane_hdl.core.kmem import LINE_BYTES
from ane_hdl.lib.block import Block

_OWN = ("take", "fetch", "fill")


class CoreRig(Block):
    """Has the core's ports as plain bits, but for these differences.

    offer: `command` is taken if the core is `ready`
    activations: come with their command; the rig delays them
    The core's kernel memory is filled from storage.
    """

    module_name = "core_rig"

    def __init__(self, config: Config) -> None:
        self.core, self.storage = Core(config), Storage(config.bus_bytes)
        self._passed = {
            name: member.flow(Shape.cast(member.shape).width)
            for name, member in self.core.signature.members.items()
            if name not in _OWN
        }
        super().__init__({**STORAGE_PORTS, **self._passed, "offer": In(1)})

    def build(self, m: Module) -> None:
        m.submodules.core = core = self.core
        m.submodules.storage = self.storage
        for name, member in self._passed.items():
            inner, outer = (Value.cast(getattr(side, name)) for side in (core, self))
            for step in range(ACTIVATION_DELAY if name == "activations" else 0):
                later = Signal(len(outer), name=f"activations_{step}")
                m.d.sync += later.eq(outer)
                outer = later
            m.d.comb += inner.eq(outer) if member.flow == In else outer.eq(inner)
        m.d.comb += core.take.eq(self.offer & core.ready)
        self._fill(m)

    def _fill(self, m: Module) -> None:
        core, storage = self.core, self.storage
        beats = LINE_BYTES // storage.word_bytes
        left = Signal(range(beats + 1))
        m.d.comb += [
            *storage.controlled_by(self),
            core.fetch.ready.eq(left == 0),
            storage.read_enable.eq(left != 0),
            core.fill.payload.eq(storage.read_data),
        ]
        m.d.sync += core.fill.valid.eq(storage.read_enable)
        with m.If(left != 0):
            m.d.sync += [left.eq(left - 1), storage.read_address.eq(storage.read_address + 1)]
        with m.Elif(core.fetch.valid):
            word = core.fetch.payload >> exact_log2(storage.word_bytes)
            m.d.sync += [left.eq(beats), storage.read_address.eq(word)]
