"""Functions of one value, by name. These are the mathematics; `lowering.tables` fits them."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Reals = NDArray[np.float64]

_erf = np.vectorize(math.erf, otypes=[np.float64])


def _sigmoid(x: Reals) -> Reals:
    return 0.5 + 0.5 * np.tanh(x / 2)


def _gelu_tanh(x: Reals) -> Reals:
    return np.asarray(x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)))


FUNCTIONS: dict[str, Callable[..., Reals]] = {
    "abs": np.abs,
    "celu": lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(x / alpha)),
    "clip": lambda x, low, high: np.minimum(np.maximum(x, low), high),
    "elu": lambda x, alpha, gain: gain * np.where(x > 0, x, alpha * np.expm1(x)),
    "erf": _erf,
    "exp": np.exp,
    "gelu": lambda x: x / 2 * (1 + _erf(x / math.sqrt(2))),
    "gelu_tanh": _gelu_tanh,
    "hard_sigmoid": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "hard_swish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "leaky_relu": lambda x, alpha: np.where(x > 0, x, alpha * x),
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "power": np.power,
    "reciprocal": lambda x: 1 / x,
    "relu": lambda x: np.maximum(x, 0),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": _sigmoid,
    "softplus": lambda x: np.logaddexp(0, x),
    "sqrt": np.sqrt,
    "swish": lambda x, alpha: x * _sigmoid(alpha * x),
    "tanh": np.tanh,
}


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
RECIPROCAL = Activation("reciprocal")
RSQRT = Activation("rsqrt")
SQRT = Activation("sqrt")
EXP = Activation("exp")
SQUARE = Activation("power", (2.0,))
