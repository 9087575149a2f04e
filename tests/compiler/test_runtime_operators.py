"""onnxruntime's own operators, against onnxruntime."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from agreement import check, random_inputs, roles
from ane_compiler.writer import Writer

RANDOM = np.random.default_rng(0)
MS = {"domain": "com.microsoft"}
IN, OTHER, OUT = (0.03, np.uint8(120)), (0.02, np.uint8(140)), (0.04, np.uint8(100))
FRACTION = (1 / 256, np.uint8(0))


class RuntimeWriter(Writer):
    def model(self, *outputs):
        """Without inference, which onnx cannot carry through these operators."""
        model = self.apart(*outputs).whole()
        model.opset_import.append(helper.make_opsetid(MS["domain"], 1))
        for output in model.graph.output:
            output.type.tensor_type.elem_type = TensorProto.FLOAT
        return model


def gemm(g, x):
    weights, bias = RANDOM.integers(-60, 60, (5, 8), np.int8), np.arange(5, dtype=np.int32) * 999
    steps = (np.linspace(0.002, 0.004, 5), np.zeros(5, np.int8))
    return g.QGemm(g.Reshape(x, [-1, 8]), *IN, weights, *steps, bias, *OUT, transB=1, **MS)


QUANTISED = {
    "add": lambda g, x: g.QLinearAdd(x, *IN, np.arange(8, dtype=np.uint8) * 30, *OTHER, *OUT, **MS),
    "mul": lambda g, x: g.QLinearMul(x, *IN, x, *OTHER, *OUT, **MS),
    "sigmoid": lambda g, x: g.QLinearSigmoid(x, *IN, *FRACTION, **MS),
    "leaky": lambda g, x: g.QLinearLeakyRelu(x, *IN, *OUT, alpha=0.2, **MS),
    "softmax": lambda g, x: g.QLinearSoftmax(x, *IN, *FRACTION, axis=1, opset=13, **MS),
    "concat": lambda g, x: g.QLinearConcat(*OUT, x, *IN, x, *OUT, axis=1, **MS),
    "pool": lambda g, x: g.QLinearAveragePool(x, *IN, *OUT, kernel_shape=[3, 3], **MS),
    "global pool": lambda g, x: g.QLinearGlobalAveragePool(x, *IN, *OUT, **MS),
    "max pool": lambda g, x: g.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4),
    "resize": lambda g, x: g.Resize(x, "", [1.0, 1, 2, 1.5]),
    "gemm": gemm,
}


@pytest.mark.parametrize("name", QUANTISED)
def test_quantised_operators_are_within_a_step(name):
    g = RuntimeWriter()
    y = QUANTISED[name](g, g.input("x", (1, 4, 6, 8), np.uint8))
    # The offset makes the largest value, and so the tolerance, the same for every operator.
    model = g.model(g.Add(g.Cast(y, to=TensorProto.FLOAT), 1000.0))
    check(model, {"x": RANDOM.integers(256, size=(1, 4, 6, 8), dtype=np.uint8)}, tolerance=1e-3)


@pytest.mark.parametrize("zeros", ["none", "packed", "float"])
@pytest.mark.parametrize(("bits", "inputs"), [(4, 96), (4, 70), (8, 64)])
def test_packed_weights(bits, inputs, zeros):
    g, blocks = RuntimeWriter(), -(-inputs // 32)
    if bits == 8 and zeros == "float":
        zeros = "packed"  # onnxruntime has no other.
    points = {
        "none": "",
        "packed": RANDOM.integers(256, size=(6, -(-blocks * bits // 8)), dtype=np.uint8),
        "float": RANDOM.uniform(0, 15, (6, blocks)),
    }
    packed = RANDOM.integers(256, size=(6, blocks, 4 * bits), dtype=np.uint8)
    terms = (packed, RANDOM.normal(size=(6, blocks)) / 10, points[zeros], "", RANDOM.normal(size=6))
    sizes = {"K": inputs, "N": 6, "bits": bits, "block_size": 32}
    y = g.MatMulNBits(g.input("x", (1, 5, inputs)), *terms, **sizes, **MS)
    assert roles(check(g.model(y)))[-1] == "conv 1x1"


@pytest.mark.parametrize("block", [0, 16])
def test_four_bit_weights_behind_dequantize_linear(block):
    g, int4 = Writer(21), helper.tensor_dtype_to_np_dtype(TensorProto.INT4)
    integers = RANDOM.integers(-8, 8, (32, 6)).astype(int4)
    steps = RANDOM.uniform(0.01, 0.1, (2, 6) if block else 6)
    weights = g.DequantizeLinear(integers, steps, axis=int(not block), block_size=block)
    check(g.model(g.MatMul(g.input("x", (5, 32)), weights)))


def test_float8_weights_are_not_rounded_to_whole_steps():
    g, float8 = Writer(21), helper.tensor_dtype_to_np_dtype(TensorProto.FLOAT8E4M3FN)
    weights = g.DequantizeLinear(RANDOM.normal(size=(64, 64)).astype(float8), 0.25)
    check(g.model(g.MatMul(g.input("x", (5, 64)), weights)))


def test_fused_transformer_operators():
    g, (gain, shift, bias) = RuntimeWriter(), RANDOM.normal(size=(3, 16))
    x, skip = (g.input(name, (1, 5, 16)) for name in ("x", "skip"))
    results = [g.Gelu(x, **MS), g.QuickGelu(x, **MS), g.SimplifiedLayerNormalization(x, gain)]
    results += [g.BiasGelu(x, bias, **MS), g.FastGelu(x, bias, **MS)]
    results += [g.SkipSimplifiedLayerNormalization(x, skip, gain, bias, epsilon=0.1, **MS)]
    results += g.SkipLayerNormalization(x, skip, gain, shift, bias, outputs=4, **MS)[::3]
    model = g.model(*results)
    check(model, random_inputs(model))
