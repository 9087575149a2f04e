"""Attention and RotaryEmbedding, which exporters write as one node each from opset 23."""

import numpy as np

from ane_compiler.errors import Refusal
from ane_compiler.graph import ops
from ane_compiler.graph.activations import Activation
from ane_compiler.graph.builder import constant
from ane_compiler.graph.nodes import REAL, GraphTensor
from ane_compiler.importers.onnx_ops.context import Context, converts
from ane_compiler.importers.onnx_ops.layers import product


def _heads(c: Context, position: int, count: str) -> GraphTensor:
    """[batch, heads, tokens, features]."""
    x = c.real(position)
    if x.rank == 4:
        return x
    heads = c.attribute(count, 0)
    return c.swap(c.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 1, 2)


def _as_result(c: Context, y: GraphTensor) -> GraphTensor:
    shape = c.result_shape()
    return y if len(shape) == 4 else c.reshape(c.swap(y, 1, 2), shape)


@converts("Attention")
def _attention(c: Context) -> list[GraphTensor]:
    if c.name(6):
        raise Refusal("its caches differ in length", "say which keys are padding in the mask")
    queries = _heads(c, 0, "q_num_heads")
    keys, values = (_heads(c, position, "kv_num_heads") for position in (1, 2))
    past = c.shape(c.name(4))[2] if c.name(4) else 0
    if past:
        keys, values = c.concat([c.real(4), keys], 2), c.concat([c.real(5), values], 2)

    def shared(x: GraphTensor) -> GraphTensor:
        batch, heads, *rest = x.shape
        repeats = (batch, heads, queries.shape[1] // heads, *rest)
        spread = c.expand(c.reshape(x, (batch, heads, 1, *rest)), repeats)
        return c.reshape(spread, (*queries.shape[:2], *rest))

    # Before the product, so that the accumulator holds the scores and nothing larger.
    queries = c.affine(queries, c.attribute("scale", queries.shape[3] ** -0.5))
    scores = product(c, queries, c.swap(shared(keys)))
    if cap := c.attribute("softcap"):
        scores = c.affine(c.activate(c.affine(scores, 1 / cap), Activation("tanh")), cap)
    weights = c.add(ops.Softmax(3, guarded=True), [_masked(c, scores, past)])
    return [_as_result(c, product(c, weights, shared(values))), keys, values]


def _masked(c: Context, scores: GraphTensor, past: int) -> GraphTensor:
    queries, keys = scores.shape[2:]
    ahead = np.arange(keys) - np.arange(past, past + queries)[:, None]
    left, right = (c.attribute(f"{side}_window_size", -1) for side in ("left", "right"))
    right = 0 if c.attribute("is_causal") else right
    hidden = ((right >= 0) & (ahead > right)) | ((left >= 0) & (-ahead > left))
    scores = c.affine(scores, offset=np.where(hidden, -np.inf, 0))
    if not c.name(3):
        return scores
    mask = c.stored(3)
    if c.model.dtype(c.name(3)) == np.bool_ and mask.data is not None:
        mask = constant(np.where(mask.data, 0, -np.inf))
    elif c.model.dtype(c.name(3)) == np.bool_:
        mask = c.affine(c.as_real(mask), -ops.INFINITE_MASK, ops.INFINITE_MASK)
    elif mask.dtype != REAL:
        c.real(3)
    mask = c.fill_pad(mask, mask.rank - 1, (0, keys - mask.shape[-1]), -np.inf)
    return c.binary("add", scores, mask)


@converts("RotaryEmbedding")
def _rotate(c: Context) -> GraphTensor:
    x = _heads(c, 0, "num_heads")
    if c.name(3):
        positions = c.fixed(3, "position")
        waves = [constant(c.floats(i, "table")[positions].astype(float)) for i in (1, 2)]
    else:
        waves = [c.real(1), c.real(2)]
    cos, sin = (c.reshape(wave, (wave.shape[0], 1, *wave.shape[1:])) for wave in waves)
    width = c.attribute("rotary_embedding_dim") or x.shape[3]
    half, paired = width // 2, c.attribute("interleaved")
    a, b = (c.slice(x, 3, start, half, 2 if paired else 1) for start in (0, 1 if paired else half))
    turned = [
        c.binary("sub", c.binary("mul", a, cos), c.binary("mul", b, sin)),
        c.binary("add", c.binary("mul", a, sin), c.binary("mul", b, cos)),
    ]
    if paired:
        pairs = c.concat([c.reshape(part, (*part.shape, 1)) for part in turned], 4)
        turned = [c.reshape(pairs, (*x.shape[:3], width))]
    rest = [c.slice(x, 3, width, x.shape[3] - width)] if width < x.shape[3] else []
    return _as_result(c, c.concat(turned + rest, 3))
