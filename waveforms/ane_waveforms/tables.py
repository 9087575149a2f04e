"""A traced task's activation table, and what the hardware made of it."""

import os

from ane_golden import Format, InputError, Table
from ane_waveforms.derivation import golden_task, outputs_of
from ane_waveforms.readings import table_of
from ane_waveforms.trace import Trace


def traced_table(
    trace: Trace, task: int, stimulus: str | os.PathLike[str] | None = None
) -> tuple[Table, list[tuple[int, int]]]:
    """Channel 0's table, and the FP16 bits that went into it and came out, if they were traced."""
    run = golden_task(trace, task, stimulus)
    if not run.task.has_table:
        raise InputError(f"task {task} has no activation table: choose another with --task")
    table, points = table_of(run, 0), set()
    if run.task.result_format == Format.FP16 and "readout.valid" in trace.widths:
        for output in outputs_of(trace, task, run):
            x, y = (output.stages.get(f"{stage}.value") for stage in ("readout", "result"))
            if x and y and table_of(run, output.element[1]) == table:
                points.add((int(x[1]), int(y[1])))
    return table, sorted(points)
