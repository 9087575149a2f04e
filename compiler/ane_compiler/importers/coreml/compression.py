"""Core ML's compressed weights: palettes, sparsity, and 8-bit or 4-bit blocks, in any nesting."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from ane_compiler.importers.coreml.translation import Translation, translates


def _is_compressed(op: Any) -> bool:
    return op is not None and op.op_type.startswith("constexpr_")


def _parts(op: Any) -> dict[str, Any]:
    """The value of each parameter, which may itself be compressed."""
    return {
        name: _expanded(var.op)[var.op.outputs.index(var)] if _is_compressed(var.op) else var.val
        for name, var in op.inputs.items()
        if var is not None
    }


def _expanded(op: Any) -> list[Any]:
    """By coremltools' own arithmetic. That expects plain parameters, so it gets a stand-in."""
    parts = {name: SimpleNamespace(val=value) for name, value in _parts(op).items()}
    absent = dict.fromkeys(op.input_spec.input_types)
    stand_in = SimpleNamespace(**absent | parts, decompress=getattr(op, "decompress", None))
    values = type(op).materialized_val_inference(stand_in)
    return list(values) if len(op.outputs) > 1 else [values]


@translates("constexpr")
def _compressed_weights(t: Translation, op: Any) -> list[str]:
    """Expanded. 8-bit weights with a scale for each channel keep it, for the INT8 path."""
    readers = [reader for var in op.outputs for reader in var.child_ops]
    if readers and all(map(_is_compressed, readers)):
        return []
    if linear := _as_linear_quantization(t, op):
        return [linear]
    return [t.tensor(value) for value in _expanded(op)]


def _as_linear_quantization(t: Translation, op: Any) -> str | None:
    if op.op_type not in ("constexpr_affine_dequantize", "constexpr_blockwise_shift_scale"):
        return None
    parts = _parts(op)
    data = parts["data" if "data" in parts else "quantized_data"]
    scale, zero_point = np.broadcast_arrays(
        parts["scale"], parts.get("offset", parts.get("zero_point", 0))
    )
    axis = int(parts.get("axis", np.argmax(scale.shape or 0)))
    if data.dtype not in (np.int8, np.uint8) or zero_point.dtype.kind == "f":
        return None
    if scale.size != 1 and not scale.size == max(scale.shape) == data.shape[axis]:
        return None
    shape = () if scale.size == 1 else (-1,)
    terms = scale.reshape(shape), zero_point.astype(data.dtype).reshape(shape)
    return t.add("DequantizeLinear", data, *terms, axis=axis)
