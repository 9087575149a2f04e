"""LSTM, GRU and RNN, unrolled: a program has no loop."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ane_compiler.errors import Refusal
from ane_compiler.graph import ops
from ane_compiler.graph.activations import FITTED_SIGMOID, RELU, Activation
from ane_compiler.graph.builder import constant
from ane_compiler.graph.nodes import GraphTensor
from ane_compiler.importers.onnx_ops.context import Context, converts

MAX_STEPS = 2048
"""At a dozen tasks a step in each direction, that nearly fills a program."""

_DEFAULTS = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}
_FUNCTIONS = {"sigmoid": FITTED_SIGMOID, "tanh": Activation("tanh"), "relu": RELU}
_STATES = {"LSTM": (5, 6), "GRU": (5,), "RNN": (5,)}
"""The inputs that hold the initial states."""

State = list[GraphTensor]


@dataclass(frozen=True)
class Cell:
    """One direction's weights. Tensors are [1, batch, features]."""

    c: Context
    weights: ops.Floats
    """[gates, hidden, hidden]."""
    bias: ops.Floats
    peepholes: ops.Floats
    functions: list[Activation]

    def recur(self, h: GraphTensor, gates: slice) -> GraphTensor:
        weights = self.weights[gates].reshape(-1, h.shape[-1], 1, 1)
        return self.c.conv(h, ops.Conv(weights, self.bias[gates].ravel(), linear=True))

    def part(self, x: GraphTensor, gate: int, count: int = 1) -> GraphTensor:
        hidden = self.weights.shape[1]
        return self.c.slice(x, 2, gate * hidden, count * hidden)

    def activate(self, x: GraphTensor, which: int, *, clipped: bool = True) -> GraphTensor:
        limit = self.c.attribute("clip", np.inf) if clipped else np.inf
        x = self.c.clip(x, -limit, limit)
        return self.c.activate(x, self.functions[which])

    def add(self, a: GraphTensor, b: GraphTensor) -> GraphTensor:
        return self.c.binary("add", a, b)

    def times(self, a: GraphTensor, b: GraphTensor) -> GraphTensor:
        return self.c.binary("mul", a, b)


def _rnn_step(cell: Cell, x: GraphTensor, state: State) -> State:
    return [cell.activate(cell.add(x, cell.recur(state[0], slice(None))), 0)]


def _gru_step(cell: Cell, x: GraphTensor, state: State) -> State:
    [h], reset_last = state, cell.c.attribute("linear_before_reset")
    sums = cell.recur(h, slice(3 if reset_last else 2))
    gates = cell.activate(cell.add(cell.part(x, 0, 2), cell.part(sums, 0, 2)), 0)
    update, reset = cell.part(gates, 0), cell.part(gates, 1)
    if reset_last:
        memory = cell.times(reset, cell.part(sums, 2))
    else:
        memory = cell.recur(cell.times(reset, h), slice(2, 3))
    new = cell.activate(cell.add(cell.part(x, 2), memory), 1)
    return [cell.add(new, cell.times(update, cell.c.binary("sub", h, new)))]


def _lstm_step(cell: Cell, x: GraphTensor, state: State) -> State:
    h, memory = state
    sums = cell.add(x, cell.recur(h, slice(None)))
    together = cell.activate(cell.part(sums, 0, 3), 0)

    def gate(index: int, seen: GraphTensor) -> GraphTensor:
        if not cell.peepholes.any():
            return cell.part(together, index)
        peep = cell.c.affine(seen, cell.peepholes[index])
        return cell.activate(cell.add(cell.part(sums, index), peep), 0)

    admit = gate(0, memory)
    keep = cell.c.affine(admit, -1.0, 1.0) if cell.c.attribute("input_forget") else gate(2, memory)
    new = cell.times(admit, cell.activate(cell.part(sums, 3), 1))
    memory = cell.add(cell.times(keep, memory), new)
    return [cell.times(gate(1, memory), cell.activate(memory, 2, clipped=False)), memory]


_STEPS: dict[str, Callable[[Cell, GraphTensor, State], State]] = {
    "LSTM": _lstm_step,
    "GRU": _gru_step,
    "RNN": _rnn_step,
}


@converts(*_STEPS)
def _unroll(c: Context) -> list[GraphTensor]:
    batch_first = c.attribute("layout")
    x = c.swap(c.real(0), 0, 1) if batch_first else c.real(0)
    steps, direction = x.shape[0], c.attribute("direction", "forward")
    if steps > MAX_STEPS:
        raise Refusal(f"it has {steps} steps to unroll, over {MAX_STEPS}", "run shorter sequences")
    if (c.optional(4, "sequence lengths", steps) != steps).any():
        raise Refusal("its sequences differ in length", "run one sequence at a time")
    orders = {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]}[direction]
    runs = [_run(c, x, index, range(steps)[::order]) for index, order in enumerate(orders)]
    history = c.concat([c.reshape(y, (steps, 1, *y.shape[1:])) for y, _ in runs], 1)
    finals = [c.concat(parts, 0) for parts in zip(*(state for _, state in runs), strict=True)]
    if batch_first:
        return [c.transpose(history, (2, 0, 1, 3)), *(c.swap(final, 0, 1) for final in finals)]
    return [history, *finals]


def _run(c: Context, x: GraphTensor, index: int, times: range) -> tuple[GraphTensor, State]:
    """One direction: its output at every step, and its last state."""
    weights, recurrent = (c.floats(position, "kernel")[index] for position in (1, 2))
    rows, hidden = recurrent.shape
    biases = c.floats(3, "bias")[index].astype(float) if c.name(3) else np.zeros(2 * rows)
    peepholes = c.floats(7, "peepholes")[index] if c.name(7) else np.zeros(3 * hidden)
    count = len(_DEFAULTS[c.kind])
    named = [name.decode(errors="replace") for name in c.attribute("activations", ())]
    functions = named[index * count : (index + 1) * count] or _DEFAULTS[c.kind]
    if not {name.lower() for name in functions} <= _FUNCTIONS.keys():
        raise Refusal(f"its activations are {functions}", "use Sigmoid, Tanh or Relu")
    cell = Cell(
        c,
        recurrent.reshape(-1, hidden, hidden),
        biases[rows:].reshape(-1, hidden),
        peepholes.reshape(3, hidden),
        [_FUNCTIONS[name.lower()] for name in functions],
    )
    state = [_initial(c, position, index, (1, x.shape[1], hidden)) for position in _STATES[c.kind]]
    # The inputs' share of every step is one convolution.
    sums = c.conv(x, ops.Conv(weights[:, :, None, None], biases[:rows], linear=True))
    outputs = {}
    for time in times:
        state = _STEPS[c.kind](cell, c.slice(sums, 0, time, 1), state)
        outputs[time] = state[0]
    return c.concat([outputs[time] for time in sorted(times)], 0), state


def _initial(c: Context, position: int, index: int, shape: ops.Shape) -> GraphTensor:
    if not c.name(position):
        return constant(np.zeros(shape))
    states = c.swap(c.real(position), 0, 1) if c.attribute("layout") else c.real(position)
    return c.slice(states, 0, index, 1)
