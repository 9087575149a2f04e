"""The accumulator's testbench."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from cocotb.triggers import gather
from numpy.typing import ArrayLike

from ane_cosim.tb import wires
from ane_cosim.tb.built import NUMERICS
from ane_cosim.tb.decoded import Convolution, decode
from ane_cosim.tb.lane import running_sums, start_values
from ane_cosim.tb.signals import Pattern, has_port, seeded_rng
from ane_cosim.tb.unit import Cycles, Expected, Scoreboard, SumMonitor, UnitTB, VectorDriver, spread
from ane_golden import InputError, Numerics, Program, mac
from ane_golden.fp16 import Array
from ane_golden.inputs import Inputs
from ane_hdl.core.accumulator import start_ports
from ane_hdl.lib.formats import term_layout


@dataclass(frozen=True, kw_only=True, eq=False)
class Terms:
    """Work for an accumulator. Each field has a value for each term, or one value for them all."""

    value: ArrayLike
    """In the accumulator's steps, which are ones in 8-bit work."""
    first: ArrayLike
    """The sum in `slot` begins with this term, from `start`."""
    slot: ArrayLike = 0
    start: ArrayLike = 0

    def __len__(self) -> int:
        return np.broadcast(self.value, self.first).size

    def cycles(
        self, gaps: Array, rng: np.random.Generator, numerics: Numerics = NUMERICS
    ) -> Cycles:
        """Half of the terms come as a lane gives one that it has rounded up."""
        value = np.broadcast_to(self.value, gaps.shape)
        layout = term_layout(numerics)
        limit = 2 ** layout["magnitude"].width
        overflow = abs(value) >= limit
        round_up = (value != 0) & (rng.random(value.shape) < 0.5)
        magnitude = (abs(value) % limit - round_up) % limit
        term = wires.pack(
            layout, magnitude=magnitude, round_up=round_up, negative=value < 0, overflow=overflow
        )
        start = start_values(self.start, numerics)
        return spread(gaps, "valid", term=term, first=self.first, slot=self.slot, **start)


def accumulator_work(case: Convolution, slots: int) -> Iterator[tuple[Terms, Array]]:
    """A convolution's terms, `slots` channels at a time, with their flat indices in its arrays."""
    positions = np.arange(case.total.size).reshape(case.total.shape)
    start = np.where(case.is_start, case.aligned, 0)
    for low in range(0, case.total.shape[2], slots):
        batch = positions[..., low : low + slots]
        _, step, slot = np.indices(batch.shape).reshape(3, -1)
        own = batch.ravel()
        value = (case.aligned - start).take(own)
        yield Terms(value=value, first=step == 0, slot=slot, start=start.take(own)), own


def plain_sums(steps: Array, numerics: Numerics) -> tuple[Terms, Expected]:
    """A sum for each row of `steps`, which are terms in the accumulator's steps."""
    length = steps.shape[-1]
    rows = steps.reshape(-1, length)
    worth = wires.real(rows, numerics, integer=False)
    expected = Expected(
        mac.running_sums(rows, numerics=numerics).ravel(),
        lambda at: f"step {at % length} of the sum of {worth[at // length].tolist()}",
        partial(wires.show_total, numerics=numerics, integer=False),
    )
    return Terms(value=rows.ravel(), first=np.arange(rows.size) % length == 0), expected


class AccumulatorDriver(VectorDriver):
    def __init__(self, dut: Any, idle: Pattern = 0, numerics: Numerics = NUMERICS) -> None:
        self.numerics = numerics
        plain = ["valid", "first", *start_ports(numerics), *["slot"] * has_port(dut, "slot")]
        super().__init__(dut, {"term": term_layout(numerics), **dict.fromkeys(plain)}, idle)
        self.slots = 1 << len(self.ports.get("slot", ()))

    async def send(self, terms: Terms) -> None:
        await self.play(terms.cycles(self.gaps(len(terms)), seeded_rng(), self.numerics))


class AccumulatorTB(UnitTB):
    """Compares the sum after every term."""

    def __init__(self, dut: Any, idle: Pattern = 0, numerics: Numerics = NUMERICS) -> None:
        super().__init__(dut, idle, numerics)
        self.driver = AccumulatorDriver(dut, idle, numerics)

    def _watch(self) -> None:
        self.monitor = SumMonitor(self.dut, numerics=self.numerics)
        self.scoreboard = Scoreboard(self.monitor)

    async def run(self, program: Program, inputs: Inputs, *, task: int = 0) -> Array:
        """Every sum of the convolution that is `task`. Returns them as NCHW and then the step."""
        case = decode(program, inputs, task, self.numerics)
        totals = np.empty(case.total.shape)
        for terms, positions in accumulator_work(case, self.driver.slots):
            totals.put(positions, await self._check(terms, running_sums(case, positions)))
        return case.by_element(case.real(totals))

    async def add(self, terms: ArrayLike) -> Array:
        """The running sums of `terms`, multiples of a step, along their last axis."""
        point = self.numerics.fraction_bits
        steps = np.atleast_1d(np.asarray(terms, float)) * 2**point
        if not steps.size or not np.isfinite(steps).all() or (steps % 1).any():
            raise InputError(f"give one term or more, each a finite multiple of 2^-{point}")
        totals = await self._check(*plain_sums(steps, self.numerics))
        return wires.real(totals, self.numerics, integer=False).reshape(steps.shape)

    async def _check(self, terms: Terms, expected: Expected) -> Array:
        _, seen = await gather(self.driver.send(terms), self.scoreboard.check(expected))
        return seen
