"""cocotb's own flow, in an export's tb/cocotb."""

from xml.etree import ElementTree

import pytest

from ane_fpga import Unit, export
from ane_hdl import PRESETS

SHORT_TESTS = {
    Unit.ENGINE: "sums_saturate",
    Unit.FULL_LANE: "dot_product",
    Unit.ACTIVATION: "clamps",
    Unit.CORE: "decoded_convolution",
}


@pytest.fixture
def exported(tmp_path):
    def folder(unit):
        export(tmp_path / "my export", PRESETS["tiny"], unit, prefix="npu_")
        return tmp_path / "my export" / "tb" / "cocotb"

    return folder


def verdicts(folder):
    cases = ElementTree.parse(folder / "results.xml").iter("testcase")
    return {
        case.get("name"): case.find("failure") is None
        for case in cases
        if case.find("skipped") is None
    }


@pytest.mark.parametrize("unit", SHORT_TESTS)
def test_each_unit_passes_a_chosen_test_on_icarus(exported, tool, unit):
    folder, name = exported(unit), SHORT_TESTS[unit]
    tool("make", "SIM=icarus", f"COCOTB_TEST_FILTER={name}", cwd=folder)
    assert verdicts(folder) and all(name in case and ok for case, ok in verdicts(folder).items())


@pytest.mark.parametrize(("simulator", "waves"), [("icarus", "*.fst"), ("verilator", "dump.vcd")])
def test_the_seed_and_waves(exported, tool, tmp_path, simulator, waves):
    folder, options = exported(Unit.ACCUMULATOR), [f"SIM={simulator}", "WAVES=1"]
    if simulator == "verilator":
        assert "add SIM_BUILD=" in tool("make", *options, cwd=folder, status=None)
        options += [f"SIM_BUILD={tmp_path}/build", "BUILD_ARGS=OPT_FAST=-O0 OPT_GLOBAL=-O0"]
    assert "module with 77" in tool(
        "make", *options, "COCOTB_RANDOM_SEED=77", "COCOTB_TEST_FILTER=sign", cwd=folder
    )
    assert list(verdicts(folder).values()) == [True, True]
    assert next(folder.rglob(waves)).stat().st_size > 1000


def test_a_users_failing_test_fails_make(exported, tool):
    folder = exported(Unit.ACCUMULATOR)
    (folder / "mine.py").write_text("import cocotb\n@cocotb.test\nasync def no(dut): assert False")
    tool("make", "COCOTB_TEST_MODULES=mine", cwd=folder, status=None)
    assert verdicts(folder) == {"no": False}
