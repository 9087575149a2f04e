"""Both buses against cocotbext-axi's models, written by others, with stalls on every channel."""

from dataclasses import replace

import numpy as np
import pytest

from ane_cosim.benches.directed import PROGRAMS
from ane_cosim.benches.engine import EngineBench, random_inputs
from ane_cosim.benches.plugin import SimulatorPool, Tally, require
from ane_cosim.benches.settings import Settings
from ane_cosim.session import engine_design, request_for
from ane_golden import place

_PROGRAMS = ["conv3x3", "long_row", "stride2", "matmul_through_l2", "read_after_write"]
_PROGRAMS += ["elementwise", "layer_norm", "uint8_sparse"]


@pytest.fixture
def bare_engine(pool: SimulatorPool, settings: Settings, tally: Tally) -> EngineBench:
    if settings.simulator == "amaranth":
        pytest.skip("cocotbext-axi's bus models need Verilator or Icarus")
    from ane_cosim.benches.axi_host import run_between_models

    # Python sets the pace here, so the quickest build is the best.
    design = engine_design(settings.config, "ane_hdl.engine:Engine")
    design = replace(design, optimisation="-O0")
    return EngineBench(
        pool.session(design=design, runner=run_between_models), tally, pool.diagnoser
    )


@pytest.mark.parametrize("name", _PROGRAMS)
def test_axi(name: str, bare_engine: EngineBench, rng: np.random.Generator) -> None:
    program = PROGRAMS[name](rng)
    bare_engine.run(program, random_inputs(program, rng), seed=int(rng.integers(1 << 32)))


@pytest.mark.parametrize("role", ["source1", "result", "kernel"])
def test_axi_error(role: str, bare_engine: EngineBench, rng: np.random.Generator) -> None:
    """One DMA path meets SLVERR, and the engine then runs the same program properly."""
    program = PROGRAMS["conv3x3"](rng)
    image = place(program, random_inputs(program, rng))
    good = request_for(image)
    bars = list(good.bars)
    bars[getattr(program.tasks()[0], f"{role}_bar")] = image.memory.end
    checked = bare_engine.check(image.memory, [replace(good, bars=tuple(bars))])
    require(checked.record.fault, "nothing faulted")
    bare_engine.check(image.memory, [good], reset=False)
