"""Tensors, nodes, and a graph that passes can edit."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ane_compiler.graph.activations import Activation
from ane_compiler.graph.ops import Op, Quantization, Shape

REAL = np.dtype(np.float16)
"""The type of every floating-point tensor on the engine, whatever the model called it."""
FP16_MAX = float(np.finfo(REAL).max)
FP16_TINY = float(np.finfo(REAL).tiny)

OpT = TypeVar("OpT", bound=Op)


@dataclass(eq=False)
class GraphTensor:
    shape: Shape
    dtype: np.dtype[Any] = REAL
    name: str = ""
    """Set only while the tensor holds what the model's tensor of that name holds."""
    data: NDArray[Any] | None = field(default=None, repr=False)
    """A constant's value."""

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(eq=False)
class Node:
    """`output = quantization(activation(scale * op(inputs)))`; passes fuse those three in."""

    op: Op
    inputs: list[GraphTensor]
    output: GraphTensor
    origin: int
    """The position in the model of the node that this one came from."""
    fused: set[int] = field(default_factory=set)
    """Other nodes of the model whose work this one does."""
    scale: float = 1.0
    activation: Activation | None = None
    quantization: Quantization | None = None
    shift: int = 0
    """The accumulator holds 2^shift times the sum, and the readout takes that out again."""

    @property
    def plain(self) -> bool:
        return self.scale == 1 and self.linear_readout

    @property
    def linear_readout(self) -> bool:
        return self.activation is None and self.quantization is None


class Graph:
    """The nodes that the outputs depend on. A node that loses its last reader disappears."""

    def __init__(
        self,
        nodes: Iterable[Node],
        inputs: Sequence[GraphTensor],
        outputs: Mapping[str, GraphTensor],
    ) -> None:
        self.inputs = list(inputs)
        self.outputs = dict(outputs)
        self.masks: set[GraphTensor] = set()
        """Tensors that may hold an attention mask, or scores with one added."""
        self.notes: defaultdict[int, list[str]] = defaultdict(list)
        """What the report should say of each node of the model."""
        self.weight_errors: dict[int, float] = {}
        """For each node of the model whose weights are stored compressed: its worst matrix's."""
        self._producers = {node.output: node for node in nodes}
        self._readers: defaultdict[GraphTensor, list[Node]] = defaultdict(list)
        self._producers = {node.output: node for node in self.sorted()}
        for node in self._producers.values():
            self._attach(node)

    def sorted(self) -> list[Node]:
        """Every node, after those that it reads."""
        order: dict[Node, None] = {}
        stack = [(tensor, False) for tensor in reversed(self.outputs.values())]
        while stack:
            tensor, ready = stack.pop()
            node = self._producers.get(tensor)
            if node is None or node in order:
                continue
            if ready:
                order[node] = None
            else:
                stack.append((tensor, True))
                stack.extend((source, False) for source in reversed(node.inputs))
        return list(order)

    def __iter__(self) -> Iterator[Node]:
        """Like `sorted`, but skips nodes that are removed meanwhile."""
        return (node for node in self.sorted() if self._producers.get(node.output) is node)

    def each(self, kind: type[OpT]) -> Iterator[tuple[Node, OpT]]:
        return ((node, node.op) for node in self if isinstance(node.op, kind))

    def producer(self, tensor: GraphTensor) -> Node | None:
        return self._producers.get(tensor)

    def match(self, tensor: GraphTensor, kind: type[OpT]) -> tuple[Node, OpT] | None:
        """The node that makes `tensor`, if it is a `kind` with nothing fused after it."""
        node = self._producers.get(tensor)
        return (node, node.op) if node and node.plain and isinstance(node.op, kind) else None

    def readers(self, tensor: GraphTensor) -> list[Node]:
        return list(self._readers[tensor])

    def is_output(self, tensor: GraphTensor) -> bool:
        return tensor in self.outputs.values()

    def feeder(self, node: Node) -> Node | None:
        """The producer of the node's first input, if nothing else needs that tensor."""
        tensor = node.inputs[0]
        private = self._readers[tensor] == [node] and not self.is_output(tensor)
        return self._producers.get(tensor) if private else None

    def note(self, node: Node, text: str) -> None:
        if text not in self.notes[node.origin]:
            self.notes[node.origin].append(text)

    def replace(self, old: Node, nodes: Sequence[Node]) -> None:
        """Compute `old`'s output with `nodes`, which inherit the origins of all that goes."""
        nodes[-1].output = old.output
        for node in nodes:
            self._producers[node.output] = node
            self._attach(node)
        origins = self._detach(old)
        for node in nodes:
            node.fused = (node.fused | origins) - {node.origin}

    def bypass(self, node: Node, tensor: GraphTensor) -> None:
        """Give `node`'s readers `tensor`, which is equal to its output."""
        if not tensor.name and tensor.data is None:
            tensor.name = node.output.name
        for reader in self._readers.pop(node.output, []):
            reader.inputs[reader.inputs.index(node.output)] = tensor
            self._readers[tensor].append(reader)
        self.outputs = {k: tensor if v is node.output else v for k, v in self.outputs.items()}
        del self._producers[node.output]
        self._detach(node)

    def _attach(self, node: Node) -> None:
        for tensor in node.inputs:
            self._readers[tensor].append(node)

    def _detach(self, first: Node) -> set[int]:
        origins: set[int] = set()
        stack = [first]
        while stack:
            node = stack.pop()
            origins |= {node.origin, *node.fused}
            for tensor in node.inputs:
                self._readers[tensor].remove(node)
                unread = not self._readers[tensor] and not self.is_output(tensor)
                if unread and tensor in self._producers:
                    stack.append(self._producers.pop(tensor))
        return origins
