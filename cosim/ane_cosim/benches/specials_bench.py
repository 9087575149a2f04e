"""Special values, pair by pair, through each way of finishing a result, with random settings.

A task has few settings, so that what one unit does to a value still shows in the result.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ane_cosim.benches.engine import EngineBench
from ane_cosim.benches.settings import Settings
from ane_golden import (
    Builder,
    FinalFunction,
    Format,
    Generation,
    InputError,
    InputWarning,
    PlanarOp,
    Reduction,
    Tensor,
)
from ane_golden.fp16 import MAGNITUDE, SIGN, operand, to_bits
from ane_golden.generator import random_table
from ane_golden.generator.data import pick, widened
from ane_golden.tensor import DTYPES

_HALVES = (0, 1, 0x3FF, 0x400, 0x3800, 0x3C00, 0x7800, 0x7BFF, 0x7C00, 0x7C01, 0x7E00, 0x7FFF)
_LARGEST = 0x7BFF
_BYTES = (0, 1, 2, 3, 4, 8, 16, 32, 64, 127, 128, 129, 255)
_VALUES = 16
_TRIES_PER_EFFORT = 4


class _Tasks:
    """Each method adds a task or a chained pair; the builder refuses those that make no sense."""

    def __init__(self, builder: Builder, rng: np.random.Generator) -> None:
        self.builder, self.rng = builder, rng
        self.recent = self.halves(_VALUES)

    def chance(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def halves(self, count: int) -> Any:
        """Among them, subnormals of every length, and numbers of any size."""
        others = [self.rng.integers(1 << self.rng.integers(1, 11)) for _ in range(3)]
        others += [*self.rng.integers(0x7C00, size=3), *to_bits(self.rng.uniform(0, 300, 2))]
        both_signs = np.outer([1, 1], [*_HALVES, *others]) | [[0], [SIGN]]
        return self.rng.choice(both_signs.ravel(), count, replace=False).astype("<u2").view("<f2")

    def opposite(self, half: Any) -> Any:
        """A finite value that cancels any number of the leading bits of `half`."""
        bits, reach = int(half.view("<u2")), 1 << int(self.rng.integers(11))
        near = min(bits & MAGNITUDE, _LARGEST) + int(self.rng.integers(-reach, reach))
        return np.uint16(min(abs(near), _LARGEST) | ~bits & SIGN).view("<f2")

    def storage(self) -> Any:
        if self.chance(0.8):
            return {"fp32": self.builder.generation == Generation.M4 and self.chance(0.2)}
        format, is_m4 = pick(self.rng, (Format.INT8, Format.UINT8)), self.builder.generation
        zero_point = np.uint8(pick(self.rng, _BYTES)).view(DTYPES[format])
        return {"format": format, "zero_point": 0 if is_m4 else int(zero_point)}

    def pairs(self, rows: int = 1, columns: int = _VALUES) -> Tensor:
        """Even channels and the next hold pairs of some values: by default all, shuffled."""
        storage = self.storage()
        if "format" in storage:
            values = self.rng.choice([*_BYTES, *self.rng.integers(256, size=3)], _VALUES)
            values = values.astype(np.uint8).view(DTYPES[storage["format"]])
        else:
            values = self.recent = self.halves(_VALUES)
            values[0] = self.opposite(values[1])
        order = self.rng.permutation(_VALUES**2)[: _VALUES * rows * columns]
        both = np.stack(np.divmod(order.reshape(_VALUES, rows, columns), _VALUES), axis=1)
        chosen = values[both].reshape(-1, rows, columns)
        chosen = widened(self.rng, chosen) if storage.get("fp32") else chosen
        return self.builder.constant(chosen, **storage)

    def sources(self, columns: int = _VALUES) -> tuple[Tensor, Tensor]:
        a, b = (self.pairs(1, columns) for _ in range(2))
        b = a if self.chance(0.7) else b
        return a.slice(1, 0, 2 * _VALUES, 2), b.slice(1, 1, 2 * _VALUES, 2)

    def result(self, columns: int = _VALUES) -> Tensor:
        return self.builder.scratch((_VALUES, 1, columns), **self.storage())

    def constant(self) -> Any:
        [half] = self.halves(1)
        return np.float16(2.0 ** self.rng.integers(-12, 12)) if self.chance(0.25) else half

    def addend(self) -> Any:
        return self.opposite(self.rng.choice(self.recent)) if self.chance(0.6) else self.constant()

    def planar_constant(self, half: Any) -> Any:
        if self.builder.generation == Generation.M1:
            return half
        power = self.rng.integers(-100, 100) * self.chance(0.4)
        return float(operand(to_bits(half))) * 2.0**power

    def some(self, *flags: str, **draws: Callable[[], Any]) -> dict[str, Any]:
        options = dict.fromkeys(flags, lambda: True) | draws
        return {name: draw() for name, draw in options.items() if self.chance(1.5 / len(options))}

    def core_options(self) -> dict[str, Any]:
        features, numerics = self.builder.features, self.builder.numerics
        table = partial(random_table, self.rng, features=features, numerics=numerics)
        return ({"acc_bias": self.addend()} if self.chance(0.4) else {}) | self.some(
            "source_relu",
            scale=self.constant,
            shift=lambda: int(self.rng.integers(32)),
            activation=lambda: "relu" if self.chance(0.5) else table(),
        )

    def planar_options(self, *flags: str, **draws: Callable[[], Any]) -> dict[str, Any]:
        flags += ("relu_a", "absolute", "relu", "not_zero")
        constants = {"scale": self.constant(), "bias": self.addend()}
        return self.some(*flags, **draws) | {
            name: self.planar_constant(half) for name, half in constants.items() if self.chance(0.4)
        }

    def binary_options(self) -> dict[str, Any]:
        options = self.planar_options("relu_b", "negate_a", "negate_b", pre_scale=self.constant)
        return options | {"op": pick(self.rng, list(PlanarOp))}

    def on_cores(self, result: Tensor | None = None) -> Tensor:
        """Returns the source, or the first half of it."""
        b, source, result = self.builder, self.pairs(), result or self.result()
        first = source.slice(1, 0, 2 * _VALUES, 2)
        weights = self.rng.choice(self.halves(_VALUES), (_VALUES, 2, 1, 1))
        if source.format != Format.FP16:
            weights = self.rng.choice(np.uint8(_BYTES), weights.shape).view(source.dtype)
        kinds: list[Callable[..., object]] = [
            partial(b.copy, first),
            partial(b.copy, first),
            partial(b.maximum, source, inputs=2),
            partial(b.sum, source, inputs=2),
            partial(b.convolve, source, weights=weights, unicast=True),
            *[partial(b.product, source)] * 2 * b.generation,
        ]
        pick(self.rng, kinds)(result=result, **self.core_options())
        return first

    def elementwise(self, result: Tensor | None = None, chained: tuple[Tensor, ...] = ()) -> None:
        """`chained` is the last task's result, and then its source."""
        (a, b), result = self.sources(), result or self.result()
        if chained:
            a, b = chained[0], pick(self.rng, (*chained, b))
        if self.chance(0.25):
            rows = self.pairs(2, 1).slice(1, 0, _VALUES)
            self.builder.offset_gain(a, rows, result, **self.binary_options())
        else:
            first, second = pick(self.rng, ((a, b), (b, a), (a, b), (a, None)))
            self.builder.elementwise(first, second, result, **self.binary_options())

    def pool(self) -> None:
        source = self.pairs(2, _VALUES // 2).slice(1, 0, _VALUES)
        self.builder.pool(source, self.result(_VALUES // 2), (2, 1), **self.planar_options())

    def reduce(self) -> None:
        a, b = self.sources(int(self.rng.integers(1, 4)))
        self.builder.reduce(
            a,
            b if self.chance(0.6) else None,
            self.result(1),
            reduction=pick(self.rng, list(Reduction)),
            final_function=pick(self.rng, list(FinalFunction)),
            final_scale=pick(self.rng, (1, self.final_scale(-30, 10), self.final_scale(-140, 60))),
            epsilon=self.planar_constant(self.addend()) if self.chance(0.3) else 0,
            **self.binary_options(),
        )

    def final_scale(self, low: int, high: int) -> float:
        return float(np.float32(self.rng.normal() * 2.0 ** self.rng.integers(low, high)))

    def cores_then_planar(self) -> None:
        between = self.builder.chained((_VALUES, 1, _VALUES))
        self.elementwise(chained=(between, self.on_cores(between)))

    def planar_then_cores(self) -> None:
        between = self.builder.chained((_VALUES, 1, _VALUES))
        self.elementwise(between)
        self.builder.copy(between, self.result(), **self.core_options())


def test_specials(
    rare_index: int, engine: EngineBench, settings: Settings, rng: np.random.Generator
) -> None:
    is_m4 = rare_index % 3 == 2 and settings.config.features.m4_decoder
    builder = engine.builder(Generation(is_m4))
    tasks = _Tasks(builder, rng)
    kinds: list[Callable[[], object]] = [tasks.on_cores, tasks.on_cores]
    if builder.features.planar:
        kinds += [tasks.elementwise, tasks.elementwise, tasks.reduce, tasks.reduce, tasks.pool]
        kinds += [tasks.cores_then_planar, tasks.planar_then_cores]
    builder.copy(builder.constant(tasks.recent), builder.scratch((_VALUES,)))
    tries = _TRIES_PER_EFFORT * settings.effort
    with warnings.catch_warnings(action="ignore", category=InputWarning):
        for _ in range(tries):
            before = len(builder.tasks)
            try:
                pick(rng, kinds)()
            except InputError:
                del builder.tasks[before:]
    # An engine with few features takes about one in three.
    assert len(builder.tasks) > tries // 16, "the builder refused nearly every task"
    engine.run(builder.program(), [])
