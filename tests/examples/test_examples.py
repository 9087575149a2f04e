import re
import runpy
from pathlib import Path

import pytest

from networks.reference import cosine

EXAMPLES = Path(__file__).parents[2] / "examples"
LANE = EXAMPLES / "own_lane" / "my_lane.v"
ON_ICARUS = ("regress", "--sim=icarus", "--verilog")
CASES = ("-k", "test_lane or (test_directed and conv1x1)")


def test_a_users_lane_passes_alone_and_in_the_engine(anesim):
    assert "your ane_lane" in anesim(*ON_ICARUS, LANE, *CASES).stdout


def test_a_bug_in_a_users_lane_fails_in_both(anesim, tmp_path):
    text = LANE.read_text().replace("exponents < 14", "exponents < 29")
    (tmp_path / "my lane.v").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    done = anesim(*ON_ICARUS, "my lane.v", *CASES, "--preset=tiny", status=1)
    assert "FAILED test_directed" in done.stdout and "FAILED test_lane" in done.stdout
    assert "my lane.v" in done.stdout


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("// module ane_lane\nmodule my_lane; endmodule", [], "defines no module of the engine"),
        ("module ane_engine; endmodule", [], "cannot be replaced"),
        (None, [], "cannot read"),
        ("module ane_lane; endmodule", ["--sim=amaranth"], "cannot run Verilog"),
    ],
)
def test_verilog_that_would_not_be_tested_is_refused(anesim, tmp_path, text, options, cause):
    if text is not None:
        (tmp_path / "mine.v").write_text(text)
    assert cause in anesim(*ON_ICARUS, "mine.v", *options, status=2).stderr


@pytest.mark.parametrize("ruined", [[0, 0], [float("inf"), 2], [float("nan"), 2]])
def test_a_ruined_output_is_below_any_examples_least_cosine(ruined):
    assert cosine(ruined, [1, 2]) == 0


def test_a_new_activation(capsys):
    runpy.run_path(EXAMPLES / "new_activation.py")
    printed = capsys.readouterr().out
    errors = [float(number) for number in re.findall(r"Worst error.*: (\S+)", printed)]
    assert len(errors) == 2 and max(errors) < 0.01 and ": True" in printed


def test_a_preset_that_cannot_run_an_example_is_refused_in_words(monkeypatch):
    monkeypatch.setattr("sys.argv", ["small_network.py", "--preset=nano"])
    with pytest.raises(SystemExit, match="needs the feature"):
        runpy.run_path(EXAMPLES / "small_network.py", run_name="__main__")
