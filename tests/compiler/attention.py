"""Multi-head attention with random weights, as exporters write it."""

import numpy as np

from networks.small import kernel


def attention(g, x, shape, heads, mask=lambda scores: scores):
    batch, tokens, width = shape
    random = np.random.default_rng(0)

    def project(order):
        y = g.Add(g.MatMul(x, kernel(random, width, width)), random.normal(size=width))
        return g.Transpose(g.Reshape(y, [batch, tokens, heads, -1]), perm=order)

    scores = g.MatMul(project([0, 2, 1, 3]), project([0, 2, 3, 1]), name="scores")
    weights = g.Softmax(mask(g.Div(scores, 2 * (width / heads) ** 0.5)), axis=-1)
    mixed = g.Transpose(g.MatMul(weights, project([0, 2, 1, 3]), name="mix"), perm=[0, 2, 1, 3])
    return g.MatMul(g.Reshape(mixed, shape), kernel(random, width, width))
