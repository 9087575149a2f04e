import os
import signal
import subprocess
import sys
import time


def test_ctrl_c_in_a_build_leaves_no_compiler_and_no_entry(tmp_path):
    scratch, cache = tmp_path / "scratch", tmp_path / "cache"
    scratch.mkdir()
    with subprocess.Popen(
        [sys.executable, "-m", "ane_cli", "regress", "--sim=verilator", "-k", "test_lane"],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(scratch), "ANESIM_CACHE": str(cache)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            deadline, make = time.monotonic() + 300, ""
            while not make:
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.1)
                listing = ["pgrep", "-x", "-P", str(process.pid), "make"]
                make = subprocess.run(listing, capture_output=True, text=True).stdout
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    states = subprocess.check_output(["ps", "-A", "-o", "pgid=,stat="], text=True).splitlines()
    in_group = [state for group, state in map(str.split, states) if group == make.strip()]
    assert all(state.startswith("Z") for state in in_group)
    entries = [path.name for path in cache.glob("*/*") if path.is_dir()]
    assert all(name.startswith("verilog-") for name in entries)
