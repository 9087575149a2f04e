"""Core ML's convolutions, pooling, products, norms and attention."""

from typing import Any

import numpy as np

from ane_compiler.importers.coreml.translation import Translation, Untranslatable, translates
from ane_compiler.importers.onnx_ops.windows import same_padding

_AUTO_PAD = {"same": "SAME_UPPER", "same_lower": "SAME_LOWER", "valid": "VALID"}


def _window(t: Translation, op: Any) -> dict[str, Any]:
    count, kind = op.x.rank - 2, t.value("pad_type", "valid")
    window = {"strides": t.value("strides", [1] * count)}
    if kind in _AUTO_PAD:
        return window | {"auto_pad": _AUTO_PAD[kind]}
    pads = t.value("pad", [0] * 2 * count)
    return window | {"pads": pads[0::2] + pads[1::2]}


@translates("conv")
def _conv(t: Translation, op: Any) -> str:
    window = _window(t, op)
    if set(dilations := t.value("dilations", [1])) != {1}:
        window["dilations"] = dilations
        if window.get("auto_pad", "VALID") != "VALID":
            # onnxruntime takes no automatic padding with a dilation.
            plane, kernel = (t.shape(var)[2:] for var in (op.x, op.weight))
            mode = window.pop("auto_pad")
            before, after = same_padding(plane, kernel, window["strides"], dilations, mode)
            window["pads"] = before + after
    return t.add("Conv", op.x, op.weight, op.bias, group=t.value("groups", 1), **window)


@translates("conv_transpose")
def _conv_transpose(t: Translation, op: Any) -> str:
    plane, kernel, result = (np.array(t.shape(v)[2:]) for v in (op.x, op.weight, op.outputs[0]))
    strides, dilations = (t.value(name, [1] * len(plane)) for name in ("strides", "dilations"))
    cropped = (plane - 1) * strides + (kernel - 1) * dilations + 1 - result
    before = {
        "custom": np.array(t.value("pad", [0] * 2 * len(plane))[0::2]),
        "same": np.maximum(cropped, 0) // 2,
    }.get(t.value("pad_type", "valid"), 0 * plane)
    after = cropped - before
    return t.add(
        "ConvTranspose",
        *(op.x, op.weight, op.bias),
        group=t.value("groups", 1),
        strides=strides,
        dilations=dilations,
        pads=[*before.tolist(), *np.maximum(after, 0).tolist()],
        output_padding=np.maximum(-after, 0).tolist(),
    )


@translates("max_pool", "avg_pool", "l2_pool")
def _pool(t: Translation, op: Any) -> str:
    window = _window(t, op)
    window |= {"kernel_shape": t.value("kernel_sizes"), "ceil_mode": int(t.value("ceil_mode", 0))}
    if op.op_type == "max_pool":
        return t.add("MaxPool", op.x, **window)
    if op.op_type == "l2_pool":
        return t.add("LpPool", op.x, p=2, **window)
    included = int(not t.value("exclude_padding_from_average", False))
    return t.add("AveragePool", op.x, count_include_pad=included, **window)


@translates("linear")
def _linear(t: Translation, op: Any) -> str:
    rows = op.x if op.x.rank == 2 else t.add("Reshape", op.x, [-1, op.weight.shape[1]])
    result = t.add("Gemm", rows, op.weight, op.bias, transB=1)
    if op.x.rank == 2:
        return result
    shape = t.add("Concat", t.add("Shape", op.x, end=-1), [op.weight.shape[0]], axis=0)
    return t.add("Reshape", result, shape)


def _swapped(t: Translation, var: Any, wanted: bool = True) -> Any:
    if not wanted or var.rank < 2:
        return var
    return t.add("Transpose", var, perm=[*range(var.rank - 2), var.rank - 1, var.rank - 2])


@translates("matmul")
def _matmul(t: Translation, op: Any) -> str:
    x, y = (_swapped(t, op.inputs[name], t.value(f"transpose_{name}", False)) for name in "xy")
    return t.add("MatMul", x, y)


