"""Files that a release wrote still open, and give what they gave then."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from ane_cosim import Session, run_in
from ane_fpga import export
from ane_golden import InputError, disassemble, load_program, run_program, save_program
from ane_hdl import PRESETS
from ane_waveforms import Trace, check, follow, summarise, timeline, timing_diagram

FOLDER = Path(__file__).parent / "0.1.0"
PROGRAMS = ["sparse", "strided", "planar", "eight_bit", "traced"]


def assert_same_results(name, run):
    with np.load(FOLDER / f"{name}.npz") as file:
        inputs, expected = (
            {key.removeprefix(side): file[key] for key in file if key.startswith(side)}
            for side in ("in_", "out_")
        )
    outputs = run(load_program(FOLDER / f"{name}.anec"), inputs)
    assert list(outputs) == list(expected)
    for port, values in expected.items():
        np.testing.assert_array_equal(outputs[port], values, port, strict=True)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gives_the_same_results_also_once_saved_again(name, tmp_path):
    def saved_again(program, inputs):
        assert disassemble(program)
        save_program(program, tmp_path / "again.anec")
        return run_program(load_program(tmp_path / "again.anec"), inputs)

    assert_same_results(name, run_program)
    assert_same_results(name, saved_again)


def test_the_programs_give_the_same_results_on_the_hardware():
    with Session(simulator="verilator") as session:
        for name in PROGRAMS:
            assert_same_results(name, lambda *job: run_in(session, *job, seconds=120).outputs)


def assert_includes(now, before):
    if isinstance(before, dict):
        for key, value in before.items():
            assert_includes(now[key], value)
    elif isinstance(before, list):
        for pair in zip(now, before, strict=True):
            assert_includes(*pair)
    else:
        assert now == before


def test_a_trace_is_read_and_checked_against_its_stimulus():
    trace = Trace(FOLDER / "traced.vcd.gz")
    before = json.loads((FOLDER / "traced.json").read_text())
    summary = summarise(trace)
    assert_includes(json.loads(json.dumps(summary.as_json())), before["summary"])
    verdict = check(trace)
    assert verdict.difference is None and sum(verdict.compared.values())
    sparse, planar = (follow(trace, task, [1, 0, 1]) for task in (0, 1))
    assert [term.readings["sum"].hardware for term in sparse.terms] == before["sums"]
    assert not sparse.differs and not planar.differs and planar.finish
    assert "<svg" in timeline(summary, "Released") and "<svg" in timing_diagram(trace)


def test_an_export_is_replaced_unless_it_was_edited(tmp_path):
    kept, edited = (shutil.copytree(FOLDER / "export", tmp_path / n) for n in ("kept", "edited"))
    written = export(kept, PRESETS["tiny"], "lane")
    assert {path for path in kept.rglob("*") if path.is_file()} == set(written)
    (edited / "ane_accumulator.v").write_text("// mine")
    with pytest.raises(InputError, match="has been edited"):
        export(edited, PRESETS["tiny"], "accumulator")
