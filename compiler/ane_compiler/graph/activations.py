"""Functions of one value, by name. These are the mathematics; `lowering.tables` fits them."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Reals = NDArray[np.float64]

_erf = np.vectorize(math.erf, otypes=[np.float64])


def _sigmoid(x: Reals) -> Reals:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


def _gelu_gate(x: Reals) -> Reals:
    return np.asarray(0.5 + 0.5 * _erf(x / math.sqrt(2)))


def _gelu_tanh_gate(x: Reals) -> Reals:
    return _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))


def _mish_gate(x: Reals) -> Reals:
    return np.asarray(np.tanh(np.logaddexp(0, x)))


FUNCTIONS: dict[str, Callable[..., Reals]] = {
    "abs": np.abs,
    "celu": lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x / alpha)),
    "clip": lambda x, low, high: np.minimum(np.maximum(x, low), high),
    "elu": lambda x, alpha, gain: gain * np.where(x > 0, x, alpha * np.expm1(x)),
    "elu_gate": lambda x, alpha, gain: gain * np.where(x >= 0, 1, alpha * np.expm1(x) / x),
    "erf": _erf,
    "exp": np.exp,
    "fitted_sigmoid": _sigmoid,
    "gelu": lambda x: x * _gelu_gate(x),
    "gelu_gate": _gelu_gate,
    "gelu_tanh": lambda x: x * _gelu_tanh_gate(x),
    "gelu_tanh_gate": _gelu_tanh_gate,
    "hard_sigmoid": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "hard_swish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "leaky_relu": lambda x, alpha: np.where(x > 0, x, alpha * x),
    "log": np.log,
    "log1p_gate": lambda x: np.where(x == 0, 1, np.log1p(x) / x),
    "log2": np.log2,
    "log_sigmoid": lambda x: -np.logaddexp(0, -x),
    "mish": lambda x: x * _mish_gate(x),
    "mish_gate": _mish_gate,
    "power": np.power,
    "reciprocal": lambda x: 1 / x,
    "relu": lambda x: np.maximum(x, 0),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": _sigmoid,
    "softplus": lambda x: np.logaddexp(0, x),
    "sqrt": np.sqrt,
    "swish": lambda x, alpha: x * _sigmoid(alpha * x),
    "swish_gate": lambda x, alpha: _sigmoid(alpha * x),
    "tanh": np.tanh,
}
"""A function `f` with an `f_gate` is `x * f_gate(x)`."""

ELU_FLOOR = -8.0
"""Below this, ELU is its limit to within FP16's precision."""


@dataclass(frozen=True)
class Activation:
    """One of `FUNCTIONS`, with its parameters."""

    name: str
    parameters: tuple[float, ...] = ()

    def __call__(self, x: Reals) -> Reals:
        with np.errstate(all="ignore"):
            return FUNCTIONS[self.name](x, *self.parameters)

    def __str__(self) -> str:
        arguments = ", ".join(f"{value:.4g}" for value in self.parameters)
        return f"{self.name}({arguments})" if arguments else self.name


RELU = Activation("relu")
FITTED_SIGMOID = Activation("fitted_sigmoid")
"""Its samples are moved off the curve, which halves the error of Apple's table."""
RECIPROCAL = Activation("reciprocal")
RSQRT = Activation("rsqrt")
SQRT = Activation("sqrt")
EXP = Activation("exp")
LOG = Activation("log")
ABS = Activation("abs")
SQUARE = Activation("power", (2.0,))
