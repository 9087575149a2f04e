"""Files as other tools write them, and as accidents leave them."""

import gzip
import subprocess
import sys

import pytest

from ane_golden import InputError, InputWarning
from ane_waveforms import Trace, Window, diff, files, summarise
from ane_waveforms.values import Radix, Verbatim, show

OTHER = """$date today $end
$timescale
  1 ps
$end
$scope module top $end $var wire 1 ! clk $end
$var reg 32 # pair [31:0] $end
$var wire 4 $ nibble[3:0] $end
$var real 64 % volts $end
$var string 1 & state $end
$scope module inner $end
$var wire 4 $ alias [3:0] $end
$var wire 1 ' mem[2] $end
$upscope $end
$upscope $end
$enddefinitions $end
$dumpvars 0! bx # bz $ r0.5 % sIDLE & X' $end
#5 1! b11110000000000 #
b1x $
$comment
#99 b1 $
$end
#10
0!
#15
1!
b11000000000000000011100000000000 #
B101 $
sRUN &
1'
r-1e3 %
#20
0!
"""
SIGNALS = ["pair:fp16", "pair[1]:fp16", "nibble", "alias:int", "volts", "state", "mem[2]"]
ROWS = [
    (0, ["x x", "x", "z", "z", "0.5", "IDLE", "x"]),
    (1, ["1 0", "0", "0b001x", "0b001x", "0.5", "IDLE", "x"]),
    (2, ["0.5 -2", "-2", "0x5", "5", "-1e3", "RUN", "1"]),
]


def rows(path, signals=SIGNALS):
    trace = Trace(path)
    return list(trace.rows(trace.columns(signals)))


@pytest.mark.parametrize("block", [1 << 20, 7])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.filterwarnings("error")
def test_another_designs_trace(tmp_path, monkeypatch, newline, pack, block):
    monkeypatch.setattr(files, "_BLOCK_BYTES", block)
    (tmp_path / "a.vcd").write_bytes(pack(OTHER.replace("\n", newline).encode()))
    assert rows(tmp_path / "a.vcd") == ROWS


def test_without_a_clock_each_time_is_a_row(tmp_path):
    text = OTHER.replace(" clk ", " strobe ")
    (tmp_path / "a.vcd").write_text(text)
    (tmp_path / "b.vcd").write_text(text.replace("#10\n", "#7\nb0 $\n#10\n"))
    assert [time for time, _ in rows(tmp_path / "a.vcd")] == [0, 5, 10, 15, 20]
    [first, _] = diff(Trace(tmp_path / "a.vcd"), Trace(tmp_path / "b.vcd")).divergences
    assert (first.signal, first.cycles, first.values) == ("top.nibble", (7, 7), ("0b1x", "0x0"))
    assert Trace(tmp_path / "a.vcd", clock="strobe").unit == "cycle"


def test_choosing_the_clock(tmp_path):
    (tmp_path / "a.vcd").write_text(OTHER)
    timed = Trace(tmp_path / "a.vcd", clock="none")
    assert [time for time, _, _ in timed.cycles(["nibble"])] == [0, 5, 10, 15, 20]
    with pytest.raises(InputError, match="cannot be lined up"):
        diff(timed, Trace(tmp_path / "a.vcd"))
    with pytest.raises(InputError, match="4 bits"):
        Trace(tmp_path / "a.vcd", clock="nibble")
    with pytest.warns(InputWarning, match="no rising edge"):
        list(Trace(tmp_path / "a.vcd", clock="mem[2]").cycles([]))
    (tmp_path / "a.vcd").write_text(OTHER.replace("0!", "bL !").replace("1!", "bH !"))
    assert rows(tmp_path / "a.vcd") == ROWS


def test_slices_of_one_bus_stay_apart(tmp_path):
    (tmp_path / "a.vcd").write_text(
        "$var wire 8 ! bus [7:0] $end $var wire 8 # bus [15:8] $end $enddefinitions $end\n"
        "#0\nb1 !\nb11 #\n"
    )
    assert rows(tmp_path / "a.vcd", ["bus[7:0]", "bus[15:8]:uint"]) == [(0, ["0x1", "3"])]


def test_a_value_wider_than_its_signal_is_cut_with_a_warning(tmp_path):
    (tmp_path / "a.vcd").write_text(OTHER.replace("B101 $", "b110101 $"))
    with pytest.warns(InputWarning, match="wider"):
        *_, (_, state, _) = Trace(tmp_path / "a.vcd").cycles(["nibble"])
    assert state["nibble"] == 5


@pytest.mark.parametrize("resume", [100, 600])
def test_reading_stops_where_cycles_are_lost_or_repeated(traced, tmp_path, resume):
    text = traced()[0].read_text()
    damaged = text[: text.index("\n#4000\n")] + text[text.index(f"\n#{10 * resume}\n") :]
    (tmp_path / "a.vcd").write_text(damaged)
    with pytest.warns(InputWarning, match="lost or repeated cycles after 399"):
        assert summarise(Trace(tmp_path / "a.vcd")).last_cycle == 399


def test_damage_is_reported_even_if_reading_stops_early(traced, tmp_path):
    (tmp_path / "a.vcd").write_text(traced()[0].read_text().replace("\n#100\n", "\n?\n#100\n"))
    with pytest.warns(InputWarning, match="damaged lines"):
        list(Trace(tmp_path / "a.vcd").cycles(["irq"], Window(0, 20)))


