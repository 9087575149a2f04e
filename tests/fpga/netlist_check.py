"""The `tiny` engine as Yosys's generic gates, under cocotb. It takes minutes: `make netlist`."""

from dataclasses import dataclass

import pytest

from ane_cosim import Session, run_in
from ane_cosim.session import engine_design
from ane_cosim.sim.design import Design
from ane_fpga.bundle.program import built_in_program, pattern_inputs
from ane_fpga.synthesis.toolchain import toolchain
from ane_golden.generator import random_case
from ane_hdl.config import PRESETS
from ane_hdl.engine import Engine
from ane_hdl.verilog import emit

TINY = PRESETS["tiny"]
# `synth`, less `memory_map`: as flip-flops, the memories would be several times all the logic.
SYNTH = [
    "synth -top ane_engine -noshare -run :fine",
    *("opt -fast -full", "opt -full", "techmap", "opt -fast", "abc", "opt -fast"),
]
CHECKS = ["check -assert", "select -assert-none t:$*latch* t:$_DLATCH* t:$_SR_* t:$sr"]


@dataclass(frozen=True, kw_only=True)
class Gates(Design):
    """The usual harness, with `netlist` in place of the modules called `replaced`."""

    netlist: str
    replaced: tuple[str, ...]

    def verilog(self):
        harness = {k: text for k, text in super().verilog().items() if k not in self.replaced}
        return harness | {"netlist": self.netlist}


@pytest.fixture(scope="module")
def gates():
    modules = emit(Engine(TINY))
    # Icarus is very slow at vectors that are driven a bit at a time.
    write = ["splitnets", "opt_clean -purge", "write_verilog -noattr gates.v"]
    with toolchain(["yosys"], None, None) as tools:
        (tools.folder / "rtl.v").write_text("\n".join(modules.values()))
        tools.run("yosys", "-q", "-p", "; ".join(["read_verilog rtl.v", *SYNTH, *CHECKS, *write]))
        netlist = (tools.folder / "gates.v").read_text()
    harness = engine_design(TINY)
    return Gates(harness.factory, harness.arguments, netlist=netlist, replaced=tuple(modules))


def test_the_netlist_has_no_latch_and_matches_the_golden_model(gates):
    assert " * " not in gates.netlist, "a multiplier was not turned into gates"
    program = built_in_program()
    cases = [
        random_case(seed, max_steps=2, max_operations=300, max_elements=40) for seed in range(2)
    ]
    with Session(TINY, simulator="icarus", design=gates) as session:
        assert run_in(session, program, pattern_inputs(program)).match
        for case in cases:
            assert run_in(session, case.program, case.inputs).match
