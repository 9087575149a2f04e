"""One task that the hardware ran correctly, with what the test plan asks about it."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ane_golden import Table, Task, TaskRun
from ane_golden.coefficients import channel_map
from ane_golden.cores import Term
from ane_golden.fp16 import Bits, exponent
from ane_golden.regmap.modes import Nonlinear
from ane_hdl.config import Config

_OUTPUTS = 6
_TABLE_INPUTS = 24


@dataclass(frozen=True)
class Sample:
    """Sums and table inputs are looked at for only a few of a task's outputs."""

    run: TaskRun
    config: Config

    @property
    def task(self) -> Task:
        return self.run.task

    @cached_property
    def sums(self) -> list[list[Term]]:
        if not self.run.cores or not self.task.accumulates or self.task.operations > 100_000:
            return []
        shape = self.run.result.shape
        positions = np.linspace(0, self.run.result.size - 1, _OUTPUTS).astype(int)
        return [self.run.terms(*map(int, np.unravel_index(at, shape))) for at in set(positions)]

    @property
    def float_sums(self) -> list[list[Term]]:
        return [] if self.task.integer_mode else self.sums

    @cached_property
    def products(self) -> list[tuple[Term, int]]:
        """Those of non-zero FP16 operands, each with the sum of its operands' exponents."""
        return [
            (term, int(exponent([term.activation, term.weight]).sum()))
            for terms in self.float_sums
            for term in terms
            if term.origin == "product" and term.activation and term.weight
        ]

    @cached_property
    def before_activation(self) -> Bits:
        """The readout's results; none for a planar task."""
        if self.run.cores is None:
            return np.zeros(0, np.uint16)
        cores = copy.copy(self.run.cores)
        cores.task = self.task.replace(nonlinear_mode=Nonlinear.NONE)
        return cores.run()[0]

    @cached_property
    def table_regions(self) -> set[tuple[Table, str, int | None]]:
        """Each table, with a region of it that an input fell in, and the segment if it has one."""
        if not self.run.cores or not self.task.has_table:
            return set()
        regions = set()
        for table, chunks in zip(self.run.coefficients.tables, channel_map(self.task), strict=True):
            inputs = np.unique(self.before_activation[:, [c for chunk in chunks for c in chunk]])
            for bits in inputs[:: -(-len(inputs) // _TABLE_INPUTS)]:
                regions.add((table, *table.locate(int(bits))[:2]))
        return regions


Test = Callable[[Sample], object]
Point = tuple[str, Test]
