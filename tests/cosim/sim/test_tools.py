import pytest

from ane_cosim.sim.tools import find_simulator
from ane_golden import InputError, ToolError


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Puts a script that prints `reply` in the only folder that is searched."""
    monkeypatch.setenv("ANESIM_TOOL_PATH", str(tmp_path))

    def script(name, reply=""):
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{reply}'\n")
        (tmp_path / name).chmod(0o755)

    return script


def test_both_simulators_are_installed():
    assert find_simulator().name == "verilator"
    assert find_simulator("icarus").path.exists()


def test_missing(install):
    with pytest.raises(ToolError, match=r"verilator was not found.*conda-forge"):
        find_simulator("verilator")
    assert find_simulator().name == "amaranth"


def test_too_old_is_passed_over(install):
    install("verilator", "Verilator 5.006 2023-01-22")
    install("iverilog", "Icarus Verilog version 11.0 (stable)")
    install("vvp")
    with pytest.raises(ToolError, match=r"5\.006 .* too old.*5\.036"):
        find_simulator("verilator")
    assert find_simulator().name == "icarus"


def test_broken(install):
    install("iverilog", "no such luck")
    with pytest.raises(ToolError, match="gives no version"):
        find_simulator("icarus")


def test_unknown():
    with pytest.raises(InputError, match="verilator, icarus, amaranth"):
        find_simulator("questa")
