"""What each tensor computes, as a product of powers of tensors and of their statistics.

Norms have too many spellings to list, but every spelling multiplies out to the same product.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ane_compiler.graph import ops
from ane_compiler.graph.activations import ABS, RECIPROCAL, RELU, RSQRT, SQRT, SQUARE
from ane_compiler.graph.nodes import Graph, GraphTensor, Node

_EXPONENTS = {SQUARE: 2.0, SQRT: 0.5, RSQRT: -0.5, RECIPROCAL: -1.0}
_MOST_FACTORS = 4
_NEGLIGIBLE = 2.0**-23
"""Added to an RMS whose reciprocal fits FP16, this changes it by under 1%."""


@dataclass(frozen=True)
class Mean:
    of: GraphTensor
    axes: tuple[int, ...]


@dataclass(frozen=True)
class Centred:
    """`of - mean(of)`."""

    of: GraphTensor
    axes: tuple[int, ...]


@dataclass(frozen=True)
class Moment:
    """`max(mean(of^2) + epsilon, floor)`."""

    of: GraphTensor | Centred
    axes: tuple[int, ...]
    epsilon: float = 0.0
    floor: float = 0.0


Factor = GraphTensor | Mean | Centred | Moment


@dataclass(frozen=True, eq=False)
class Product:
    """`gain * prod(factor^power) + offset`."""

    powers: Mapping[Factor, float]
    gain: ops.Floats = field(default_factory=lambda: np.ones(()))
    offset: ops.Floats = field(default_factory=lambda: np.zeros(()))
    aligned: bool = True
    """False while a statistic is reshaped, as by keepdims=0, so that it does not broadcast back."""

    @property
    def lone(self) -> tuple[Factor | None, float]:
        """The factor and its power, if there is one, and the constants are scalars."""
        if len(self.powers) == self.gain.size == self.offset.size == 1:
            return next(iter(self.powers.items()))
        return None, 0.0

    def settled(self) -> "Product | None":
        """With no offset, if that is zero or an epsilon."""
        if not self.offset.any():
            return self
        moment, power = self.lone
        if not isinstance(moment, Moment) or not self.gain.all():
            return None
        added = float(self.offset.item() / self.gain.item())
        if power == 1 and added > 0:
            moment = replace(
                moment, epsilon=moment.epsilon + added, floor=moment.floor and moment.floor + added
            )
        elif power != 0.5 or not 0 < added <= _NEGLIGIBLE:
            return None
        return replace(self, powers={moment: power}, offset=np.zeros(()))


class Factorisation:
    """Call `learn` on the nodes in order. A tensor that is no such product is its own factor."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._known: dict[GraphTensor, Product] = {}

    def __getitem__(self, tensor: GraphTensor) -> Product:
        return self._known.get(tensor) or Product({tensor: 1})

    def forget(self, tensor: GraphTensor) -> None:
        del self._known[tensor]

    def learn(self, node: Node) -> Product:
        with np.errstate(all="ignore"):
            product = self._compute(node)
        finite = product and np.isfinite(product.gain).all() and np.isfinite(product.offset).all()
        if product and finite and len(product.powers) <= _MOST_FACTORS:
            self._known[node.output] = product
        return self[node.output]

    def close(self, tensor: GraphTensor) -> None:
        """A tensor whose statistics are taken is a factor, however it was made."""
        factor, power = self[tensor].lone
        if tensor not in self._known or isinstance(factor, Mean | Centred | Moment):
            return
        for reader in self._graph.readers(tensor):
            squares = reader.op in (ops.Activate(SQUARE), ops.Activate(ABS)) or _is_square(reader)
            if squares or (isinstance(reader.op, ops.Reduce) and power != 2):
                self.forget(tensor)
                return

    def _compute(self, node: Node) -> Product | None:
        x = node.inputs[0]
        match node.op:
            case ops.Affine(scale, offset):
                a = self[x]
                return replace(a, gain=a.gain * scale, offset=a.offset * scale + offset)
            case ops.Expand():
                return self._aligned(x)
            case ops.Reshape():
                return _reshaped(self[x], node.output.shape)
            case ops.Activate(function) if function in _EXPONENTS:
                return self._power(x, _EXPONENTS[function])
            case ops.Activate(function) if function == RELU:
                return _floored(self[x], 0.0)
            case ops.Activate(function) if function.name == "clip":
                low, high = function.parameters
                return _floored(self[x], low) if high == math.inf else None
            case ops.Binary("mul"):
                return self._power(x, 2) if _is_square(node) else self._times(*node.inputs)
            case ops.Binary("add" | "sub" as kind):
                a, b = (self[tensor] for tensor in node.inputs)
                if kind == "sub":
                    b = replace(b, gain=-b.gain, offset=-b.offset)
                if (a.aligned and b.aligned) or x.shape == node.inputs[1].shape:
                    return _difference(a, b) or _difference(b, a)
            case ops.Reduce("sum" | "mean" as kind, axes):
                return self._mean(x, axes, x.size / node.output.size if kind == "sum" else 1.0)
        return None

    def _aligned(self, x: GraphTensor) -> Product:
        return self[x] if self[x].aligned else Product({x: 1})

    def _power(self, x: GraphTensor, exponent: float) -> Product | None:
        maker = self._graph.producer(x)
        if exponent == 2 and maker and maker.op == ops.Activate(ABS):
            x = maker.inputs[0]
        base = self[x].settled()
        if base is None:
            return None
        if exponent != 2 and not all(isinstance(factor, Moment) for factor in base.powers):
            return None
        powers = {factor: power * exponent for factor, power in base.powers.items()}
        return replace(base, powers=powers, gain=base.gain**exponent)

    def _times(self, *operands: GraphTensor) -> Product:
        a, b = (self._aligned(x).settled() or Product({x: 1}) for x in operands)
        powers = {f: a.powers.get(f, 0) + b.powers.get(f, 0) for f in (*a.powers, *b.powers)}
        return Product(powers, a.gain * b.gain)

    def _mean(self, x: GraphTensor, axes: tuple[int, ...], count: float) -> Product:
        term = self[x]
        factor, power = term.lone
        gain, offset = term.gain * count, term.offset * count
        if power == 2 and isinstance(factor, GraphTensor | Centred) and _shape(factor) == x.shape:
            return Product({Moment(factor, axes): 1}, gain, offset)
        return Product({Mean(x, axes): 1}, np.asarray(count))


