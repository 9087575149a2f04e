"""Reads a whole run in one pass: its tasks, and how busy each part was over time."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ane_golden import Task, describe_task
from ane_golden.regmap.phase import Phase
from ane_waveforms import descriptors
from ane_waveforms.header import TraceHeader
from ane_waveforms.lanes import Lanes, LaneStep
from ane_waveforms.trace import State, Trace, Window
from ane_waveforms.values import SATURATIONS, Radix, show

MAX_EVENTS = 100
"""The saturation events that are kept; all are counted."""
MAX_BINS = 4096
DMA_PATHS = ("descriptor", "kernel", "source", "result")
READ_PATHS = ("descriptor", "kernel", "source", "source")
"""By AXI id. The last reads the other source of a chained pair."""
STALLS = ("source", "kernel", "drain")

_BUS = ("rvalid", "rready", "rid", "wvalid", "wready")
_NAMES = (
    *(f"task.{name}" for name in ("number", "phase", "fault", "address")),
    *(f"activity.{name}" for name in ("macs", "saturated", "cores")),
    *(f"activity.{name}_stall" for name in STALLS),
    *(f"dram.m_axi_{name}" for name in _BUS),
)


@dataclass
class TaskSummary:
    """Counted from the trace in the way that the hardware's counters count."""

    number: int
    address: int
    first_cycle: int
    whole: bool = False
    """The trace has both its start and its end."""
    descriptor: Task | None = None
    """None if the trace does not show it fetched."""
    fault: str | None = None
    phases: list[tuple[str, int]] = field(default_factory=list)
    """In order, each with its cycles."""
    macs: int = 0
    saturated: int = 0
    stalls: dict[str, int] = field(default_factory=lambda: dict.fromkeys(STALLS, 0))
    dma_bytes: dict[str, int] = field(default_factory=lambda: dict.fromkeys(DMA_PATHS, 0))

    @property
    def cycles(self) -> int:
        return sum(cycles for _, cycles in self.phases)

    @property
    def description(self) -> str:
        what = describe_task(self.descriptor) if self.descriptor else "not decoded"
        return what + (f"; FAULT {self.fault}" if self.fault else "")

    def cycles_in(self, *phases: Phase) -> int:
        names = {phase.name for phase in phases}
        return sum(cycles for name, cycles in self.phases if name in names)


@dataclass(frozen=True)
class Saturation:
    """A traced lane's sum becoming infinite; or, with no lanes traced, such sums being read out."""

    cycle: int
    task: int
    signal: str
    value: str


