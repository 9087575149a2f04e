"""Machines and terminals that are not as they should be."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from ane_cosim.models import run_model
from ane_cosim.sim import cache, process
from ane_golden import Builder, InputError, ToolError, load_array, save_program


@pytest.mark.parametrize(
    "damage", [Path.unlink, lambda p: p.write_text("ba"), lambda p: p.chmod(0o644)]
)
def test_a_damaged_cache_entry_is_made_again(tmp_path, damage):
    made = []

    def fill(folder):
        made.append((folder / "run").write_text("ab"))
        (folder / "run").chmod(0o755)

    damage(cache.ensure(tmp_path / "entry", fill) / "run")
    for _ in range(2):
        assert (cache.ensure(tmp_path / "entry", fill) / "run").read_text() == "ab"
    assert len(made) == 2


def test_a_build_avoids_a_temporary_folder_with_a_space(anesim, tmp_path):
    (tmp_path / "a b").mkdir()
    folders = {"TMPDIR": str(tmp_path / "a b"), "ANESIM_CACHE": str(tmp_path / "cache")}
    assert "0 failed" in anesim("regress", "-k", "accumulator_bench", **folders).stdout


def test_a_full_temporary_folder_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: shutil._ntuple_diskusage(1, 1, 0))
    with pytest.raises(ToolError, match=f"{tempfile.gettempdir()} is full.*TMPDIR"):
        process.run_tool(["false"], tmp_path)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="this system has no /dev/full")
def test_a_full_stdout_gets_a_message(conv_files, tmp_path):
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "ane_cli", "disasm", tmp_path / "conv.anec"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (3, "anesim: the output: No space left on device\n")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="this system has no /dev/full")
@pytest.mark.parametrize(
    ("rest", "status"),
    [("conv.anec >/dev/full 2>&1", 3), ("no 2>/dev/full", 2), ("conv.anec >&-", 0), ("no 2>&-", 2)],
)
def test_the_status_holds_where_nothing_can_be_said(conv_files, tmp_path, rest, status):
    command = ["sh", "-c", f'"$0" -m ane_cli disasm {rest}', sys.executable]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (status, "", "")


def test_names_reach_the_terminal_as_text(anesim, tmp_path):
    builder = Builder()
    builder.copy(builder.input("入\x1b[2J", (4,)), builder.output("é\x07", (4,)))
    save_program(builder.program(), tmp_path / "p.anec")
    np.save(tmp_path / "x.npy", np.ones(4))
    run = ("run", "p.anec", "-o", "y.npz", "--backend=golden")
    for command, status in ((("disasm", "p.anec"), 0), ((*run, "-i", "x.npy"), 0), (run, 2)):
        done = anesim(*command, status=status, PYTHONIOENCODING="ascii")
        text = done.stdout + done.stderr
        assert text.replace("\n", "").isprintable() and ("\\x07" in text or "\\x1b" in text)


def test_a_huge_array_of_the_wrong_shape_is_never_read(conv, tmp_path):
    np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (1 << 27,))
    tracemalloc.start()
    with pytest.raises(InputError, match="has shape"):
        run_model(conv[0], [load_array(tmp_path / "x.npy")], backend="golden")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 32 << 20


def test_a_killed_build_leaves_nothing_running(tmp_path):
    os.mkfifo(tmp_path / "alive")
    tool = ["sh", "-c", "(echo; exec sleep 100) > alive & wait"]
    script = f"from ane_cosim.sim.process import *; run_tool({tool!r}, Path())"
    with (
        subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path) as python,
        (tmp_path / "alive").open() as alive,
    ):
        alive.readline()
        time.sleep(1)
        python.send_signal(signal.SIGKILL)
        start = time.monotonic()
        assert alive.read() == "" and time.monotonic() - start < 50


def test_without_a_compiler_the_next_simulator_is_chosen(anesim):
    report = json.loads(anesim("doctor", "--json", CXX="no-such-c++").stdout)
    assert report["simulator"] == "icarus"
    assert "needs a C++ compiler" in report["parts"]["verilator (simulator)"]["note"]


@pytest.mark.long
def test_clang_builds_the_engine(anesim):
    options = ("--preset=tiny", "--sim=verilator", "-k", "test_random", "--random-cases=5")
    assert "5 passed" in anesim("regress", *options, CXX="clang++").stdout
