"""The Python API, on the real hardware."""

from dataclasses import replace

import numpy as np
import pytest

from ane_cosim import DramTiming, LimitReached, Progress, Session, run, run_in
from ane_cosim.session import engine_design
from ane_golden import (
    Builder,
    Fault,
    InputError,
    LimitError,
    MismatchError,
    TaskFault,
    convolution,
    run_program,
)
from ane_golden.generator import faulting_case
from ane_hdl.config import PRESETS

TINY = PRESETS["tiny"]


@pytest.fixture(scope="module")
def session():
    with Session(TINY, simulator="verilator") as running:
        yield running


def test_every_simulator_gives_the_same_bits_in_the_same_cycles(conv):
    program, x = conv
    golden = run_program(program, [x])["out0"]
    results = [run(program, [x], TINY, simulator=s) for s in ("verilator", "icarus", "amaranth")]
    for result in results:
        assert result.match
        assert result.outputs["out0"].tobytes() == golden.tobytes()
        assert result.counters == results[0].counters
    assert results[0].counters[0].macs == results[0].macs == 4 * 3 * 9 * 20


def test_the_golden_backend_claims_no_match(conv):
    result = run(conv[0], [conv[1]], backend="golden")
    assert (result.match, result.cycles, result.simulator) == (None, None, None)


def test_slower_dram_costs_cycles(conv):
    timings = (DramTiming(), DramTiming(latency=200), DramTiming(bytes_per_cycle=1))
    usual, *slower = (run(conv[0], [conv[1]], TINY, dram=dram).cycles for dram in timings)
    assert min(slower) > usual


def test_a_session_recovers_from_either_limit(session, conv):
    program, x = conv
    with pytest.raises(LimitReached, match="cycles"):
        run_in(session, program, [x], cycle_limit=100)
    with pytest.raises(LimitReached, match=r"limit of 0 s"):
        run_in(session, program, [x], seconds=0)
    assert run_in(session, program, [x]).match


def test_progress():
    class Log(Progress):
        def cycles(self, count):
            counts.append(count)

    counts = []
    program = convolution((8, 16, 16), np.ones((8, 8, 3, 3)))
    result = run(program, [np.ones((8, 16, 16))], TINY, progress=Log())
    assert len(counts) > 5 and counts == sorted(counts) and counts[-1] <= result.cycles + 16


def test_a_planted_bug_is_found_and_the_hardwares_output_returned(conv):
    program, x = conv
    write = "= write_data[8*index +: 8];"
    design = replace(engine_design(TINY), edits=((write, write.replace(";", " ^ 1;")),))
    with Session(TINY, simulator="icarus", design=design) as broken:
        with pytest.raises(MismatchError, match=r"task 0, element \[0, 0, 0, 0\].*hardware 0x"):
            run_in(broken, program, [x])
        result = run_in(broken, program, [x], check=False)
    golden = run_program(program, [x])["out0"].view("u2")
    assert result.match is False
    assert (result.outputs["out0"].view("u2") == golden ^ 0x0101).all()


def test_more_tasks_than_the_log_holds(session):
    builder = Builder()
    x, y = builder.input("x", (1,)), builder.output("y", (1,))
    for _ in range(TINY.log_depth + 3):
        builder.convolve(x, y, np.ones((1, 1, 1, 1)))
    result = run_in(session, builder.program(), [[1]])
    assert (len(result.counters), result.macs) == (TINY.log_depth, TINY.log_depth + 3)


def test_a_faulting_program_is_bad_input(session):
    case = faulting_case(Fault.ZERO_DIMENSION)
    with pytest.raises(TaskFault, match="task 1: zero dimension"):
        run_in(session, case.program, case.inputs)


def test_too_little_l2_names_the_size():
    builder = Builder()
    builder.copy(builder.input("x", (16384,)), builder.l2((16384,)))
    with pytest.raises(InputError, match=r"32 KiB\) of L2.*16 KiB: use the preset small"):
        run(builder.program(), [np.ones(16384)], TINY)


def test_large_memory(session):
    """The last bytes of 64 MiB, which is more than the slower simulators hold."""
    builder = Builder()
    builder.scratch((1024, 1024, 32))
    far = builder.scratch((8,))
    builder.copy(builder.input("x", (8,)), far)
    builder.copy(far, builder.output("y", (8,)))
    result = run_in(session, builder.program(), [np.arange(8)])
    assert result.outputs["y"].tolist() == list(range(8))
    with pytest.raises(LimitError, match="use Verilator"):
        run(builder.program(), [np.arange(8)], TINY, simulator="icarus")
