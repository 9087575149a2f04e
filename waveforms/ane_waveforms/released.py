"""The golden model as version 0.1.0 had it, which is what that version's traces must match.

Its table interpolated exactly and rounded once, and it refused the modes that came later.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ane_golden import Fault, Format, Memory, Submission, Table, Task, TaskFault, TaskRun
from ane_golden.checks import address_of
from ane_golden.cores import CoreTask
from ane_golden.execution import to_stored
from ane_golden.fp16 import Array, Values, operand
from ane_golden.migration import MigratingMachine
from ane_golden.regmap.modes import (
    TABLE_SEGMENTS,
    OpMode,
    ResultMode,
    SourceMode,
    TableShape,
    TableWord,
)

_LATER_SHAPES = (TableShape.FRACTION, TableShape.FLOOR, TableShape.LOG2)
_NO_SUCH_FORMAT, _NO_SUCH_TYPE = 3, 7


class _ExactTable(Table):
    def _beyond(self, x: Values, position: Values) -> tuple[Array, Array]:
        return position < 0, position >= TABLE_SEGMENTS

    def _unclamped(self, x: Values) -> Values:
        position, power = self._position(x)
        inside = np.clip(position, 0, TABLE_SEGMENTS)
        segment = np.minimum(inside.astype(np.intp), TABLE_SEGMENTS - 1)
        samples = operand(self.samples)
        # From the sample nearer to zero the fraction has 11 bits, so its product is exact.
        anchor = segment + (x < 0)
        rise = (inside - anchor) * (samples[segment + 1] - samples[segment])
        value = _sum_toward_zero(samples[anchor], rise) * 2.0**power
        words = (TableWord.LEFT_SLOPE, TableWord.RIGHT_SLOPE)
        for word, region in zip(words, self._beyond(x, position), strict=True):
            slope, intercept = operand(self.words[word : word + 2])
            value = np.where(region, _sum_toward_zero(slope * x, intercept), value)
        return np.asarray(value)


def _sum_toward_zero(a: Values, b: Values) -> Values:
    """`a + b` truncated to float64, which ties-away rounding cannot tell from the exact sum."""
    total = a + b
    b_part = total - a
    error = (a - (total - b_part)) + (b - b_part)  # Knuth's two-sum
    return np.where(error * total < 0, np.nextafter(total, 0), total)


def _uses_later_mode(task: Task) -> bool:
    later_weights = (task.kernel_format != Format.FP16) != task.integer_mode
    return any(
        (
            task.source1_mode == SourceMode.CHAINED or task.result_mode == ResultMode.CHAINED,
            task.source1_mode != SourceMode.L2 and task.source_interleave != 1,
            task.result_mode != ResultMode.L2 and task.result_interleave != 1,
            task.on_cores and (task.upsample != (1, 1) or task.op_mode == OpMode.PRODUCT),
            task.stores_weights and (later_weights or task.palette != task.mask_only),
        )
    )


class ReleasedMachine(MigratingMachine):
    def _fetch(self, memory: Memory, address: int, words: int) -> Task:
        """A later mode becomes one that is still refused, and so faults at the same stage."""
        task = super()._fetch(memory, address, words)
        if task.pools:
            return task.replace(task_type=_NO_SUCH_TYPE)
        if _uses_later_mode(task):
            return task.replace(result_format=_NO_SUCH_FORMAT)
        # Source 2 was read without interleave, whatever the field said.
        return task.replace(source_interleave=1)

    def steps(self, memory: Memory, submission: Submission) -> Iterator[TaskRun]:
        for run in super().steps(memory, submission):
            yield self._with_exact_table(run, memory, submission) if run.task.has_table else run

    def _with_exact_table(self, run: TaskRun, memory: Memory, submission: Submission) -> TaskRun:
        task, source = run.task, run.sources[0]
        tables = [_ExactTable(table.data) for table in run.coefficients.tables]
        if any(table.shape in _LATER_SHAPES or table.k < 0 for table in tables):
            raise TaskFault(Fault.UNIMPLEMENTED_MODE, "a table of a later version").at(run.index)
        assert source is not None
        coefficients = replace(run.coefficients, tables=tables)
        cores = CoreTask(task, np.broadcast_to(source, task.in_shape), coefficients)
        stored, tensor = to_stored(cores.run()[0], task.result), task.result
        if tensor.in_l2:
            tensor.write(stored, self.l2)
        else:
            origin = address_of(tensor, submission.bars) - tensor.offset - memory.base
            tensor.write(stored, memory.data, origin)
        return replace(run, result=stored, cores=cores)
