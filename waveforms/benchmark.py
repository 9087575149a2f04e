"""Times `anesim waves` on a 20 MB and a 200 MB trace of one simulation, and measures its memory."""

import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np

import ane_cosim
from ane_golden import InputWarning, convolution

# Linux counts a parent's memory in its child's peak, so the command reports its own.
SUMMARISE = """
import atexit, re, sys
from ane_cli import main
peak = lambda: re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]
atexit.register(lambda: print(peak()))
main()
"""


def main() -> None:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1, 32, 32, 32))
    program = convolution(x.shape, rng.normal(size=(16, 32, 3, 3)) / 8, padding=1)
    warnings.simplefilter("ignore", InputWarning)
    with tempfile.TemporaryDirectory() as folder:
        for megabytes in (20, 200):
            waves = ane_cosim.Tracing(Path(folder, "trace.vcd"), "all", megabytes=megabytes)
            ane_cosim.run(program, [x], simulator="verilator", waves=waves)
            before = os.times()
            command = [sys.executable, "-c", SUMMARISE, "waves", waves]
            done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True)
            after = os.times()
            seconds = sum(after[2:4]) - sum(before[2:4])
            size, peak = Path(waves).stat().st_size / 1e6, int(done.stdout.split()[-1]) / 1e3
            print(f"{size:.0f} MB: {seconds:.1f} s of CPU, at most {peak:.0f} MB of memory")


if __name__ == "__main__":
    main()
