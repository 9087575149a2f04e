"""State: tensors that stay in DRAM from one run of a program to the next.

A *fixed* state is overwritten where it lies. A *cache* is a row for each token. A step reads the
last `length` rows, and writes its `tokens` new ones after them; the host then moves the cache's BAR
on by as many rows. So nothing is copied, and the descriptors never change.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from math import prod
from typing import Any, Self

import numpy as np

from ane_golden.errors import InputError, ProgramError
from ane_golden.fp16 import Array
from ane_golden.image import Image, place
from ane_golden.inputs import Inputs
from ane_golden.limits import MAX_IMAGE_BYTES, check_limit
from ane_golden.memory import Memory
from ane_golden.program import CONSTANT_BAR, Program
from ane_golden.regmap.modes import BAR_COUNT, DMA_ALIGNMENT
from ane_golden.tensor import align

FIXED_BAR = BAR_COUNT - 2
CACHE_BAR = BAR_COUNT - 1
_GUARD = 256


@dataclass(frozen=True)
class State:
    """FP16 elements at `offset` from a BAR, with `strides` in bytes, as a step finds them."""

    name: str
    bar: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


@dataclass(frozen=True)
class States:
    tensors: tuple[State, ...] = ()
    length: int = 0
    tokens: int = 0
    row_bytes: int = 0

    def as_metadata(self) -> dict[str, Any]:
        return {"states": asdict(self)} if self.tensors else {}

    @classmethod
    def of(cls, program: Program) -> Self:
        if (saved := program.metadata.get("states")) is None:
            return cls()
        try:
            tensors = tuple(
                State(
                    str(t["name"]),
                    _whole(t["bar"])[0],
                    _whole(t["offset"])[0],
                    _whole(*t["shape"]),
                    _whole(*t["strides"]),
                )
                for t in saved["tensors"]
            )
            states = cls(tensors, *_whole(saved["length"], saved["tokens"], saved["row_bytes"]))
            if not all(states._holds(program, tensor) for tensor in tensors):
                raise ValueError
        except (LookupError, TypeError, ValueError):
            raise ProgramError("the program's list of states is damaged") from None
        return states

    def _holds(self, program: Program, state: State) -> bool:
        end = state.offset + sum(
            (n - 1) * s for n, s in zip(state.shape, state.strides, strict=True)
        )
        rooms = {
            FIXED_BAR: program.buffers.get(FIXED_BAR, 0),
            CACHE_BAR: self.length * self.row_bytes,
        }
        return prod(state.shape) > 0 and end + 2 <= rooms[state.bar]


def _whole(*values: Any) -> tuple[int, ...]:
    if not all(type(value) is int and value >= 0 for value in values):
        raise ValueError(values)
    return values


class Resident:
    """One memory for programs that share their constants and their states, which start as zeros."""

    def __init__(self, programs: Sequence[Program]) -> None:
        if not programs:
            raise InputError("give at least one program")
        self._states = {id(program): States.of(program) for program in programs}
        self._programs = list(programs)  # kept alive, so that no other object takes an id
        every = self._states.values()
        self._longest = max(every, key=lambda states: states.length)
        constants = max((program.constants for program in programs), key=len)
        if not all(constants.startswith(program.constants) for program in programs):
            raise InputError("these programs share no weights: compile the later with `sharing`")
        if len({tuple(map(_place_of, states.tensors)) for states in every}) > 1:
            raise InputError("these programs' states differ in name, BAR, offset or strides")

        # With room for twice the cache, its rows are seldom moved back to the start.
        self._rows = 2 * self._longest.length + max(states.tokens for states in every)
        sizes = {
            CONSTANT_BAR: len(constants),
            FIXED_BAR: max(program.buffers.get(FIXED_BAR, 0) for program in programs),
            CACHE_BAR: self._rows * self._longest.row_bytes,
        }
        self._bases, self._own = {}, 0
        for bar, size in sizes.items():
            self._bases[bar], self._own = self._own, align(self._own + size + _GUARD, DMA_ALIGNMENT)
        own = (_own_part(program, self._states_of(program)) for program in programs)
        most = max(2 * len(p.descriptors) + sum(p.buffers.values()) for p in own)
        total = align(self._own + most + (BAR_COUNT + 2) * 2 * _GUARD, DMA_ALIGNMENT)
        check_limit("bytes in the programs' memory", total, MAX_IMAGE_BYTES)
        self.memory = Memory(np.zeros(total, np.uint8))
        self.memory.write(0, constants)
        self._end = self._longest.length

    def image(self, program: Program, inputs: Inputs) -> Image:
        """The next step. Run it on `memory`, and then `advance`."""
        states, row = self._states_of(program), self._longest.row_bytes
        if self._end + states.tokens > self._rows:
            cache, kept = self.memory.data[self._bases[CACHE_BAR] :], self._longest.length
            cache[: kept * row] = cache[(self._end - kept) * row : self._end * row]
            self._end = kept
        own = place(_own_part(program, states), inputs, base=self._own, guard=_GUARD)
        self.memory.window(self._own, len(own.memory.data))[:] = own.memory.data
        shared = self._shared_bars(states)
        bars = tuple(shared.get(bar, base) for bar, base in enumerate(own.submission.bars))
        return Image(program, self.memory, replace(own.submission, bars=bars), own.regions)

    def advance(self, program: Program) -> None:
        self._end += self._states_of(program).tokens

    def state(self, name: str) -> Array:
        """A view of a state as the next step will read it. Write to it to set the state."""
        for state in self._longest.tensors:
            if state.name == name:
                start = self._shared_bars(self._longest)[state.bar] + state.offset
                return np.ndarray(state.shape, "<f2", self.memory.data, start, state.strides)
        names = ", ".join(state.name for state in self._longest.tensors) or "none"
        raise InputError(f"no state is called {name!r}; the states are: {names}")

    def _shared_bars(self, states: States) -> dict[int, int]:
        first_row = self._bases[CACHE_BAR] + (self._end - states.length) * states.row_bytes
        used = {CONSTANT_BAR, *(state.bar for state in states.tensors)}
        return {
            bar: base for bar, base in (self._bases | {CACHE_BAR: first_row}).items() if bar in used
        }

    def _states_of(self, program: Program) -> States:
        if id(program) not in self._states:
            raise InputError("this program is not one of those that share the memory")
        return self._states[id(program)]


def _place_of(state: State) -> tuple[Any, ...]:
    return state.name, state.bar, state.offset, state.strides


def _own_part(program: Program, states: States) -> Program:
    shared = {state.bar for state in states.tensors}
    buffers = {bar: size for bar, size in program.buffers.items() if bar not in shared}
    return replace(program, constants=b"", buffers=buffers)
