"""A compiled model is stages: programs for the engine, and nodes for the host between them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from ane_compiler.importers.source import SourceModel, SourceNode
from ane_compiler.lowering.views import View
from ane_golden import Image, Machine, Program


@dataclass(frozen=True)
class LayerProbe:
    """Where one of the model's tensors lies, just after the task that completes it."""

    name: str
    task: int
    view: View
    bar: int | None
    base: int

    def read(self, image: Image, machine: Machine) -> NDArray[Any]:
        if self.bar is None:
            elements = self.view.array(machine.l2, self.base)
        else:
            start = image.submission.bars[self.bar] - image.memory.base
            elements = self.view.array(image.memory.data, start + self.base)
        return elements.copy().reshape(self.view.shape)


@dataclass(frozen=True)
class EngineStage:
    program: Program
    masks: frozenset[str]
    """Tensors in which a hugely negative value only means "hidden"."""
    probes: tuple[LayerProbe, ...] = field(repr=False)


@dataclass(frozen=True)
class HostStage:
    nodes: tuple[SourceNode, ...]
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class Part:
    on_host: bool
    nodes: list[SourceNode]
    outputs: list[str]


def partition(model: SourceModel, on_host: Collection[int]) -> list[Part]:
    """Each node runs as early as it can, so that the engine and the host seldom swap."""
    levels: dict[str, int] = {}
    members: dict[int, list[SourceNode]] = {}
    for node in model.live_nodes():
        level = max((levels.get(name, 0) for name in node.reads), default=0)
        # The host has the even levels.
        level += level % 2 == (node.index in on_host)
        members.setdefault(level, []).append(node)
        levels |= dict.fromkeys(node.writes, level)
    return [
        Part(level % 2 == 0, nodes, _exports(model, members, level))
        for level, nodes in sorted(members.items())
    ]


def _exports(model: SourceModel, members: Mapping[int, list[SourceNode]], level: int) -> list[str]:
    later = [node for other, nodes in members.items() if other > level for node in nodes]
    wanted = dict.fromkeys([*model.outputs, *(name for node in later for name in node.reads)])
    written = {name for node in members[level] for name in node.writes}
    return [name for name in wanted if name in written]
