"""The area of the units that an engine's numerics change."""

from dataclasses import replace
from pathlib import Path

from ane_cosim.models.exploring import Area
from ane_cosim.sim import cache
from ane_cosim.sim.tools import find_synthesis_tool
from ane_cosim.sim.units import Unit
from ane_fpga.synthesis import flow
from ane_fpga.synthesis.toolchain import toolchain
from ane_golden import Numerics
from ane_hdl.config import PRESETS
from ane_hdl.verilog import emit


def unit_areas(numerics: Numerics) -> Area:
    """As `anesim synth --preset fpga --unit NAME --no-route` gives them. They are cached."""

    def luts(unit: Unit) -> int:
        modules = emit(unit.block(replace(PRESETS["fpga"], numerics=numerics)))

        def measure(entry: Path) -> None:
            with toolchain(["yosys"], None, None) as tools:
                resources = flow.map_to_ecp5(tools, modules, flatten=False)
            (entry / "luts").write_text(str(resources.lut4))

        yosys = find_synthesis_tool("yosys")
        steps = flow.ecp5_steps("", flatten=False, crowded=False)
        entry = cache.entry_path("area", yosys, yosys.stat().st_mtime, steps, modules)
        return int((cache.ensure(entry, measure) / "luts").read_text())

    return Area(
        lane=luts(Unit.LANE), full_lane=luts(Unit.FULL_LANE), activation=luts(Unit.ACTIVATION)
    )
