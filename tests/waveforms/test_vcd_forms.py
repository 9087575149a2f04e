"""Each tool's own spelling of VCD, and lines that are none."""

import pytest

from ane_golden import InputWarning
from ane_waveforms import Trace, diff, files, timing_diagram

PLAIN = """$timescale 1ns $end
$scope module top $end
$var wire 1 ! clk $end
$var wire 0 $ nothing $end
$var wire 1 #30 odd $end
$var wire 8 % count $end
$upscope $end
$enddefinitions $end
#0
0!
b101 %
#10
1!
#20
0!
b110 %
#30
1!
#40
0!
b111 %
"""
COUNTS = [(0, ["5"]), (1, ["6"]), (2, ["7"])]


@pytest.fixture(params=[1 << 20, 5])
def read(request, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_BLOCK_BYTES", request.param)

    def read(text, signal="count:uint", **options):
        (tmp_path / "a.vcd").write_bytes(text.encode())
        trace = Trace(tmp_path / "a.vcd", **options)
        return list(trace.rows(trace.columns([signal])))

    return read


@pytest.mark.parametrize(
    ("old", "new"),
    [
        pytest.param("0!\nb1", "0!\nb $\nb1", id="CXXRTL's wire of no bits"),
        pytest.param("0\n1!", "0.0\n1!", id="Migen's times"),
        pytest.param("0\n1!", "0.5\n1!", id="a fraction"),
        pytest.param("#30\n", "#3e+01\n", id="an exponent"),
        pytest.param("\nb", "\nb0b00", id="PyMTL3's vectors"),
        pytest.param("\n1!", "\nb0b1 !", id="PyMTL3's bits"),
        pytest.param(" %\n", "\n%\n", id="a code on the next line"),
        pytest.param("\n", " ", id="one line"),
        pytest.param("\n", "\r", id="CR"),
        pytest.param("\n", " \t\n\n  ", id="white space"),
        pytest.param("$upscope", "$comment\n$var wire 8 % old\n$end\n$upscope", id="a comment"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_forms(read, old, new):
    assert read(PLAIN.replace(old, new)) == COUNTS


def test_a_wire_of_no_bits_is_zero(read):
    assert read(PLAIN.replace("#0\n", "#0\nb $\n"), "nothing")[0] == (0, ["0"])


def test_without_a_clock_times_keep_their_fractions(read, tmp_path):
    text = PLAIN.replace("#10\n", "#2.25\n").replace("#20\n", "#2.75\n").replace("#40", "#40.0")
    assert [str(time) for time, _ in read(text, clock="none")] == ["0", "2.25", "2.75", "30", "40"]
    trace = Trace(tmp_path / "a.vcd", clock="none")
    assert diff(trace, trace).equal and ">2.75<" in timing_diagram(trace)


@pytest.mark.parametrize(
    "junk",
    ["b1", "b", "b %", "b12 %", "b1 ?", "1?", "r1.5", "rubbish %", "$oops", "sim is 0!", "\0", "1"],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_bad_line_is_named_and_costs_no_other_its_value(read, junk, newline):
    lines = PLAIN.splitlines()
    for at in range(lines.index("#0"), len(lines)):
        with pytest.warns(InputWarning, match=f"the first is line {at + 1}: "):
            assert read(newline.join([*lines[:at], junk, *lines[at:], ""])) == COUNTS


@pytest.mark.parametrize("time", ["#10", "#20", "#30", "#40"])
def test_a_bad_time_still_parts_the_values_around_it(read, time):
    with pytest.warns(InputWarning, match="damaged lines"):
        assert read(PLAIN.replace(f"\n{time}\n", f"\n{time}?\n")) == COUNTS


@pytest.mark.parametrize("line", ["$var wire one #30 odd $end", "$var wire 1 #30 odd", "$var $end"])
def test_a_bad_declaration_costs_only_its_own_signal(read, line):
    with pytest.warns(InputWarning, match="the first is line 5: "):
        assert read(PLAIN.replace("$var wire 1 #30 odd $end", line)) == COUNTS