def test_a_header_that_cannot_be_used(traced, tmp_path):
    damaged = traced()[0].read_text().replace("bus=", "bus=0", 1)
    for text, cause in ((damaged, "damaged"), ("$enddefinitions $end\n#0\n", "no signals")):
        (tmp_path / "a.vcd").write_text(text)
        with pytest.raises(InputError, match=cause):
            Trace(tmp_path / "a.vcd")


@pytest.mark.parametrize("last", ["", "#25", "0'", "b0 $"])
@pytest.mark.filterwarnings("error")
def test_a_whole_last_line_needs_no_line_end(tmp_path, last):
    (tmp_path / "a.vcd").write_text((OTHER + last).rstrip())
    changed = {"0'": ["0x5", "0"], "b0 $": ["0x0", "1"]}.get(last, ["0x5", "1"])
    assert rows(tmp_path / "a.vcd", ["nibble", "mem[2]"])[-1] == (2, changed)


@pytest.mark.parametrize("tail", ["b101", "b101 ", "#2", "1", "$comment never closed\n"])
def test_a_cut_line_is_dropped_with_a_warning(tmp_path, tail):
    (tmp_path / "a.vcd").write_text(OTHER + tail)
    with pytest.warns(InputWarning, match="cut short"):
        assert rows(tmp_path / "a.vcd") == ROWS


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_cut_trace_is_read_as_far_as_it_goes(traced, tmp_path, pack):
    path = traced()[0]
    content = pack(path.read_bytes())
    (tmp_path / "cut.vcd").write_bytes(content[: len(content) * 3 // 4])
    signals = ["task.phase", "lane0.sum", "result.value0"]
    with pytest.warns(InputWarning, match="cut short after cycle"):
        part, summary = rows(tmp_path / "cut.vcd", signals), summarise(Trace(tmp_path / "cut.vcd"))
    whole = rows(path, signals)
    assert 500 < len(part) < len(whole) and part == whole[: len(part)]
    assert summary.tasks[0].whole and not summary.as_json()["complete"]


def test_an_fst_whose_converter_fails_is_cut_short(tmp_path, monkeypatch):
    (tmp_path / "fst2vcd").write_text('#!/bin/sh\n/bin/cat "$2"; exit 1\n')
    (tmp_path / "fst2vcd").chmod(0o755)
    monkeypatch.setenv("ANESIM_TOOL_PATH", str(tmp_path))
    (tmp_path / "a.fst").write_text(OTHER)
    with pytest.warns(InputWarning, match="cut short"):
        assert rows(tmp_path / "a.fst") == ROWS


@pytest.mark.parametrize("content", [b"", b"hello", b"\x93NUMPY\0$", OTHER[:200].encode()])
def test_what_is_no_vcd(tmp_path, content):
    (tmp_path / "a.vcd").write_bytes(content)
    with pytest.raises(InputError, match="not a VCD"):
        Trace(tmp_path / "a.vcd")


def test_an_unknown_name_gets_the_nearest(traced):
    with pytest.raises(InputError, match=r"nearest are core0\.lane1\.product"):
        Trace(traced()[0]).columns(["lane1.prodcut"])


def test_reading_leaves_broken_pipes_as_exceptions(tmp_path):
    (tmp_path / "a.vcd").write_text(OTHER)
    code = (
        "import signal, ane_waveforms; list(ane_waveforms.Trace('a.vcd').cycles([]));"
        "assert signal.getsignal(signal.SIGPIPE) == signal.SIG_IGN"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, timeout=60)


@pytest.mark.parametrize(
    ("value", "width", "radix", "text"),
    [
        (0x3555, 16, Radix.FP16, "0.3333"),
        (0x7BFF, 16, Radix.FP16, "65504"),
        (0x0001, 16, Radix.FP16, "6e-08"),
        (0xFC00, 16, Radix.FP16, "-inf"),
        (0x7E00, 16, Radix.FP16, "nan"),
        (0xFFFE8000, 32, Radix.Q16, "-1.5"),
        (0x7FFFFFFF, 32, Radix.Q16, "32767.999985"),
        (1 << 16 | 15 << 11 | 0x600, 17, Radix.OPERAND, "-1.5"),
        (17 << 11 | 255, 17, Radix.OPERAND, "255"),
        (5, 20000, Radix.INT, "0x5"),
        (6, 4, Radix.PHASE, "RUN"),
        (15, 4, Radix.PHASE, "15"),
        (Verbatim("x0011110000000000"), 32, Radix.FP16, "1 x"),
    ],
)
def test_decoding(value, width, radix, text):
    assert show(value, width, radix) == text


def test_windows():
    parsed = map(Window.parse, ("3:9", "3:", ":9", "4"))
    assert list(parsed) == [Window(3, 9), Window(3), Window(0, 9), Window(4, 4)]


def test_plain_vcdvcd_opens_our_traces(traced):
    """In a process of its own, because importing vcdvcd changes how signals are handled."""
    path = traced()[0]
    code = (
        "import sys; from vcdvcd import VCDVCD; vcd = VCDVCD(sys.argv[1]); times = sys.argv[2:];"
        "print(len(vcd.signals), *(int(vcd['ane.core0.lane0.sum'][int(t)], 2) for t in times))"
    )
    trace, name = Trace(path), "core0.lane0.sum"
    sums = {10 * c: s[name] for c, s, written in trace.cycles([name]) if written and s[name]}
    command = [sys.executable, "-c", code, path, *map(str, sums)]
    printed = subprocess.run(command, check=True, timeout=60, capture_output=True).stdout
    assert len(sums) > 10 and [*map(int, printed.split())] == [len(trace.widths), *sums.values()]
