"""What must hold of the counters that the golden model does not predict."""

from collections.abc import Sequence

import numpy as np

from ane_cosim.benches.plugin import CASE_SECONDS, require
from ane_cosim.driver import TaskCounters
from ane_cosim.host import Record
from ane_cosim.session import Session
from ane_cosim.stress.upsetting_host import count_transfers
from ane_golden import Image, Task
from ane_golden.activation import table_bytes
from ane_golden.coefficients import blocks_of
from ane_golden.regmap.modes import DMA_ALIGNMENT
from ane_golden.tensor import align
from ane_hdl.config import Config

_READS = ("descriptor_bytes", "kernel_bytes", "source_bytes")


def _working(counted: TaskCounters) -> int:
    stalls = counted.source_stalls + counted.kernel_stalls + counted.drain_stalls
    return counted.cycles - counted.setup_cycles - stalls


def _most_kernel_bytes(task: Task, config: Config) -> float:
    """Each block is read once, unless KMem has to let part of one go."""
    sizes = [align(block.size, DMA_ALIGNMENT) for block in blocks_of(task)]
    if max(sizes, default=0) > config.kmem_bytes // 2:
        return np.inf
    return sum(sizes) + task.has_table * (1 << task.active_ne) * table_bytes(config.numerics)


def require_bounds(session: Session, image: Image, record: Record) -> None:
    """`record` is of the session's last job. If the log has lost a task, nothing is checked."""
    config, chain = session.config, list(image.program.chain())
    if len(record.counters) < len(chain):
        return
    producer: list[Task] = []
    for counted, (offset, size, task) in zip(record.counters, chain, strict=True):
        fetched = align(offset % DMA_ALIGNMENT + size, DMA_ALIGNMENT)
        bounds: dict[str, tuple[int, float]] = {
            "descriptor_bytes": (fetched, fetched),
            "setup_cycles": (session.dram.latency, counted.cycles),
        }
        if not task.chains_result:  # the second task of a pair counts for both
            result, tasks = task.result, [*producer, task]
            stored = 0 if result.in_l2 else result.size
            by_dma = any({"source1", "source2"} & set(each.dma_roles) for each in tasks)
            kernels = sum(_most_kernel_bytes(each, config) for each in tasks)
            bounds |= {
                "kernel_bytes": (any(each.reads_blocks for each in tasks), kernels),
                "source_bytes": (0, np.inf if by_dma else 0),
                "result_bytes": (stored * result.dtype.itemsize, stored * config.bus_bytes),
                "drain_stalls": (1, counted.cycles),
            }
        for name, (least, most) in bounds.items():
            within = least <= getattr(counted, name) <= most
            require(within, f"{name} is not from {least:d} to {most} in {counted}")
        most_macs = 2 * config.cores * config.lanes * _working(counted)
        require(counted.macs <= most_macs, f"the stalls leave no time for the MACs in {counted}")
        producer = [task] * task.chains_result

    total = sum(counted.cycles for counted in record.counters)
    require(total <= record.events[0].cycles, "the tasks took longer than their submission")
    read = sum(getattr(counted, name) for counted in record.counters for name in _READS)
    beats, _ = session.simulation.call(count_transfers, seconds=CASE_SECONDS)
    require(read == beats * config.bus_bytes, f"{read} bytes were counted, in {beats} read beats")


def require_the_same_work(records: Sequence[Record]) -> None:
    """Of one program on several memories: a slower one adds stalls and setup, and nothing else."""
    for counts in zip(*(record.counters for record in records), strict=True):
        work = {(_working(each), each.source_bytes, each.result_bytes) for each in counts}
        require(len(work) == 1, f"another memory changed the work that was counted: {counts}")
