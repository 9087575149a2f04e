import json
from dataclasses import replace

import pytest

from ane_cosim import Session, run_in
from ane_cosim.performance.bare_loop import BARE_MAIN, bare_rate
from ane_cosim.performance.figure import Figure
from ane_cosim.performance.hardware import HARDWARE_FIGURES, hardware_figures
from ane_cosim.performance.timing import run_timed
from ane_cosim.performance.workloads import convolution
from ane_cosim.session import engine_design
from ane_cosim.sim import verilator
from ane_golden import ToolError, place
from ane_hdl import PRESETS


def test_m1_meets_its_cycle_targets():
    # The comparison with one core needs a second large build; `make bench` has it.
    names = [name for name in HARDWARE_FIGURES if name != "cores"]
    figures = list(hardware_figures(PRESETS["m1"], names, simulator="verilator"))
    assert {figure.name: figure.met for figure in figures} == dict.fromkeys(names, True)


def test_a_figure_can_miss_its_target():
    figure = Figure(name="n", what="w", value=2, unit="x")
    assert figure.met is None
    assert [replace(figure, at_least=n).met for n in (2, 3)] == [True, False]
    assert [replace(figure, at_most=n).met for n in (1, 2)] == [False, True]


def test_a_sweep_shows_a_copy_bound_by_bandwidth(anesim, tmp_path):
    options = "--preset small --workload max_pool_stride2 --sweep bandwidth=2,4 --plot sweep.svg"
    slow, fast = json.loads(anesim("bench", *options.split(), "--json").stdout)["points"]
    assert (slow["bandwidth"], fast["bandwidth"]) == (2, 4)
    assert slow["cycles"] >= 64 * 56 * 56 * 2 / 2
    assert slow["cycles"] / fast["cycles"] == pytest.approx(2, rel=0.1)
    assert "DRAM bytes a cycle" in (tmp_path / "sweep.svg").read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--sweep speed=1", "cores, lanes, bandwidth"),
        ("--sweep cores=1,x", "AXIS=N,N"),
        ("--sweep cores=0", "cores must be"),
        ("--sweep bandwidth=0", "at least 1 byte"),
        ("--sweep bandwidth=128", "bus_bytes must be"),
        ("--sweep cores=1 --workload nothing", "no workload"),
        ("--sweep cores=1 --workload conv3x3_int8 --preset nano --backend estimate", "int8"),
        ("--sweep cores=1 --plot a.doc", "must end in"),
        ("--plot a.svg", "--sweep"),
        ("simulation --sim icarus", "Verilator"),
    ],
)
def test_bad_options_are_refused_before_any_build(anesim, options, cause):
    assert cause in anesim("bench", *options.split(), status=2).stderr


@pytest.mark.long
def test_the_bare_loop_takes_as_many_cycles_as_cocotb():
    config, layer = PRESETS["tiny"], convolution((4, 8, 8), 3)
    design = replace(engine_design(config), main=BARE_MAIN, optimisation="-O0")
    with Session(config, simulator="verilator", design=design, runner=run_timed) as session:
        cycles = run_in(session, layer.program, layer.inputs).cycles
        [executable] = verilator.command(
            session.simulator, design, design.verilog(), trace=False, on_build=lambda: None
        )
    image = place(layer.program, layer.inputs)
    assert bare_rate(executable, image, bus_bytes=config.bus_bytes, cycle_limit=cycles + 4) > 0
    with pytest.raises(ToolError):
        bare_rate(executable, image, bus_bytes=config.bus_bytes, cycle_limit=cycles - 4)
