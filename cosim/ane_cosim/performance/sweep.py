"""One layer on many sizes of engine."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, product
from pathlib import Path

from ane_cosim.host import DramTiming
from ane_cosim.performance.workloads import WORKLOADS
from ane_cosim.progress import Progress
from ane_cosim.runner import run_in
from ane_cosim.session import Session
from ane_golden import InputError, atomic_path
from ane_golden.tools import missing_extra
from ane_hdl.config import Config

_AXES = {"cores": "cores", "lanes": "lanes a core", "bandwidth": "DRAM bytes a cycle"}
_PLOT_FORMATS = (".svg", ".png", ".pdf")


@dataclass(frozen=True, kw_only=True)
class SweepPoint:
    cores: int
    lanes: int
    bandwidth: int
    cycles: int
    utilisation: float


def sweep(
    workload: str,
    config: Config,
    *,
    cores: Sequence[int] = (),
    lanes: Sequence[int] = (),
    bandwidths: Sequence[int] = (),
    simulator: str | None = None,
    progress: Progress | None = None,
) -> Iterator[SweepPoint]:
    """An axis that is not given stays as in `config`. Cores and lanes need a build for each."""
    if workload not in WORKLOADS:
        raise InputError(f"no workload is called {workload!r}: use {', '.join(WORKLOADS)}")
    timings = [DramTiming(bytes_per_cycle=each) for each in bandwidths or [config.bus_bytes]]
    # DRAM cannot be faster than the bus, so the bus grows to the next power of two.
    bus_bytes = max([config.bus_bytes, *(1 << (each - 1).bit_length() for each in bandwidths)])
    configs = [
        replace(config, cores=core_count, lanes=lane_count, bus_bytes=bus_bytes)
        for core_count, lane_count in product(cores or [config.cores], lanes or [config.lanes])
    ]
    layer = WORKLOADS[workload].build()
    for each in configs:
        with Session(each, simulator=simulator, progress=progress) as session:
            for session.dram in timings:
                result = run_in(session, layer.program, layer.inputs)
                yield SweepPoint(
                    cores=each.cores,
                    lanes=each.lanes,
                    bandwidth=session.dram.bytes_per_cycle or bus_bytes,
                    cycles=result.cycles or 0,
                    utilisation=result.utilisation or 0.0,
                )


def check_plot(path: Path) -> None:
    """Refuse, before the sweep, a plot that could not be written after it."""
    if path.suffix.lower() not in _PLOT_FORMATS:
        raise InputError(f"a plot's name must end in {' or '.join(_PLOT_FORMATS)}, not {path.name}")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: its folder does not exist")
    try:
        import matplotlib  # noqa: F401
    except ImportError as error:
        raise missing_extra("A plot", "plot", error) from None


def plot(points: Sequence[SweepPoint], title: str, path: Path) -> None:
    """Cycles against the axis with the most values, with a line for each setting of the others."""
    from matplotlib.figure import Figure

    axis = max(_AXES, key=lambda name: len({getattr(point, name) for point in points}))

    def others(point: SweepPoint) -> tuple[tuple[int, str], ...]:
        return tuple((getattr(point, name), label) for name, label in _AXES.items() if name != axis)

    figure = Figure(figsize=(6.4, 4), layout="constrained")
    chart = figure.subplots()
    ordered = sorted(points, key=lambda point: (others(point), getattr(point, axis)))
    for setting, line in groupby(ordered, others):
        values, cycles = zip(*((getattr(point, axis), point.cycles) for point in line), strict=True)
        chart.loglog(values, cycles, "o-", label=", ".join(f"{n} {label}" for n, label in setting))
    ticks = sorted({getattr(point, axis) for point in points})
    chart.set_xticks(ticks, [str(tick) for tick in ticks])
    chart.set_xticks([], minor=True)
    chart.set(title=title, xlabel=_AXES[axis], ylabel="cycles")
    chart.grid(alpha=0.3, which="both")
    chart.legend()
    with atomic_path(path) as staging:
        figure.savefig(staging, format=path.suffix[1:].lower())