def _is_square(node: Node) -> bool:
    return node.op == ops.Binary("mul") and node.inputs[0] is node.inputs[1]


def _shape(factor: Factor) -> ops.Shape:
    if isinstance(factor, GraphTensor):
        return factor.shape
    return ops.reduced(_shape(factor.of), () if isinstance(factor, Centred) else factor.axes)


def _reshaped(product: Product, shape: ops.Shape) -> Product | None:
    factor, _ = product.lone
    if not isinstance(factor, Mean | Moment) or math.prod(shape) != math.prod(_shape(factor)):
        return None
    constants = (product.gain.reshape(()), product.offset.reshape(()))
    return Product(product.powers, *constants, aligned=shape == _shape(factor))


def _floored(product: Product, low: float) -> Product | None:
    settled = product.settled()
    moment, power = settled.lone if settled else (None, 0.0)
    if not settled or not isinstance(moment, Moment) or power <= 0 or settled.gain.item() <= 0:
        return None
    floor = (max(low, 0.0) / float(settled.gain.item())) ** (1 / power)
    return replace(settled, powers={replace(moment, floor=max(floor, moment.floor)): power})


def _difference(a: Product, b: Product) -> Product | None:
    """`a + b`, if that is `x - mean(x)` or `mean(x^2) - mean(x)^2`, times common factors."""
    mean = next((factor for factor in b.powers if isinstance(factor, Mean)), None)
    if mean is None or a.aligned != b.aligned or not np.allclose(a.gain, -b.gain, 1e-6, 0):
        return None
    common = dict(b.powers)
    power, centred = common.pop(mean), Centred(mean.of, mean.axes)
    whole: Factor = mean.of if power == 1 else Moment(mean.of, mean.axes)
    if power not in (1, 2) or whole in common or a.powers != {whole: 1, **common}:
        return None
    factor: Factor = centred if power == 1 else Moment(centred, mean.axes)
    if factor in common:
        return None
    return replace(a, powers={factor: 1, **common}, offset=a.offset + b.offset)
