"""Einsum, as transposes, sums and matrix products."""

import math
from collections import Counter
from typing import NamedTuple

from ane_compiler.graph import ops
from ane_compiler.graph.nodes import GraphTensor
from ane_compiler.importers.onnx_ops.context import Context, converts
from ane_compiler.importers.onnx_ops.layers import LayerWeights, linear, product

_FIRST_ELLIPSIS_LABEL = 0x100


class EinsumTerm(NamedTuple):
    """A tensor with a label for each axis. No axis has length 1, so none broadcasts."""

    tensor: GraphTensor
    labels: str

    def size(self, labels: str) -> int:
        return math.prod(self.tensor.shape[self.labels.index(label)] for label in labels)


@converts("Einsum")
def _einsum(c: Context) -> GraphTensor:
    operands = [c.real(i) for i in range(len(c.node.proto.input))]
    spelled, wanted = _labels(c.attribute("equation"), [x.rank for x in operands])
    first, *rest = (_term(c, *pair) for pair in zip(operands, spelled, strict=True))
    while rest:
        second, *rest = rest
        first = _contract(c, first, second, wanted + "".join(term.labels for term in rest))
    first = _summed(c, first, wanted)
    order = "".join(label for label in wanted if label in first.labels)
    return c.reshape(_arranged(c, first, order), c.result_shape())


def _labels(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """The operands' labels and the result's, with labels of their own for an ellipsis's axes."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    counts = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    extra = "".join(chr(_FIRST_ELLIPSIS_LABEL + i) for i in range(max(counts)))
    if not arrow:
        uses = Counter(filter(str.isalpha, left))
        right = "..." + "".join(sorted(label for label in uses if uses[label] == 1))
    spelled = [
        t.replace("...", extra[len(extra) - n :]) for t, n in zip(terms, counts, strict=True)
    ]
    return spelled, right.replace("...", extra)


def _term(c: Context, x: GraphTensor, labels: str) -> EinsumTerm:
    long = [(label, size) for label, size in zip(labels, x.shape, strict=True) if size > 1]
    x, axes = c.reshape(x, [size for _, size in long]), [label for label, _ in long]
    # A repeated label takes a diagonal: every (n + 1)th element of the two axes together.
    while twice := next((label for label in axes if axes.count(label) > 1), None):
        pair = [axis for axis, label in enumerate(axes) if label == twice][:2]
        others, size = [axis for axis in range(x.rank) if axis not in pair], x.shape[pair[0]]
        x = c.transpose(x, pair + others)
        x = c.slice(c.reshape(x, (size * size, *x.shape[2:])), 0, 0, size, size + 1)
        axes = [twice, *(axes[axis] for axis in others)]
    return EinsumTerm(x, "".join(axes))


def _arranged(c: Context, term: EinsumTerm, labels: str) -> GraphTensor:
    order = [term.labels.index(label) for label in labels if label in term.labels]
    return term.tensor if order == sorted(order) else c.transpose(term.tensor, order)


def _summed(c: Context, term: EinsumTerm, needed: str) -> EinsumTerm:
    axes = tuple(axis for axis, label in enumerate(term.labels) if label not in needed)
    kept = "".join(label for label in term.labels if label in needed)
    total = c.reduce(term.tensor, ops.Reduce("sum", axes))
    return EinsumTerm(c.reshape(total, [term.size(label) for label in kept]), kept)


def _contract(c: Context, a: EinsumTerm, b: EinsumTerm, needed: str) -> EinsumTerm:
    if a.tensor.data is not None:
        a, b = b, a
    a, b = _summed(c, a, needed + b.labels), _summed(c, b, needed + a.labels)
    batch = "".join(label for label in a.labels if label in b.labels and label in needed)
    inner = "".join(label for label in a.labels if label not in needed)
    rows = "".join(label for label in a.labels if label not in b.labels)
    columns = "".join(label for label in b.labels if label not in a.labels)
    if not inner or not rows + columns:
        labels = a.labels + columns
        first, second = (
            c.reshape(_arranged(c, t, labels), [t.size(n) if n in t.labels else 1 for n in labels])
            for t in (a, b)
        )
        return _summed(c, EinsumTerm(c.binary("mul", first, second), labels), needed)

    def matrices(term: EinsumTerm, *groups: str) -> GraphTensor:
        return c.reshape(_arranged(c, term, "".join(groups)), [term.size(g) for g in groups])

    left, right = matrices(a, batch, rows, inner), matrices(b, batch, inner, columns)
    if right.data is not None and not batch:
        result = linear(c, left, LayerWeights(right.data[0].T))
    else:
        result = product(c, left, right)
    shape = [*map(a.size, batch + rows), *map(b.size, columns)]
    return EinsumTerm(c.reshape(result, shape), batch + rows + columns)
