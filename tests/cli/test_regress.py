"""`anesim regress`: the benches on each advertised configuration, and the command's own options."""

import json
import shlex
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

import ane_hdl

# The INT8 readings are long sums in one lane, the same work at any size, so only `small` runs them.
ENGINE = "directed_bench and not int8_reading or random_bench or faults_bench or queues_bench"
M1_CORPUS = "corpus_bench and not m4_program"
SMOKE = "one_element or conv1x1 or layer_norm or uint8_sparse or test_fault[l2_range-result]"
LONG = pytest.mark.long
QUICK = ["--preset", "tiny", "--sim", "amaranth"]


def cases(path):
    return [case.get("name") for case in ElementTree.parse(path).iter("testcase")]


@pytest.mark.parametrize(
    ("hardware", "pattern"),
    [
        ("--preset m1 --random-cases 10", f"{ENGINE} or corpus_bench"),
        ("--preset small --random-cases 60", "bench and not m4_program and not further_program"),
        ("--cores 3 --lanes 16 --seed 2 --random-cases 40", f"{ENGINE} or corpus_bench"),
        ("--preset tiny --seed 4 --random-cases 40", f"{ENGINE} or corners or host_bench"),
        pytest.param("--cores 1 --lanes 8 --seed 1", f"{ENGINE} or {M1_CORPUS}", marks=LONG),
        pytest.param("--preset fpga --seed 3", ENGINE, marks=LONG),
    ],
    ids=["m1", "small", "3x16", "tiny", "1x8", "fpga"],
)
def test_on_verilator(anesim, hardware, pattern):
    done = anesim("regress", *hardware.split(), "--sim", "verilator", "-k", pattern)
    assert "cosim on verilator" in done.stdout and " 0 failed" in done.stdout


@pytest.mark.parametrize("simulator", ["icarus", "amaranth"])
def test_on_the_slower_simulators(anesim, simulator):
    units = "test_lane[ties] or limits or test_activation[gelu] or test_core[sparse-int8]"
    units += " or lane.dot_product or core.strided_blocks-int8-True or in_l2"
    pattern = f"not corpus and ({units} or {SMOKE} or test_axi[read_after_write])"
    done = anesim("regress", "--preset", "tiny", "--sim", simulator, "-k", pattern)
    assert f"cosim on {simulator}" in done.stdout and " 0 failed" in done.stdout


def test_testbenches_run_first_and_json_has_the_table(anesim, tmp_path):
    pattern = "test_accumulator_limits or lane.dot_product"
    done = anesim("regress", "--sim", "icarus", "-k", pattern, "--json", "--junit", "r.xml")
    assert cases(tmp_path / "r.xml") == ["test_cocotb[lane.dot_product]", "test_accumulator_limits"]
    report = json.loads(done.stdout)
    assert (report["seed"], report["failures"]) == (0, [])
    lane = report["benches"]["cocotb lane"]
    assert (lane["passed"], lane["vectors"]) == (1, 4) and lane["cycles"] > 4


def test_a_worker_tells_of_a_failure_before_it_waits_for_the_traced_build(anesim, tmp_path):
    lane = Path(__file__).parents[2] / "examples/own_lane/my_lane.v"
    (tmp_path / "wrong.v").write_text(lane.read_text().replace("(88'd1 << 33)", "(88'd1 << 50)"))
    options = ["--sim", "icarus", "--verilog", "wrong.v", "-k", "one_element", "--jobs", 2]
    told = anesim("regress", *options, status=1).stderr
    assert told.index("FAILED test_directed[one_element]: task 0") < told.index("failure again")


def test_without_a_simulator_it_says_how_to_get_one(anesim):
    done = anesim("regress", "-k", "test_lane[ties]", ANESIM_TOOL_PATH="/nonexistent")
    assert "cosim on amaranth" in done.stdout and "conda-forge" in done.stderr


def test_shards_cover_each_case_once(anesim, tmp_path):
    anesim("regress", *QUICK, "-k", "lane_bench", "--junit", "all.xml", "--jobs", 2)
    for part in (1, 2):
        anesim("regress", *QUICK, "-k", "lane_bench", "--junit", part, "--shard", f"{part}/2")
    first, second = cases(tmp_path / "1"), cases(tmp_path / "2")
    assert first and second and sorted(first + second) == sorted(cases(tmp_path / "all.xml"))


def test_waves(anesim, tmp_path):
    anesim("regress", "--sim", "icarus", "-k", "test_lane[ties]", "--waves")
    assert "$enddefinitions" in (tmp_path / "anesim-waves/test_lane-ties.vcd").read_text()


@pytest.mark.parametrize("pattern", ["lane_bench", "lane.convolution"])
def test_a_planted_bug_fails_with_a_command_that_reproduces_it(anesim, tmp_path, pattern):
    source = shutil.copytree(Path(ane_hdl.__file__).parent, tmp_path / "planted/ane_hdl")
    path = source / "core/alignment.py"
    assert "< drop_below" in path.read_text()
    path.write_text(path.read_text().replace("< drop_below", "< drop_below - 1"))
    planted = {"PYTHONPATH": str(source.parent), "status": 1}
    done = anesim("regress", "--sim", "icarus", "-k", pattern, "--seed", 5, **planted)
    report = done.stdout
    failure, command = report[report.index("\nFAILED ") :].strip().splitlines()[:2]
    assert "hardware 0x" in failure and "golden 0x" in failure
    assert failure in done.stderr, "it is announced when it happens"
    again = anesim(*shlex.split(command.removeprefix("Reproduce: anesim ")), **planted).stdout
    assert failure.partition(", at ")[0] in again and "0 passed, 1 failed" in again


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-k", "no_such_case"], "no case matches"),
        (["-k", "lane and ("], "cannot select"),
        (["--shard", "3/2"], "from 1 to N"),
        (["--jobs", "0"], "--jobs"),
        (["--lanes", "12"], "power of two"),
    ],
)
def test_bad_input(anesim, tmp_path, arguments, cause):
    assert cause in anesim("regress", *arguments, "--junit", "r.xml", status=2).stderr
    assert not list(tmp_path.iterdir())


def test_a_failing_tool(anesim, tmp_path):
    for name in ("iverilog", "vvp"):
        (tmp_path / name).write_text('#!/bin/sh\necho "version 12.0 error"; test "$1" = -V\n')
        (tmp_path / name).chmod(0o755)
    tools = {"ANESIM_TOOL_PATH": str(tmp_path), "TMPDIR": str(tmp_path)}
    assert "iverilog failed" in anesim("regress", "-k", "lane_bench", status=3, **tools).stdout


def test_the_header_names_the_preset_of_a_file(anesim, tmp_path):
    (tmp_path / "c.toml").write_text('preset = "tiny"')
    done = anesim("regress", "--config=c.toml", "--sim=amaranth", "-k", "test_accumulator_limits")
    assert "(tiny)" in done.stdout
