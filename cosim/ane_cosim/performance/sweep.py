"""One layer or network on many sizes of engine."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import cycle, groupby, product
from pathlib import Path

from ane_compiler import require_onnx
from ane_cosim.host import DramTiming
from ane_cosim.performance.workloads import WORKLOADS
from ane_cosim.progress import Progress
from ane_cosim.runner import check_fits, run_in
from ane_cosim.session import Session
from ane_golden import InputError, Program
from ane_golden.inputs import Inputs
from ane_golden.timing import Sizes, estimate_program
from ane_hdl.config import Config
from ane_waveforms.draw import chart, svg

_AXES = {"cores": "cores", "lanes": "lanes a core", "bandwidth": "DRAM bytes a cycle"}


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
    estimate: bool = False,
) -> Iterator[SweepPoint]:
    """An axis that is not given stays as in `config`.

    Cores and lanes need a build for each, unless the cycles are an `estimate`.
    """
    describe(workload)
    timings = [DramTiming(bytes_per_cycle=each) for each in bandwidths or [config.bus_bytes]]
    # DRAM cannot be faster than the bus, so the bus grows to the next power of two.
    bus_bytes = max([config.bus_bytes, *(1 << (each - 1).bit_length() for each in bandwidths)])
    configs = [
        replace(config, cores=core_count, lanes=lane_count, bus_bytes=bus_bytes)
        for core_count, lane_count in product(cores or [config.cores], lanes or [config.lanes])
    ]
    for each in configs:
        program, inputs = _build(workload, each)
        check_fits(program, each)
        macs = sum(task.macs for task in program.tasks())
        with (
            nullcontext()
            if estimate
            else Session(each, simulator=simulator, progress=progress) as session
        ):
            for dram in timings:
                if session:
                    session.dram = dram
                    cycles = run_in(session, program, inputs).cycles or 0
                else:
                    cycles = sum(e.cycles for e in estimate_program(program, Sizes.of(each, dram)))
                yield SweepPoint(
                    cores=each.cores,
                    lanes=each.lanes,
                    bandwidth=dram.bytes_per_cycle or bus_bytes,
                    cycles=cycles,
                    utilisation=macs / (each.cores * each.lanes * cycles),
                )


def describe(workload: str) -> str:
    if workload in WORKLOADS:
        return WORKLOADS[workload].description
    require_onnx()
    from ane_cosim.performance.networks.catalogue import NETWORKS

    if workload not in NETWORKS:
        names = ", ".join([*WORKLOADS, *NETWORKS])
        raise InputError(f"no workload is called {workload!r}: use {names}")
    return NETWORKS[workload].description


def _build(workload: str, config: Config) -> tuple[Program, Inputs]:
    if workload in WORKLOADS:
        layer = WORKLOADS[workload].build()
        return layer.program, layer.inputs
    from ane_compiler import compile_model
    from ane_cosim.performance.networks.catalogue import NETWORKS, example_inputs

    model = NETWORKS[workload].build()
    return compile_model(model, config=config).program, example_inputs(model)


def plot(points: Sequence[SweepPoint], title: str, path: Path) -> None:
    """Cycles against the axis with the most values, with a line for each setting of the others."""
    axis = max(_AXES, key=lambda name: len({getattr(point, name) for point in points}))

    def others(point: SweepPoint) -> tuple[tuple[int, str], ...]:
        return tuple((getattr(point, name), label) for name, label in _AXES.items() if name != axis)

    ordered = sorted(points, key=lambda point: (others(point), getattr(point, axis)))
    lines = {
        ", ".join(f"{n} {label}" for n, label in setting): list(line)
        for setting, line in groupby(ordered, others)
    }
    colours = dict(zip(lines, cycle(chart.COLOURS)))
    parts, top = chart.legend((colour, name) for name, colour in colours.items())
    marks = sorted({getattr(point, axis) for point in points})
    across = chart.Axis(marks[0] / 1.2, marks[-1] * 1.2, True, marks)
    panel = chart.Panel(top, 340, across, chart.Axis.decades(point.cycles for point in points))
    parts += panel.axes("cycles", _AXES[axis])
    for name, line in lines.items():
        x, y = [getattr(point, axis) for point in line], [point.cycles for point in line]
        parts += [panel.curve(x, y, colours[name]), *panel.dots(x, y, fill=colours[name], r=4)]
    chart.save(svg.document(chart.PAGE_WIDTH, panel.bottom + 44, title, parts), path)
