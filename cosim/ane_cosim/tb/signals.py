"""The clock, the reset, a unit's ports, and patterns of idle cycles."""

import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from amaranth.lib import data
from cocotb.clock import Clock
from cocotb.simtime import get_sim_time
from cocotb.triggers import ClockCycles

from ane_cosim.sim.pins import CLOCK_NS
from ane_golden import InputError, MismatchError

Pattern = float | Sequence[int] | Callable[[], Iterable[int]]
"""Which cycles to pause in: a chance for each, a list that repeats, or a generator function."""


def pauses(pattern: Pattern) -> Iterator[int]:
    """True for each cycle that pauses. A chance draws on `random`, which cocotb seeds."""
    if callable(pattern):
        return itertools.chain(pattern(), itertools.repeat(0))
    if isinstance(pattern, Sequence):
        if not all(pattern):
            return itertools.cycle(pattern)
    elif 0 <= pattern < 1:
        source = random.Random(random.random())
        return (source.random() < pattern for _ in itertools.count())
    raise InputError(f"a pattern is a chance from 0 to below 1, or a list with a 0, not {pattern}")


def seeded_rng() -> np.random.Generator:
    return np.random.default_rng(random.getrandbits(64))


def start_clock(dut: Any) -> None:
    """At 100 MHz, until the test ends."""
    Clock(dut.clk, CLOCK_NS, "ns", impl="gpi").start(start_high=False)


async def reset(dut: Any) -> None:
    for level in (1, 0):
        dut.rst.value = level
        await ClockCycles(dut.clk, 2)


def now() -> str:
    return f"{get_sim_time('ns'):.0f} ns"


def _find(dut: Any, name: str) -> Any:
    """A name that Verilog reserves, as `table` is, ends in an underscore."""
    return getattr(dut, name, getattr(dut, f"{name}_", None))


def has_port(dut: Any, name: str) -> bool:
    return _find(dut, name) is not None


class DutPort:
    """A port as one number. The Verilog has a port for each field of a struct: `sum__value`."""

    def __init__(self, dut: Any, name: str, layout: Any = None) -> None:
        self._parts = list(_parts(dut, name, layout, 0))

    def __len__(self) -> int:
        return sum(width for _, _, width in self._parts)

    def write(self, word: int) -> None:
        for handle, offset, width in self._parts:
            handle.value = word >> offset & (1 << width) - 1

    def read(self) -> int:
        word = 0
        for handle, offset, _ in self._parts:
            try:
                word |= int(handle.value) << offset
            except ValueError:
                raise MismatchError(f"{handle._name} is {handle.value} at {now()}") from None
        return word


def _parts(dut: Any, name: str, layout: Any, offset: int) -> Iterator[tuple[Any, int, int]]:
    if (handle := _find(dut, name)) is not None:
        yield handle, offset, len(handle)
    elif isinstance(layout, data.StructLayout):
        for part, field in layout:
            yield from _parts(dut, f"{name}__{part}", field.shape, offset + field.offset)
    else:
        raise InputError(f"{dut._name} has no port {name}: is this the testbench for that unit?")