@translates("einsum")
def _einsum(t: Translation, op: Any) -> str:
    """Core ML has one equation, `nchw,nwhu->nchu`, with or without its `n`."""
    a, b = op.values
    order = [0, 2, 1, 3] if a.rank == 4 else [1, 0, 2]
    product = t.add("MatMul", *(t.add("Transpose", var, perm=order) for var in (a, b)))
    return t.add("Transpose", product, perm=order)


@translates("scaled_dot_product_attention")
def _attention(t: Translation, op: Any) -> str:
    depth = op.query.shape[-1]
    if not isinstance(depth, int | np.integer):
        raise Untranslatable("the size of its heads depends on the data")
    scores = t.add("Mul", t.add("MatMul", op.query, _swapped(t, op.key)), float(depth) ** -0.5)
    if (mask := op.attn_mask) is not None:
        boolean = mask.dtype.__name__ == "bool"
        scores = t.add("Add", scores, t.add("Where", mask, 0.0, -np.inf) if boolean else mask)
    return t.add("MatMul", t.add("Softmax", scores, axis=-1), op.value)


def _channel_weights(op: Any) -> list[Any]:
    count = op.x.shape[1]
    gamma = np.ones(count) if op.gamma is None else op.gamma
    return [gamma, np.zeros(count) if op.beta is None else op.beta]


@translates("batch_norm")
def _batch_norm(t: Translation, op: Any) -> str:
    terms = [*_channel_weights(op), op.mean, op.variance]
    return t.add("BatchNormalization", op.x, *terms, epsilon=t.value("epsilon", 1e-5))


@translates("instance_norm")
def _instance_norm(t: Translation, op: Any) -> str:
    epsilon = t.value("epsilon", 1e-5)
    return t.add("InstanceNormalization", op.x, *_channel_weights(op), epsilon=epsilon)


@translates("layer_norm")
def _layer_norm(t: Translation, op: Any) -> str:
    """As primitives, since it may cover any axes; a pass recognises them again."""
    axes = sorted(axis % op.x.rank for axis in t.value("axes", range(op.x.rank)))
    centred = t.add("Sub", op.x, t.add("ReduceMean", op.x, axes))
    variance = t.add("ReduceMean", t.add("Mul", centred, centred), axes)
    result = t.add("Div", centred, t.add("Sqrt", t.add("Add", variance, t.value("epsilon", 1e-5))))
    for operator, weights in (("Mul", op.gamma), ("Add", op.beta)):
        if weights is not None:
            shape = [size if axis in axes else 1 for axis, size in enumerate(op.x.shape)]
            result = t.add(operator, result, t.add("Reshape", weights, shape))
    return result


@translates("l2_norm")
def _l2_norm(t: Translation, op: Any) -> str:
    squares = t.add("ReduceSum", t.add("Mul", op.x, op.x), [-3, -2, -1])
    return t.add("Div", op.x, t.add("Sqrt", t.add("Add", squares, t.value("epsilon", 1e-6))))


@translates("local_response_norm")
def _local_response_norm(t: Translation, op: Any) -> str:
    """As a pool along the channels, since onnxruntime's LRN takes only odd sizes and four axes."""
    size, (batch, channels, *_) = t.value("size"), t.shape(op.x)
    squares = t.add("Reshape", t.add("Mul", op.x, op.x), [batch, 1, channels, -1])
    window = {"kernel_shape": [size, 1], "pads": [size // 2, 0, (size - 1) // 2, 0]}
    means = t.add("AveragePool", squares, count_include_pad=1, **window)
    scaled = t.add("Mul", t.add("Reshape", means, t.shape(op.x)), t.value("alpha", 1e-4))
    base = t.add("Add", scaled, t.value("k", 1.0))
    return t.add("Mul", op.x, t.add("Pow", base, -t.value("beta", 0.75)))
