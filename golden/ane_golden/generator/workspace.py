"""A random program in the making: its dice, its bounds, and the tensors that tasks pass on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from ane_golden.assembler import StorageOptions, as_nchw
from ane_golden.builder import Builder
from ane_golden.fp16 import Array
from ane_golden.generator.case import Feature
from ane_golden.generator.data import Mood, pick, random_fp16, random_integers
from ane_golden.regmap.modes import Format
from ane_golden.tensor import DTYPES, Tensor, align

_MOST_PORTS = 10
"""Of each direction, before constants and scratch take over: there are only 28 BARs for ports."""


@dataclass
class _Written:
    """A tensor that an earlier task wrote, and the last task that touched it."""

    tensor: Tensor
    last_task: int
    was_read: bool = False


class Workspace:
    """Tasks read only what the program itself provides, so L2's earlier contents never matter."""

    def __init__(
        self, seed: int, features: Feature, operations: int, elements: int, l2_bytes: int
    ) -> None:
        self.random = np.random.default_rng(seed)
        self.features = features
        self.operations = operations
        self.elements = elements
        self.builder = Builder(junk=self.random if self.uses(Feature.JUNK, 0.7) else None)
        self.inputs: dict[str, Array] = {}
        self.mood = Mood.PLAIN
        self.last_task = False
        self._l2_bytes = l2_bytes
        self._l2_used = 0
        self._written: list[_Written] = []
        self._outputs = 0
        self._step_start = 0

    def begin_step(self, *, last: bool) -> None:
        """Start on a task, and on any that prepare its operands."""
        self.last_task = last
        self._step_start = len(self.builder.tasks)
        hostile = self.uses(Feature.HOSTILE_DATA, 0.85)
        self.mood = pick(self.random, list(Mood)[1:]) if hostile else Mood.PLAIN

    def chance(self, probability: float) -> bool:
        return bool(self.random.random() < probability)

    def uses(self, feature: Feature, probability: float) -> bool:
        return feature in self.features and self.chance(probability)

    def between(self, low: int, high: int) -> int:
        return int(self.random.integers(low, max(low, high), endpoint=True))

    def size(self, most: int) -> int:
        """From 1 to `most`, each octave about as likely as the next."""
        return min(max(most, 1), int((max(most, 1) + 1) ** self.random.random()))

    def shrink(self, sizes: Sequence[int], budget: int, spare: Sequence[int] = ()) -> list[int]:
        """Halve sizes at random until their product fits, those at `spare` last."""
        sizes = list(sizes)
        while prod(sizes) > max(budget, 1):
            large = [index for index, size in enumerate(sizes) if size > 1]
            sizes[pick(self.random, [i for i in large if i not in spare] or large)] //= 2
        return sizes

    def values(
        self, shape: Sequence[int], format: Format, terms: int = 1, gain: float = 1
    ) -> Array:
        if format == Format.FP16:
            return random_fp16(self.random, shape, self.mood, terms, gain)
        return random_integers(self.random, shape, DTYPES[format])

    def scalar(self, usual: float, probability: float = 0.4) -> float:
        """An FP16 register value: `usual`, or with some probability a random one."""
        if not self.chance(probability):
            return usual
        value: float = random_fp16(self.random, [1], Mood.PLAIN)[0]
        if self.uses(Feature.HOSTILE_DATA, 0.25):
            value = random_fp16(self.random, [1], Mood.WIDE)[0]
        return value

    def any_format(self) -> Format:
        eight_bit = self.uses(Feature.INT8, 0.25)
        return pick(self.random, (Format.INT8, Format.UINT8)) if eight_bit else Format.FP16

    def broadcast(self, shape: Sequence[int], probability: float) -> list[int]:
        """The shape, perhaps with some axes cut to length 1."""
        if not self.uses(Feature.BROADCASTS, probability):
            return list(shape)
        return [1 if self.chance(0.4) else length for length in shape]

    def fresh_source(self, shape: Sequence[int], format: Format, terms: int = 1) -> Tensor:
        """A new input or constant, or part of one."""
        margins = [self.between(0, 1) if self.uses(Feature.VIEWS, 0.15) else 0 for _ in shape]
        transposed = self.uses(Feature.TRANSPOSES, 0.2)
        margins[1 if transposed else 3] = 0  # a slice of the dense axis would be misaligned
        whole = [length + margin for length, margin in zip(shape, margins, strict=True)]
        storage = self._storage(whole, format, transposed, in_l2=False)
        values = self.values(whole, format, terms)
        if len(self.inputs) >= _MOST_PORTS or (self.inputs and self.uses(Feature.VIEWS, 0.2)):
            tensor = self.builder.constant(values, **storage)
        else:
            name = f"in{len(self.inputs)}"
            self.inputs[name] = values
            tensor = self.builder.input(name, whole, **storage)
        for axis, margin in enumerate(margins):
            tensor = tensor.slice(axis, margin, whole[axis])
        return tensor

    def earlier_result(self) -> Tensor | None:
        """Usually the latest result, if there is one."""
        if not self._written or self.chance(0.15):
            return None
        entry = self._written[-1] if self.chance(0.75) else pick(self.random, self._written)
        tensor = self._read(entry)
        return tensor.swapped() if self.uses(Feature.TRANSPOSES, 0.15) else tensor

    def second_source(self, shape: Sequence[int], terms: int = 1) -> Tensor:
        """A tensor that broadcasts to `shape`: an earlier result, or new, maybe staged in L2."""
        allowed = (1,) if Feature.BROADCASTS in self.features else ()
        for entry in self._written:
            pairs = zip(entry.tensor.shape, shape, strict=True)
            if all(own in (full, *allowed) for own, full in pairs) and self.chance(0.4):
                return self._read(entry)
        return self.staged(self.fresh_source(self.broadcast(shape, 0.5), self.any_format(), terms))

    def staged(self, source: Tensor) -> Tensor:
        """The tensor, or sometimes a copy that an extra task makes in L2."""
        copy = self._l2_like(source) if self.uses(Feature.L2, 0.25) else None
        if copy is None:
            return source
        self.builder.copy(source, copy)
        return copy

    def keep(self, source: Tensor) -> Tensor | None:
        """Sometimes, a place in L2 where the coming task leaves its source."""
        kept = self._l2_like(source) if not source.in_l2 and self.uses(Feature.L2, 0.2) else None
        if kept is not None:
            self._written.append(_Written(kept, len(self.builder.tasks)))
        return kept

    def in_place(self, source: Tensor, shape: Sequence[int]) -> bool:
        """Whether the coming task should write over its source."""
        for entry in self._written:
            fits = entry.tensor == source and source.shape == tuple(shape)
            if fits and not self.last_task and self.uses(Feature.VIEWS, 0.4):
                entry.was_read = False
                return True
        return False

    def result(self, shape: Sequence[int], format: Format) -> Tensor:
        """A place for the coming task's result. Call it after choosing the sources."""
        transposed = self.uses(Feature.TRANSPOSES, 0.2)
        tensor = None
        if not self.last_task and self.uses(Feature.L2, 0.55):
            tensor = self._in_l2(shape, self._storage(shape, format, transposed, in_l2=True))
        if tensor is None:
            storage = self._storage(shape, format, transposed, in_l2=False)
            if self.last_task or (self._outputs < _MOST_PORTS and self.chance(0.5)):
                tensor = self._output(shape, storage)
            else:
                tensor = self.builder.scratch(shape, **storage)
        if self.uses(Feature.VIEWS, 0.5):
            tensor = self._over_dead_tensor(tensor)
        self._written.append(_Written(tensor, len(self.builder.tasks)))
        return tensor

    def reveal(self) -> None:
        """Copy out whatever no task read from L2, since a bench sees only DRAM."""
        for entry in self._written:
            source = entry.tensor
            if source.in_l2 and not entry.was_read:
                storage = StorageOptions(format=source.format, zero_point=source.zero_point)
                if self._outputs < _MOST_PORTS:
                    self.builder.copy(source, self._output(source.shape, storage))
                else:
                    self.builder.copy(source, self.builder.scratch(source.shape, **storage))

    def _read(self, entry: _Written) -> Tensor:
        entry.was_read, entry.last_task = True, len(self.builder.tasks)
        return entry.tensor

    def _output(self, shape: Sequence[int], storage: StorageOptions) -> Tensor:
        self._outputs += 1
        return self.builder.output(f"out{self._outputs - 1}", shape, **storage)

    def _over_dead_tensor(self, tensor: Tensor) -> Tensor:
        for entry in self._written:
            old = entry.tensor
            dead = entry.was_read and entry.last_task < self._step_start
            if dead and old.bar == tensor.bar and old.span >= tensor.span:
                self._written.remove(entry)
                return replace(tensor, offset=old.offset)
        return tensor

    def _l2_like(self, source: Tensor) -> Tensor | None:
        storage = self._storage(source.shape, source.format, source.transposed, in_l2=True)
        storage["zero_point"] = source.zero_point
        return self._in_l2(source.shape, storage)

    def _in_l2(self, shape: Sequence[int], storage: StorageOptions) -> Tensor | None:
        """The first tensor may sit at the very top of L2; the rest fill it from the bottom."""
        tensor = Tensor(None, self._l2_used, as_nchw(shape), **storage)
        size = align(tensor.span, tensor.alignment)
        if self._l2_used + size > self._l2_bytes:
            return None
        if self._l2_used == 0 and self.chance(0.3):
            self._l2_bytes = (self._l2_bytes - size) // tensor.alignment * tensor.alignment
            return replace(tensor, offset=self._l2_bytes)
        self._l2_used += size
        return tensor

    def _storage(
        self, shape: Sequence[int], format: Format, transposed: bool, *, in_l2: bool
    ) -> StorageOptions:
        tight = Tensor.packed(
            None if in_l2 else 0, 0, as_nchw(shape), format, transposed=transposed
        )
        strides = list(tight.strides)
        if self.uses(Feature.VIEWS, 0.3):
            step = strides[2]
            for axis in self.random.permutation(3):  # any axis may be the innermost
                strides[axis] = step + tight.alignment * self.between(0, 1)
                step = strides[axis] * tight.stored_shape[axis]
        zero_point = 0
        if format != Format.FP16:
            middle = 128 if format == Format.UINT8 else 0
            zero_point = pick(self.random, (middle, int(self.values([1], format)[0])))
        return StorageOptions(
            format=format,
            transposed=transposed,
            zero_point=zero_point,
            strides=(strides[0], strides[1], strides[2]),
        )
