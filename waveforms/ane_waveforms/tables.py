"""A traced task's activation table, and what the hardware made of it."""

import os

from ane_golden import Format, InputError, Table
from ane_waveforms.derivation import TracedTask
from ane_waveforms.trace import Trace


def traced_table(
    trace: Trace, task: int, stimulus: str | os.PathLike[str] | None = None
) -> tuple[Table, list[tuple[int, int]]]:
    """Channel 0's table, and the FP16 bits that went into it and came out, if they were traced."""
    traced = TracedTask(trace, task, stimulus)
    run = traced.expected.cores
    if run is None or not run.task.has_table:
        raise InputError(f"task {task} has no activation table: choose another with --task")
    tables, points = traced.expected.tables, set()
    stage = "activation" if "activation.valid" in trace.widths else "result"
    usable = stage == "activation" or run.task.result_format == Format.FP16
    if usable and "readout.valid" in trace.widths:
        for output in traced.outputs():
            x, y = (output.stages.get(f"{name}.value") for name in ("readout", stage))
            if x and y and tables.get(output.element[1]) == tables[0]:
                points.add((int(x.bits), int(y.bits)))
    return tables[0], sorted(points)
