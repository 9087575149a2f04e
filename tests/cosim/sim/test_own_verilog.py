import pytest

from ane_cosim import Session, run
from ane_cosim.sim.own_verilog import replaced_modules
from ane_fpga import export
from ane_golden import InputError
from ane_hdl import PRESETS

OURS = {
    "top": "",
    "part": "module part (\n  input wire clk,\n  input wire [3:0] a,\n  output reg y = 1'd0\n);",
}


@pytest.fixture
def replace(tmp_path):
    def by(text):
        (tmp_path / "mine.v").write_text(text)
        return replaced_modules(OURS, [tmp_path / "mine.v"])

    return by


@pytest.mark.parametrize(
    "header",
    [
        "(clk, a, y)",
        "(input clk, input [$clog2(16)-1:0] a, /* z, */ output logic y = 0, output debug)",
        "#(parameter N = f(1, 2), M = {2'd0, 1'd1}) ((* keep *) input clk, [N:0] a, output y)",
        "(\n  input wire clk,\n  input wire signed [3:0] a,\n  output reg y\n)",
        "(`PORTS)",
    ],
)
def test_any_way_of_declaring_the_ports_is_taken(replace, header):
    assert replace(f"module part {header}; endmodule") == ["part"]


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("#(parameter a = 1) (clk, y /* , a */)", "lacks the port a"),
        ("(\n  input wire clk,\n  input wire [7:0] a,\n  output reg y\n)", "8 bits in a, not 4"),
    ],
)
def test_other_ports_are_refused(replace, header, cause):
    with pytest.raises(InputError, match=cause):
        replace(f"module part {header}; endmodule")


def test_the_small_lane_is_told_from_the_engines(anesim, tmp_path):
    small, full = (export(tmp_path / u, PRESETS["tiny"], u)[0] for u in ("lane", "full-lane"))
    for command in (
        ["regress", "--preset=tiny", "--verilog", small],
        ["synth", "--unit=full-lane", "--verilog", small],
        ["synth", "--unit=lane", "--verilog", full],
    ):
        assert "--unit full-lane" in anesim(*command, status=2).stderr
    assert Session(PRESETS["tiny"], verilog=[full]).replaced == ["ane_lane"]


@pytest.mark.parametrize(
    ("backend", "cause"), [("golden", "runs no Verilog"), ("cosim", "no module")]
)
def test_a_run_never_ignores_the_files(conv, tmp_path, backend, cause):
    (tmp_path / "mine.v").write_text("module other; endmodule")
    with pytest.raises(InputError, match=cause):
        run(conv[0], [conv[1]], PRESETS["tiny"], backend=backend, verilog=[tmp_path / "mine.v"])
