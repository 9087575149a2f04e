"""How fast the models run. Every ratio compares processor times taken in the same run."""

import tracemalloc
from collections.abc import Iterator
from dataclasses import dataclass, replace

from ane_cosim.host import DramTiming, HostJob
from ane_cosim.performance.bare_loop import BARE_MAIN, bare_rate
from ane_cosim.performance.figure import Figure
from ane_cosim.performance.timing import (
    Duration,
    empty_cache,
    peak_bytes,
    run_timed,
    stopwatch,
    time_cycles,
)
from ane_cosim.performance.workloads import WORKLOADS, BuiltWorkload, convolution
from ane_cosim.progress import Progress
from ane_cosim.runner import run_in
from ane_cosim.session import DEFAULT_SECONDS, Session, engine_design, request_for
from ane_cosim.sim import verilator
from ane_cosim.sim.design import Design
from ane_cosim.sim.simulation import Simulation
from ane_cosim.sim.tools import find_simulator
from ane_golden import MismatchError, place, run_program
from ane_hdl.config import PRESETS, Config

_REPEATS = 3
_ARRAY_CYCLES = 30_000
_SMALL, _TENFOLD = (64, 16, 64), (64, 160, 64)
_STOCK_CONFIG = PRESETS["small"]
"""At 4 x 128 the stock flow writes 600 MB of C++, and would need about an hour to build."""
_STOCK_LAYER = (16, 16, 32)


@dataclass(frozen=True)
class _Cost:
    seconds: float
    bytes: int


def _build(design: Design, progress: Progress) -> tuple[Duration, str]:
    progress.stage(f"Building {design.factory.partition(':')[2]} from cold")
    with stopwatch() as duration:
        command = verilator.command(
            find_simulator("verilator"),
            design,
            design.verilog(),
            trace=False,
            on_build=lambda: None,
        )
    return duration, command[0]


def _timed(session: Session, layer: BuiltWorkload) -> tuple[int, float]:
    result = run_in(session, layer.program, layer.inputs)
    return result.cycles or 0, result.sim_seconds or 0.0


def _golden(layer: BuiltWorkload) -> _Cost:
    seconds = []
    for _ in range(_REPEATS):
        with stopwatch() as duration:
            run_program(layer.program, layer.inputs)
        seconds.append(duration.processor)
    tracemalloc.start()
    try:
        run_program(layer.program, layer.inputs)
        return _Cost(min(seconds), tracemalloc.get_traced_memory()[1])
    finally:
        tracemalloc.stop()


def _ratio(name: str, what: str, top: float, bottom: float, **target: float) -> Figure:
    details = {"numerator": top, "denominator": bottom}
    return Figure(name=name, what=what, value=top / bottom, unit="x", details=details, **target)


def simulation_figures(config: Config, progress: Progress) -> Iterator[Figure]:
    """The targets are those of the `m1` preset; another configuration gets figures without."""
    with empty_cache():
        for figure in _simulation_figures(config, progress):
            yield (
                figure if config == PRESETS["m1"] else replace(figure, at_least=None, at_most=None)
            )


def _simulation_figures(config: Config, progress: Progress) -> Iterator[Figure]:
    design, layer = replace(engine_design(config), main=BARE_MAIN), WORKLOADS["conv3x3"].build()
    build, executable = _build(design, progress)
    yield Figure(
        name="build",
        what="a cold build",
        value=build.processor,
        unit="processor seconds",
        details={"wall_seconds": build.wall},
    )

    def session() -> Session:
        return Session(
            config, simulator="verilator", progress=progress, design=design, runner=run_timed
        )

    array_design = replace(
        engine_design(config), factory="ane_cosim.performance.bare_array:BareArray"
    )
    image = place(layer.program, layer.inputs)
    cocotb, bare, array = 0.0, 0.0, 0.0
    with session() as engine, Simulation(array_design, engine.simulator) as lanes:
        # In turn, and the best of each, so that a disturbance does not fall on one side.
        for _ in range(_REPEATS):
            cycles, seconds = _timed(engine, layer)
            cocotb = max(cocotb, cycles / seconds)
            rate = bare_rate(executable, image, bus_bytes=config.bus_bytes, cycle_limit=2 * cycles)
            bare = max(bare, rate)
            seconds = lanes.call(time_cycles, _ARRAY_CYCLES, seconds=DEFAULT_SECONDS)
            array = max(array, _ARRAY_CYCLES / seconds)
    yield Figure(name="rate", what="under cocotb, lanes busy", value=cocotb, unit="cycles a second")
    yield _ratio("cocotb", "cocotb against a bare C++ loop", cocotb, bare, at_least=0.85)
    yield _ratio("array", "the engine against its bare MAC array", cocotb, array, at_least=0.6)
    golden = _golden(layer).seconds
    yield _ratio("golden", "golden model against the RTL", cycles / cocotb, golden, at_least=4)

    costs: dict[str, list[_Cost]] = {"golden": [], "rtl": []}
    for shape in (_SMALL, _TENFOLD):
        layer = convolution(shape, 3)
        costs["golden"].append(_golden(layer))
        with session() as engine:
            _, seconds = _timed(engine, layer)
            peak = engine.simulation.call(peak_bytes, seconds=DEFAULT_SECONDS)
        costs["rtl"].append(_Cost(seconds, peak))
    for model, (small, large) in costs.items():
        what = f"ten times the pixels, {model}"
        yield _ratio(f"{model}_time", f"{what} time", large.seconds, small.seconds, at_most=11)
        yield _ratio(f"{model}_memory", f"{what} memory", large.bytes, small.bytes, at_most=11)


def stock_figures(progress: Progress) -> Iterator[Figure]:
    """This project's flow against the untuned one, on the `small` engine."""
    from ane_cosim.performance.stock_flow import run_stock

    config, layer = _STOCK_CONFIG, convolution(_STOCK_LAYER, 3)
    image = place(layer.program, layer.inputs)
    with (
        empty_cache(),
        Session(config, simulator="verilator", progress=progress, runner=run_timed) as session,
    ):
        tuned_build, _ = _build(engine_design(config), progress)
        checked = session.check(image.memory, [request_for(image)])
    tuned, cycles = checked.record, checked.record.events[0].cycles

    progress.stage("Building the stock flow from cold")
    job = HostJob(
        image=place(layer.program, layer.inputs).memory.data.tobytes(),
        base=image.memory.base,
        requests=(request_for(image),),
        cycle_limit=2 * cycles,
        dram=DramTiming(),
    )
    stock_build, stock = run_stock(config, job)
    if checked.mismatch or (stock.image, stock.counters) != (tuned.image, tuned.counters):
        raise MismatchError("the stock flow, the tuned flow and the golden model do not all agree")
    rates = cycles / tuned.seconds, cycles / stock.seconds
    against = f"against the stock flow, at {config.cores} x {config.lanes}"
    yield _ratio("stock_rate", f"cycles a second {against}", *rates, at_least=3)
    builds = stock_build.processor, tuned_build.processor
    yield _ratio("stock_build", f"build speed {against}", *builds, at_least=5)
