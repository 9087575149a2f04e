"""A random program in the making: the tensors that its tasks read, and pass on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ane_golden.assembler import StorageOptions, as_nchw
from ane_golden.builder import Builder
from ane_golden.defaults import CHIP, EVERY_FEATURE
from ane_golden.fp16 import Array
from ane_golden.generator.case import Feature
from ane_golden.generator.data import Mood, pick, widened
from ane_golden.generator.dice import Dice
from ane_golden.regmap.features import Features
from ane_golden.regmap.modes import INTERLEAVES, L2_RING_BYTES, Format, Generation
from ane_golden.regmap.numerics import Numerics
from ane_golden.task import Task
from ane_golden.tensor import Tensor, align

_MOST_PORTS = 10
"""Of each direction, before constants and scratch take over: there are only 28 BARs for ports."""


@dataclass
class _Written:
    """A tensor that an earlier task wrote, and the last task that touched it."""

    tensor: Tensor
    last_task: int
    was_read: bool = False


class Workspace(Dice):
    """Tasks read only what the program itself provides, so L2's earlier contents never matter."""

    def __init__(
        self,
        seed: int,
        features: Feature,
        operations: int,
        elements: int,
        l2_bytes: int,
        generation: Generation | None = None,
        engine: Features = EVERY_FEATURE,
        numerics: Numerics = CHIP,
    ) -> None:
        super().__init__(seed, features, operations, elements, generation, engine, numerics)
        junk = self.random if self.uses(Feature.JUNK, 0.7) else None
        self.builder = Builder(
            junk=junk, generation=self.generation, any_bits=True, features=engine, numerics=numerics
        )
        self.inputs: dict[str, Array] = {}
        self.last_task = False
        self._ring = l2_bytes >= L2_RING_BYTES and self.uses(Feature.L2_RING, 0.5)
        self._l2_bytes = min(l2_bytes, L2_RING_BYTES) if self.m4 or self._ring else l2_bytes
        self._l2_used = 0
        self._written: list[_Written] = []
        self._outputs = 0
        self._step_start = 0
        self._producer: Task | None = None

    def begin_step(self, *, last: bool) -> None:
        """Start on a task or a chained pair, and on any tasks that prepare the operands."""
        self.last_task = last
        self._step_start = len(self.builder.tasks)
        hostile = self.uses(Feature.HOSTILE_DATA, 0.85)
        self.mood = pick(self.random, list(Mood)[1:]) if hostile else Mood.PLAIN

    def suspend_pair(self) -> Tensor:
        """Take back a task that chains its result, so that others can go before the pair."""
        self._producer = self.builder.tasks.pop()
        return self._producer.result

    def resume_pair(self) -> None:
        if self._producer:
            self.builder.add(self._producer)
        self._producer = None

    def fresh_source(
        self, shape: Sequence[int], format: Format, terms: int = 1, beside: Tensor | None = None
    ) -> Tensor:
        """A new input or constant, or part of one. `beside` is the task's other source."""
        transposed = self.uses(Feature.TRANSPOSES, 0.2)
        interleave = self._shared_interleave(beside) or self._interleave(format)
        format = format if interleave == 1 else Format.FP16
        fp32 = self._fp32(format, interleave) and not self._producer
        margins = [self.between(0, 1) if self.uses(Feature.VIEWS, 0.15) else 0 for _ in shape]
        margins[1 if transposed else 3] = 0  # a slice of the dense axis would be misaligned
        margins[3 if transposed else 1] *= interleave
        whole = [length + margin for length, margin in zip(shape, margins, strict=True)]
        storage = self._storage(whole, format, transposed, interleave=interleave, fp32=fp32)
        values = self.values(whole, format, terms)
        values = widened(self.random, values) if fp32 else values
        no_port = len(self.inputs) >= _MOST_PORTS or interleave > 1
        if no_port or (self.inputs and self.uses(Feature.VIEWS, 0.2)):
            tensor = self.builder.constant(values, **storage)
        else:
            name = f"in{len(self.inputs)}"
            self.inputs[name] = values
            tensor = self.builder.input(name, whole, **storage)
        for axis, margin in enumerate(margins):
            tensor = tensor.slice(axis, margin, whole[axis])
        return tensor

    def earlier_result(self, suits: Callable[[Tensor], bool]) -> Tensor | None:
        """Usually the latest result, if there is one."""
        if not self._written or self.chance(0.15):
            return None
        entry = self._written[-1] if self.chance(0.75) else pick(self.random, self._written)
        tensor = entry.tensor.swapped() if self.uses(Feature.TRANSPOSES, 0.15) else entry.tensor
        if not suits(tensor) or not self.fits(tensor.shape):
            return None
        self._read(entry)
        return tensor

    def second_source(
        self, first: Tensor, shape: Sequence[int], format: Format, terms: int = 1
    ) -> Tensor:
        """A tensor that broadcasts to `shape`: an earlier result, or new, maybe staged in L2."""
        if first.chained and self.uses(Feature.VIEWS, 0.3):
            return self._overwritable(self.fresh_source(shape, format, terms))
        allowed = (1,) if Feature.BROADCASTS in self.features else ()
        for entry in self._written:
            old = entry.tensor
            fits = all(n in (full, *allowed) for n, full in zip(old.shape, shape, strict=True))
            fits &= old.in_l2 or self._shared_interleave(first) in (None, old.interleave)
            fits &= not (self.m4 and old.format != Format.FP16) and not (old.fp32 and first.chained)
            if fits and self.chance(0.4):
                return self._read(entry)
        return self.staged(self.fresh_source(self.broadcast(shape, 0.5), format, terms, first))

    def staged(self, source: Tensor) -> Tensor:
        """The tensor, or sometimes a copy that an extra task makes in L2."""
        copy = self._l2_like(source) if self.uses(Feature.L2, 0.25) else None
        if copy is None:
            return source
        self.builder.copy(source, copy)
        return copy

    def keep(self, source: Tensor) -> Tensor | None:
        """Sometimes, a place in L2 where the coming task leaves its source."""
        by_dma = source.bar is not None
        kept = self._l2_like(source) if by_dma and self.uses(Feature.L2, 0.2) else None
        if kept is not None:
            self._written.append(_Written(kept, len(self.builder.tasks)))
        return kept

    def in_place(self, sources: Sequence[Tensor], shape: Sequence[int]) -> Tensor | None:
        """Sometimes, a source for the coming task to write over: its own, or its producer's."""
        producer = self._producer
        earlier = [t for t in (producer.source1, producer.source2) if t] if producer else []
        barred = [] if producer is None or producer.is_pointwise else earlier
        for entry in self._written:
            old = entry.tensor
            views = [t for t in (*sources, *earlier) if (t.bar, t.offset) == (old.bar, old.offset)]
            views = [view for view in views if not view.chained]
            alone = views and all(view == old and view not in barred for view in views)
            fits = old.shape == tuple(shape) and not (self.m4 and old.format != Format.FP16)
            if alone and fits and not self.last_task and self.uses(Feature.VIEWS, 0.5):
                entry.was_read = False
                return old
        return None

    def result(self, shape: Sequence[int], format: Format) -> Tensor:
        """A place for the coming task's result. Call it after choosing the sources."""
        transposed = self.uses(Feature.TRANSPOSES, 0.2)
        tensor = None
        if not self.last_task and self.uses(Feature.L2, 0.5):
            tensor = self._in_l2(shape, self._storage(shape, format, transposed, in_l2=True))
        if tensor is None:
            tensor = self._in_dram(shape, format, transposed)
        if tensor.first_column:
            return tensor  # no source can start at that column
        if self.uses(Feature.VIEWS, 0.5) and (tensor.in_l2 or not self.last_task):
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

    def _overwritable(self, source: Tensor) -> Tensor:
        """A copy that the coming task may write over, as a residual connection does."""
        copy = self._l2_like(source) if self.uses(Feature.L2, 0.5) else None
        if copy is None:
            interleave = self._interleave(source.format)
            storage = self._storage(
                source.shape, source.format, source.transposed, interleave=interleave
            )
            copy = self.builder.scratch(source.shape, **storage)
        self.builder.copy(source, copy)
        self._written.append(_Written(copy, len(self.builder.tasks), was_read=True))
        return copy

    def _interleave(self, format: Format) -> int:
        interleaved = format == Format.FP16 and self.uses(Feature.INTERLEAVE, 0.25)
        return pick(self.random, INTERLEAVES[1:]) if interleaved else 1

    def _shared_interleave(self, first: Tensor | None) -> int | None:
        """The M1 has one interleave for both of a task's DMA sources."""
        return None if self.m4 or first is None or first.bar is None else first.interleave

    def _fp32(self, format: Format, interleave: int) -> bool:
        possible = self.m4 and self.engine.int8 and format == Format.FP16 and interleave == 1
        return possible and self.chance(0.25)

    def _in_dram(self, shape: Sequence[int], format: Format, transposed: bool) -> Tensor:
        interleave, whole, dense = self._interleave(format), list(shape), 1 if transposed else 3
        whole[dense] += self.size(70) if self.m4 and self.chance(0.25) else 0
        fp32 = self._fp32(format, interleave)
        storage = self._storage(whole, format, transposed, interleave=interleave, fp32=fp32)
        if not (self.last_task or (self._outputs < _MOST_PORTS and self.chance(0.5))):
            tensor = self.builder.scratch(whole, **storage)
        elif interleave == 1:
            tensor = self._output(whole, storage)
        else:  # no port is interleaved, so one row of halfwords holds this tensor
            tensor = Tensor(0, 0, as_nchw(whole), **storage)
            tensor = replace(tensor, bar=self._output([tensor.span // 2], StorageOptions()).bar)
        return tensor.from_column(whole[dense] - shape[dense], whole[dense])

    def _output(self, shape: Sequence[int], storage: StorageOptions) -> Tensor:
        self._outputs += 1
        return self.builder.output(f"out{self._outputs - 1}", shape, **storage)

    def _over_dead_tensor(self, tensor: Tensor) -> Tensor:
        for entry in self._written:
            old = entry.tensor
            dead = entry.was_read and entry.last_task < self._step_start
            if dead and old.bar == tensor.bar and old.span >= tensor.span:
                self._written.remove(entry)
                wraps = old.wraps and old.offset + tensor.span > L2_RING_BYTES
                return replace(tensor, offset=old.offset, wraps=wraps)
        return tensor

    def _l2_like(self, source: Tensor) -> Tensor | None:
        storage = self._storage(source.shape, source.format, source.transposed, in_l2=True)
        storage["zero_point"] = source.zero_point
        return self._in_l2(source.shape, storage)

    def _in_l2(self, shape: Sequence[int], storage: StorageOptions) -> Tensor | None:
        """The first tensor may sit at the very top of L2, or wrap; the rest fill it from below."""
        tensor = Tensor(None, self._l2_used, as_nchw(shape), **storage)
        size = align(tensor.span, tensor.alignment)
        if self._l2_used + size > self._l2_bytes:
            return None
        if self._ring and self._l2_used == 0:
            self._l2_used = tensor.alignment * self.between(1, size // tensor.alignment)
            self._l2_bytes -= size - self._l2_used
            turns = pick(self.random, (0, 0, 0, 1, 1023))
            return replace(tensor, offset=self._l2_bytes + turns * L2_RING_BYTES, wraps=True)
        if self._l2_used == 0 and self.chance(0.3):
            self._l2_bytes = (self._l2_bytes - size) // tensor.alignment * tensor.alignment
            return replace(tensor, offset=self._l2_bytes)
        self._l2_used += size
        return tensor

    def _storage(
        self,
        shape: Sequence[int],
        format: Format,
        transposed: bool,
        *,
        in_l2: bool = False,
        interleave: int = 1,
        fp32: bool = False,
    ) -> StorageOptions:
        bar, nchw = None if in_l2 else 0, as_nchw(shape)
        tight = Tensor.packed(
            bar, 0, nchw, format, transposed=transposed, interleave=interleave, fp32=fp32
        )
        strides = list(tight.strides)
        if self.uses(Feature.VIEWS, 0.3):
            step = strides[2]
            for axis in self.random.permutation(3):  # any axis may be the innermost
                strides[axis] = step + tight.alignment * self.between(0, 1)
                step = strides[axis] * tight.steps[axis]
        zero_point = 0
        if format != Format.FP16 and not self.m4:
            middle = 128 if format == Format.UINT8 else 0
            zero_point = pick(self.random, (middle, int(self.values([1], format)[0])))
        return StorageOptions(
            format=format,
            transposed=transposed,
            zero_point=zero_point,
            strides=(strides[0], strides[1], strides[2]),
            interleave=interleave,
            fp32=fp32,
        )
