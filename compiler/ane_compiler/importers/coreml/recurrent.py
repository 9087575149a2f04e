"""Core ML's LSTM, GRU and RNN, whose gates are in another order than ONNX's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ane_compiler.importers.coreml.translation import Translation, Untranslatable, translates

_ACTIVATIONS = {"relu": "Relu", "sigmoid": "Sigmoid", "sigmoid_hard": "HardSigmoid", "tanh": "Tanh"}
_GATES = {"lstm": (0, 2, 1, 3), "gru": (2, 0, 1), "rnn": (0,)}
"""For each of ONNX's gates, its place among Core ML's."""
_FUNCTIONS = {
    "lstm": {"recurrent_activation": "sigmoid", "cell_activation": "tanh", "activation": "tanh"},
    "gru": {"recurrent_activation": "sigmoid", "activation": "tanh"},
    "rnn": {"activation": "tanh"},
}


@translates(*_GATES)
def _recurrent(t: Translation, op: Any) -> list[str]:
    gates, direction = _GATES[op.op_type], t.value("direction", "forward")
    sides = ["", "_back"] if direction == "bidirectional" else [""]
    hidden, batch = op.weight_hh.shape[1], t.shape(op.x)[1]
    functions = [t.value(*entry).lower() for entry in _FUNCTIONS[op.op_type].items()]
    if t.has("clip") or not set(functions) <= _ACTIVATIONS.keys():
        raise Untranslatable("the compiler takes no clipped, linear or scaled gates")

    def stacked(name: str, order: Sequence[int] = gates) -> str:
        rows = (np.array(order)[:, None] * hidden + np.arange(hidden)).ravel()
        parts = (op.inputs.get(name + side) for side in sides)
        given = (np.zeros(len(rows)) if part is None else part for part in parts)
        return t.add("Concat", *(t.add("Gather", part, rows[None]) for part in given), axis=0)

    def by_direction(state: Any) -> str:
        split = t.add("Reshape", state, [batch, len(sides), hidden])
        return t.add("Transpose", split, perm=[1, 0, 2])

    options: dict[str, Any] = {"hidden_size": hidden, "direction": direction}
    options["activations"] = [_ACTIVATIONS[name] for name in functions] * len(sides)
    # With `reset_after`, `bias` is the hidden state's, and the reset gate multiplies it.
    biases = t.add("Concat", stacked("input_bias"), stacked("bias"), axis=1)
    inputs = [stacked("weight_ih"), stacked("weight_hh"), biases, None, by_direction(op.initial_h)]
    if op.op_type == "gru":
        options["linear_before_reset"] = int(t.value("reset_after", False))
    if op.op_type == "lstm":
        inputs += [by_direction(op.initial_c)]
        inputs += [stacked("peephole", (0, 2, 1))] if t.has("peephole") else []
    steps, *states = t.add_many(op.op_type.upper(), len(op.outputs), op.x, *inputs, **options)
    states = [t.add("Reshape", t.add("Transpose", s, perm=[1, 0, 2]), [batch, -1]) for s in states]
    if not t.value("output_sequence", False):
        return [t.add("Unsqueeze", states[0], [0]), *states]
    steps = t.add("Transpose", steps, perm=[0, 2, 1, 3])
    return [t.add("Reshape", steps, [-1, batch, len(sides) * hidden]), *states]
