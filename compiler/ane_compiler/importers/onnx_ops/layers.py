"""Convolutions and matrix products."""

from dataclasses import dataclass

import numpy as np

from ane_compiler.errors import Refusal
from ane_compiler.graph import ops
from ane_compiler.graph.nodes import GraphTensor
from ane_compiler.importers.onnx_ops.context import Context, converts
from ane_compiler.importers.onnx_ops.windows import as_image, read_window


@dataclass(frozen=True)
class Weights:
    values: ops.Floats
    steps: ops.Floats | None = None
    """The quantisation step of each value, as a broadcast array of the same shape."""

    def transposed(self) -> "Weights":
        return Weights(self.values.T, None if self.steps is None else self.steps.T)

    def output_steps(self) -> ops.Floats | None:
        """One step for each index of axis 0, if the weights are signed 8-bit multiples of it."""
        if self.steps is None:
            return None
        steps = self.steps.reshape(len(self.values), -1)
        if (steps != steps[:, :1]).any() or not steps.all():
            return None
        integers = np.rint(self.values / self.steps)
        fits = integers.min() >= -128 and integers.max() <= 127
        return steps[:, 0].astype(np.float64) if fits else None


def along(values: ops.Floats, axis: int, rank: int) -> ops.Floats:
    """A scalar as it is, or a vector laid along `axis`."""
    if values.size == 1:
        return values.reshape(())
    return values.reshape([-1 if i == axis % rank else 1 for i in range(rank)])


def _weights(c: Context, position: int) -> Weights:
    """A constant input, with its steps if it was folded from a DequantizeLinear."""
    c.real(position)
    values = c.fixed(position, "kernel").astype(np.float32)
    maker = c.model.producers.get(c.name(position))
    if maker is None or maker.proto.op_type != "DequantizeLinear":
        return Weights(values)
    dequantize = Context(c.model, maker, {})
    if dequantize.attribute("block_size"):
        return Weights(values)
    steps = dequantize.fixed(1, "scale").astype(np.float32)
    steps = along(steps, dequantize.attribute("axis", 1), values.ndim)
    return Weights(values, np.broadcast_to(steps, values.shape))


def convolve(c: Context, x: GraphTensor, weights: Weights, bias: ops.Floats) -> GraphTensor:
    image, values, groups = as_image(c, x), weights.values, c.attribute("group", 1)
    outputs = len(values)
    if groups < 1 or x.shape[1] != values.shape[1] * groups or outputs % groups:
        raise Refusal(
            f"weights {list(values.shape)} in {groups} groups do not fit {x.shape[1]} channels",
            "export the model again",
        )
    if bias.size not in (1, outputs):
        raise Refusal(f"it has {bias.size} biases for {outputs} channels", "export the model again")
    window = read_window(c, image, values.shape[2:])
    op = ops.Conv(
        values.reshape(*values.shape[:2], *window.kernel),
        np.broadcast_to(bias.astype(np.float64).ravel(), outputs),
        groups,
        window.strides,
        window.pads,
        window.dilations,
        steps=weights.output_steps(),
    )
    result = c.conv(image, op)
    return c.reshape(result, (*result.shape[:2], result.shape[3])) if x.rank == 3 else result


def linear(c: Context, x: GraphTensor, weights: Weights) -> GraphTensor:
    """`x` times the transpose of `weights`, which are [outputs, inputs]."""
    values = weights.values[:, :, None, None]
    op = ops.Conv(values, np.zeros(len(values)), linear=True, steps=weights.output_steps())
    return c.conv(x, op)


def _swap(c: Context, x: GraphTensor) -> GraphTensor:
    return c.transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))


def product(c: Context, a: GraphTensor, b: GraphTensor) -> GraphTensor:
    """numpy's matmul, for operands that both come as tensors."""
    a = c.reshape(a, (1, *a.shape)) if a.rank == 1 else a
    b = c.reshape(b, (*b.shape, 1)) if b.rank == 1 else b
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    inputs = [c.expand(x, (*batch, *x.shape[-2:])) for x in (a, b)]
    return c.add(ops.MatMul(), inputs, (*batch, a.shape[-2], b.shape[-1]))


def _multiply(c: Context, swap_a: bool = False, swap_b: bool = False) -> GraphTensor:
    a, b = c.real(0), c.real(1)
    if b.data is not None and b.rank == 2:
        weights = _weights(c, 1)
        return linear(c, _swap(c, a) if swap_a else a, weights if swap_b else weights.transposed())
    if a.data is not None and a.rank == 2 and b.rank >= 2:
        weights = _weights(c, 0).transposed() if swap_a else _weights(c, 0)
        return _swap(c, linear(c, b if swap_b else _swap(c, b), weights))
    return product(c, _swap(c, a) if swap_a else a, _swap(c, b) if swap_b else b)


@converts("Conv")
def _conv(c: Context) -> GraphTensor:
    return convolve(c, c.real(0), _weights(c, 1), c.optional(2, "bias", 0.0))


@converts("MatMul")
def _matmul(c: Context) -> GraphTensor:
    return c.reshape(_multiply(c), c.result_shape())


@converts("Gemm")
def _gemm(c: Context) -> GraphTensor:
    result = _multiply(c, bool(c.attribute("transA")), bool(c.attribute("transB")))
    result = c.affine(c.reshape(result, c.result_shape()), c.attribute("alpha", 1.0))
    if not c.name(2):
        return result
    beta, term = c.attribute("beta", 1.0), c.real(2)
    if term.data is not None:
        return c.affine(result, offset=beta * term.data)
    return c.binary("add", result, c.affine(term, beta))
