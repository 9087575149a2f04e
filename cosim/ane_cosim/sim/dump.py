"""What each simulator is told in order to dump every signal under the RTL's own names.

That serves the unit benches and the `rtl` scope. The engine's usual traces are `ane_cosim.tracing`.
"""

import shutil
from pathlib import Path

from ane_waveforms import files

TRACE_FILE = "trace.vcd"
"""Written in the simulator's own folder, and copied to the user's path when it has closed."""

MAX_TRACE_BYTES = 2 << 30
VERILATOR_BUILD_FLAGS = ("--trace-vcd",)
VERILATOR_RUN_FLAGS = ("--trace", "--trace-file", TRACE_FILE)


def icarus_modules(top: str) -> dict[str, str]:
    """Further top-level modules."""
    return {
        "ane_trace": (
            "module ane_trace;\n"
            f'  initial begin $dumpfile("{TRACE_FILE}"); $dumpvars(0, {top}); end\n'
            "endmodule\n"
        )
    }


def save(folder: Path, path: Path) -> None:
    if (folder / TRACE_FILE).exists():
        with files.create(path) as file, (folder / TRACE_FILE).open("rb") as dump:
            shutil.copyfileobj(dump, file)
