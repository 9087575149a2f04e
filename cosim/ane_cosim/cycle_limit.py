"""How long a job may take before it counts as hung."""

from collections.abc import Iterable

from ane_cosim.host import DramTiming
from ane_golden import Task
from ane_hdl.config import Config

_JOB_CYCLES = 20_000
_TASK_CYCLES = 10_000
_MARGIN = 4


def default_cycle_limit(tasks: Iterable[Task], config: Config, dram: DramTiming) -> int:
    """Several times what a machine would need that overlapped nothing and used a single core."""
    slowdown = -(-config.bus_bytes // (dram.bytes_per_cycle or config.bus_bytes))
    access = dram.latency + 8 * slowdown
    total = _JOB_CYCLES + 100 * access
    for task in tasks:
        groups, channels, rows, columns = task.out_shape
        _, _, inputs, height, width = task.stored_kernel_shape
        steps = inputs * height * width if task.on_cores else height * width if task.pools else 1
        channels *= task.spread
        tiles = groups * rows * -(-columns // config.lanes)
        elements = sum(tensor.size for tensor in (*task.tensors().values(), task.result))
        total += _TASK_CYCLES + _MARGIN * access * (tiles * channels + elements)
        total += _MARGIN * tiles * channels * steps * (slowdown + 3 * config.lanes + access // 8)
    return total
