"""Which nodes join those that must run on the host, so that what crosses over survives FP16."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from fnmatch import fnmatchcase

import numpy as np

from ane_compiler.errors import ModelError, Refusal, listed
from ane_compiler.importers.source import SourceModel, SourceNode
from ane_compiler.operations import multiplies

PINNED = Refusal("it is pinned there", "leave it out of --host")
_WITH_NEIGHBOURS = "it follows its neighbours on the host back to the engine"
_WHOLE = Refusal("FP16 would round the positions or integer sums that it reads", _WITH_NEIGHBOURS)
_DELICATE = Refusal("FP16 would spoil the angle, index or logarithm it leads to", _WITH_NEIGHBOURS)
_BETWEEN = Refusal("it is cheap, and lies between two nodes on the host", _WITH_NEIGHBOURS)

_FEW_TERMS = 8
"""A product with no more terms for each result is as cheap as element-wise work."""
_INTEGER_SUMS = ("ConvInteger", "MatMulInteger", "MatMulInteger16")
_SCALINGS = ("Div", "Mul")
_BOUNDED = ("Cos", "Exp", "Log", "Sigmoid", "Sin", "Softmax", "Sqrt", "Tanh")
_DELICATE_INPUT = {
    **dict.fromkeys(("Sin", "Cos", "Tan", "Floor", "Ceil", "Round", "Mod", "Log"), 0),
    **dict.fromkeys(("OneHot", "Range"), 0),
    **dict.fromkeys(("GridSample", "RoiAlign"), 1),
    "DeformConv": 2,
}


def pinned(model: SourceModel, patterns: Iterable[str]) -> set[int]:
    """The nodes that have these names, or else that write tensors of these names or match them."""
    chosen = set()
    for pattern in patterns:
        found = [node for node in model.nodes if node.name == pattern] or [
            node
            for node in model.nodes
            if pattern in node.writes or fnmatchcase(node.name, pattern)
        ]
        if not found:
            near = get_close_matches(pattern, dict.fromkeys(node.name for node in model.nodes))
            hint = f"Similar names: {listed(near)}." if near else "Compiling it lists them."
            raise ModelError(f"The model has no node {pattern!r} to put on the host. {hint}")
        chosen |= {node.index for node in found}
    return chosen & {node.index for node in model.live_nodes()}


def companions(model: SourceModel, on_host: Collection[int]) -> dict[int, Refusal]:
    """The other nodes that go to the host, each with the reason."""
    boundary = _Boundary(model, on_host)
    boundary.keep_whole_numbers()
    boundary.keep_delicate_values()
    boundary.close_gaps()
    return boundary.moved


class _Boundary:
    def __init__(self, model: SourceModel, on_host: Collection[int]) -> None:
        self.model = model
        self.nodes = model.live_nodes()
        self.host = set(on_host)
        self.moved: dict[int, Refusal] = {}
        self.readers: defaultdict[str, list[SourceNode]] = defaultdict(list)
        for node in self.nodes:
            for name in node.reads:
                self.readers[name].append(node)

    def keep_whole_numbers(self) -> None:
        """A float cast from a wide integer stays on the host until it has been scaled."""
        model, worked = self.model, self._after_engine_work()
        sums: set[str] = set()
        whole: set[str] = set()
        scaled: set[str] = set()
        for node in self.nodes:
            kind, reads = node.proto.op_type, set(node.reads) - model.constants.keys()
            if kind in _INTEGER_SUMS or (reads & sums and kind not in _SCALINGS):
                sums.update(node.writes)
            if kind in ("Cast", "CastLike") and self._is_wide_integer(node.reads[0]):
                whole.update(node.writes)
            elif kind in _SCALINGS and reads & (whole | scaled):
                # As a factor of an activation, such as a mask of ones, it loses only a rounding.
                if not reads & worked or reads & sums:
                    self._move(node, _WHOLE)
                    scaled.update(node.writes if reads & whole else ())
            elif reads & whole:
                self._move(node, _WHOLE)
                others = (name for name in reads - whole if self._is_real(name))
                if kind not in _BOUNDED and self._is_cheap(node) and not any(others):
                    whole.update(filter(self._is_real, node.writes))
            sums -= {name for name in node.writes if self._is_real(name) and name not in whole}

    def keep_delicate_values(self) -> None:
        """Back from each such input, through cheap nodes that the engine has no other use for."""
        worked, delicate = self._after_engine_work(), set[str]()
        for node in reversed(self.nodes):
            if node.index in self.host and (name := self._delicate_input(node)):
                delicate.add(name)
            bounded = node.proto.op_type in ("Sin", "Cos")
            if delicate.intersection(node.writes) and self._is_cheap(node) and not bounded:
                private = all(reader.index in self.host for reader in self._readers_of(node))
                if private or node.index in self.host or not worked.intersection(node.writes):
                    self._move(node, _DELICATE)
                    delicate.update(node.reads)

    def close_gaps(self) -> None:
        worked, after_host = self._after_engine_work(), set[str]()
        for node in self.nodes:
            if node.index in self.host or after_host.intersection(node.reads):
                after_host.update(name for name in node.writes if name not in worked)
        for node in reversed(self.nodes):
            before_host = any(reader.index in self.host for reader in self._readers_of(node))
            if before_host and after_host.intersection(node.writes):
                self._move(node, _BETWEEN)

    def _move(self, node: SourceNode, why: Refusal) -> None:
        if node.index not in self.host:
            self.host.add(node.index)
            self.moved[node.index] = why

    def _after_engine_work(self) -> set[str]:
        """The engine's tensors that a convolution or a product on the engine leads to."""
        worked: set[str] = set()
        for node in self.nodes:
            busy = worked.intersection(node.reads) or not self._is_cheap(node)
            if busy and node.index not in self.host:
                worked.update(node.writes)
        return worked

    def _readers_of(self, node: SourceNode) -> list[SourceNode]:
        return [reader for name in node.writes for reader in self.readers[name]]

    def _is_cheap(self, node: SourceNode) -> bool:
        if node.proto.op_type.endswith(("Conv", "ConvTranspose")):
            return False
        written = math.prod(self.model.shape(node.writes[0]) or ())
        return multiplies(node, self.model.shape) <= _FEW_TERMS * written

    def _delicate_input(self, node: SourceNode) -> str | None:
        if node.proto.op_type in ("Cast", "CastLike") and self._is_wide_integer(node.writes[0]):
            return node.reads[0]
        position = _DELICATE_INPUT.get(node.proto.op_type, len(node.proto.input))
        return next(iter(node.proto.input[position:]), None)

    def _is_wide_integer(self, name: str) -> bool:
        dtype = self.model.dtype(name)
        return dtype is not None and dtype.kind in "iu" and dtype.itemsize > 1

    def _is_real(self, name: str) -> bool:
        dtype = self.model.dtype(name)
        return dtype is not None and np.issubdtype(dtype, np.floating)
