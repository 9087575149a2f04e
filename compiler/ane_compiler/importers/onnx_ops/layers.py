"""Convolutions and matrix products."""

from dataclasses import dataclass

import numpy as np

from ane_compiler.errors import Refusal
from ane_compiler.graph import ops
from ane_compiler.graph.nodes import GraphTensor
from ane_compiler.importers.onnx_ops.context import Context, converts
from ane_compiler.importers.onnx_ops.windows import as_image, read_window


@dataclass(frozen=True)
class LayerWeights:
    values: ops.Floats
    steps: ops.Floats | None = None
    """The quantisation step of each value, as a broadcast array of the same shape."""

    def transposed(self) -> "LayerWeights":
        return LayerWeights(self.values.T, None if self.steps is None else self.steps.T)

    def output_steps(self) -> ops.Floats | None:
        """One step for each index of axis 0, if the weights are signed 8-bit multiples of it."""
        if self.steps is None:
            return None
        others = tuple(range(1, self.values.ndim))
        steps = self.steps.max(others).astype(np.float64)
        if (self.steps.min(others) != steps).any() or not steps.all():
            return None
        integers = np.rint([self.values.min(others) / steps, self.values.max(others) / steps])
        return steps if integers.min() >= -128 and integers.max() <= 127 else None


def along(values: ops.Floats, axis: int, rank: int) -> ops.Floats:
    """A scalar as it is, or a vector laid along `axis`."""
    if values.size == 1:
        return values.reshape(())
    return values.reshape([-1 if i == axis % rank else 1 for i in range(rank)])


def read_weights(c: Context, position: int) -> LayerWeights:
    """A constant input, with its steps if it was folded from a DequantizeLinear."""
    values = c.floats(position, "kernel")
    maker = c.model.producers.get(c.name(position))
    if maker is None or maker.proto.op_type != "DequantizeLinear":
        return LayerWeights(values)
    dequantize = Context(c.model, maker, {})
    # By name, since numpy has no kind for int4. The values of a float8 lie between the steps.
    whole = "int" in str(c.model.dtype(dequantize.name(0)))
    if not whole or dequantize.attribute("block_size") or not dequantize.is_constant(1):
        return LayerWeights(values)
    scale = dequantize.fixed(1, "scale").astype(np.float32)
    steps = along(scale, dequantize.attribute("axis", 1), values.ndim)
    return LayerWeights(values, np.broadcast_to(steps, values.shape))


def convolve(c: Context, x: GraphTensor, weights: LayerWeights, bias: ops.Floats) -> GraphTensor:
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


def linear(c: Context, x: GraphTensor, weights: LayerWeights) -> GraphTensor:
    """`x` times the transpose of `weights`, which are [outputs, inputs]."""
    values = weights.values[:, :, None, None]
    op = ops.Conv(values, np.zeros(len(values)), linear=True, steps=weights.output_steps())
    return c.conv(x, op)


def product(c: Context, a: GraphTensor, b: GraphTensor) -> GraphTensor:
    """numpy's matmul, for operands that both come as tensors."""
    a = c.reshape(a, (1, *a.shape)) if a.rank == 1 else a
    b = c.reshape(b, (*b.shape, 1)) if b.rank == 1 else b
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    inputs = [c.expand(x, (*batch, *x.shape[-2:])) for x in (a, b)]
    return c.add(ops.MatMul(), inputs, (*batch, a.shape[-2], b.shape[-1]))


def _multiply(c: Context, swap_a: bool = False, swap_b: bool = False) -> GraphTensor:
    def operand(position: int, swap: bool) -> GraphTensor:
        return c.swap(c.real(position)) if swap else c.real(position)

    ranks = [len(c.shape(c.name(position))) for position in range(2)]
    if c.is_constant(1) and ranks[1] == 2:
        weights = read_weights(c, 1)
        return linear(c, operand(0, swap_a), weights if swap_b else weights.transposed())
    if c.is_constant(0) and ranks[0] == 2 and ranks[1] >= 2:
        weights = read_weights(c, 0).transposed() if swap_a else read_weights(c, 0)
        return c.swap(linear(c, operand(1, not swap_b), weights))
    return product(c, operand(0, swap_a), operand(1, swap_b))


@converts("Conv")
def _conv(c: Context) -> GraphTensor:
    return convolve(c, c.real(0), read_weights(c, 1), c.optional(2, "bias", 0.0))


@converts("ConvTranspose")
def _conv_transpose(c: Context) -> GraphTensor:
    """A convolution, with the kernel turned round, of the input with its pixels set apart."""
    image, shape, groups = as_image(c, c.real(0)), c.result_shape(), c.attribute("group", 1)
    values = c.floats(1, "kernel")
    window, plane = read_window(c, image, values.shape[2:]), (1, *shape[2:])[-2:]
    if len(values) != image.shape[1]:
        raise ValueError(f"weights {list(values.shape)} for {image.shape[1]} channels")
    values = values.reshape(groups, -1, values.shape[1], *window.kernel)[..., ::-1, ::-1]
    values = values.swapaxes(1, 2).reshape(shape[1], -1, *window.kernel)
    mode, extras = c.attribute("auto_pad", ""), (0, 0, *c.attribute("output_padding", ()))[-2:]
    before, after, skipped = [], [], []
    for axis in range(2):
        reach, crop = (window.kernel[axis] - 1) * window.dilations[axis], window.pads[axis]
        stuffed = (image.shape[2 + axis] - 1) * window.strides[axis] + 1
        if c.attribute("output_shape") or mode.startswith("SAME"):
            total = max(0, stuffed + reach + extras[axis] - plane[axis])
            crop = (total + (mode != "SAME_UPPER")) // 2
        before.append(max(0, reach - crop))
        after.append(max(0, plane[axis] + crop - stuffed))
        skipped.append(max(0, crop - reach))
    op = ops.Conv(
        values,
        np.broadcast_to(c.optional(2, "bias", 0.0).astype(float), shape[1]),
        groups,
        pads=(before[0], before[1], after[0], after[1]),
        dilations=window.dilations,
        upsampling=window.strides,
    )
    result = c.add(op, [image], (*shape[:2], *np.add(plane, skipped)))
    for axis in range(2):
        result = c.slice(result, 2 + axis, skipped[axis], plane[axis])
    return c.reshape(result, shape)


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