@dataclass
class Activity:
    """For each row, its busy cycles in each bin of `width` cycles, from cycle `start`."""

    start: int = 0
    width: int = 1
    bins: list[Counter[str]] = field(default_factory=list)

    def add(self, cycle: int, rows: list[str]) -> None:
        while (index := (cycle - self.start) // self.width) >= MAX_BINS:
            bins = self.bins
            self.bins = [sum(bins[at : at + 2], Counter()) for at in range(0, len(bins), 2)]
            self.width *= 2
        while len(self.bins) <= index:
            self.bins.append(Counter())
        self.bins[index].update(rows)


@dataclass
class Summary:
    origin: TraceHeader
    first_cycle: int = 0
    last_cycle: int = -1
    tasks: list[TaskSummary] = field(default_factory=list)
    saturations: list[Saturation] = field(default_factory=list)
    saturation_count: int = 0
    activity: Activity = field(default_factory=Activity, repr=False)

    def busy_lanes(self, task: TaskSummary) -> float:
        """Useful MACs / (lanes x cycles). 8-bit work can reach 2."""
        return task.macs / max(self.origin.cores * self.origin.lanes * task.cycles, 1)

    def as_json(self) -> dict[str, Any]:
        tasks = [
            vars(task)
            | {
                "descriptor": task.descriptor and descriptors.fields_of(task.descriptor),
                "description": task.description,
                "cycles": task.cycles,
                "busy_lanes": self.busy_lanes(task),
            }
            for task in self.tasks
        ]
        return {
            **{name: getattr(self.origin, name) for name in ("simulator", "cores", "lanes")},
            "first_cycle": self.first_cycle,
            "last_cycle": self.last_cycle,
            "complete": self.origin.end == "complete" and self.last_cycle == self.origin.last_cycle,
            "cycles": sum(task.cycles for task in self.tasks),
            "tasks": tasks,
            "saturations": [vars(event) for event in self.saturations],
            "saturation_count": self.saturation_count,
        }


def summarise(trace: Trace, window: Window | None = None, task: int | None = None) -> Summary:
    """Memory grows with the number of tasks, and not with the number of cycles."""
    summary, lanes = Summary(trace.engine()), Lanes(trace)
    saturated: dict[tuple[int, str, int], list[int]] = {}
    for cycle, state, _ in trace.cycles([*_NAMES, *descriptors.names(trace), *lanes.names], window):
        if task is not None and state["task.number"] > task:
            break
        if task is not None and (state["task.number"] < task or not state["task.phase"]):
            continue
        if summary.last_cycle < 0:
            summary.first_cycle = summary.activity.start = cycle
        summary.last_cycle = cycle
        _count(summary, cycle, state)

        events: list[tuple[str, str]] = []
        for step in lanes.feed(cycle, state):
            events += _new_saturations(step, lanes.traced[step.core], saturated)
        if state["activity.saturated"] and not lanes.traced:
            events.append(("activity.saturated", str(state["activity.saturated"])))
        summary.saturation_count += len(events)
        for signal, value in events[: MAX_EVENTS - len(summary.saturations)]:
            summary.saturations.append(Saturation(cycle, state["task.number"], signal, value))
    return summary


def _new_saturations(
    step: LaneStep, lanes: list[int], held: dict[tuple[int, str, int], list[int]]
) -> Iterator[tuple[str, str]]:
    key = step.core, step.mac, step.slot
    before = [0] * len(lanes) if step.first else held.get(key, step.saturations)
    held[key] = step.saturations
    if any(step.saturations):
        for lane, was, now in zip(lanes, before, step.saturations, strict=True):
            if now and not was:
                yield f"core{step.core}.lane{lane}.saturated{step.mac}", SATURATIONS[min(now, 2)]


def _count(summary: Summary, cycle: int, state: State) -> None:
    phase, number, tasks = state["task.phase"], state["task.number"], summary.tasks
    current = tasks[-1] if tasks and tasks[-1].number == number else None
    if phase in (Phase.IDLE, Phase.NEXT, Phase.REPORT):
        if current and phase == Phase.REPORT and not state["task.fault"]:
            tasks.pop()  # a submission of no tasks
        elif current and phase != Phase.IDLE:
            current.whole = current.phases[0][0] == Phase.START.name
            current.fault = (
                show(state["task.fault"], 3, Radix.FAULT) if state["task.fault"] else None
            )
        return
    if current is None:
        tasks.append(current := TaskSummary(number, state["task.address"], cycle))
    if current.descriptor is None and phase in descriptors.DECODED:
        current.descriptor = descriptors.task_in(state, summary.origin)
    name = show(phase, 4, Radix.PHASE)
    so_far = current.phases.pop()[1] if current.phases and current.phases[-1][0] == name else 0
    current.phases.append((name, so_far + 1))
    current.macs += state["activity.macs"]
    current.saturated += state["activity.saturated"]

    stalls = [s for s in STALLS if state[f"activity.{s}_stall"]] if phase == Phase.RUN else []
    stalls += ["drain"] if phase == Phase.SETTLE else []
    paths = ["result"] if state["dram.m_axi_wvalid"] and state["dram.m_axi_wready"] else []
    if state["dram.m_axi_rvalid"] and state["dram.m_axi_rready"]:
        paths.append(READ_PATHS[state["dram.m_axi_rid"]])
    for stall in stalls:
        current.stalls[stall] += 1
    for path in paths:
        current.dma_bytes[path] += summary.origin.bus_bytes
    cores = state["activity.cores"]
    rows = [f"core {core}" for core in range(cores.bit_length()) if cores >> core & 1]
    rows += [f"{path} DMA" for path in paths] + [f"{stall} stall" for stall in stalls]
    summary.activity.add(cycle, rows)
