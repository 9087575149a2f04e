"""What each simulator is told in order to write a waveform."""

TRACE_FILE = "trace.vcd"
"""Written in the simulator's own folder, and moved to the user's path when it has closed."""

TRACE_LEVELS = 2
"""The top and the modules in it: for the engine, both buses and the wires between its units."""

MAX_TRACE_BYTES = 2 << 30


def verilator_build_flags() -> list[str]:
    return ["--trace-vcd", "--trace-depth", str(TRACE_LEVELS)]


def verilator_run_flags() -> list[str]:
    return ["--trace", "--trace-file", TRACE_FILE]


def icarus_modules(top: str) -> dict[str, str]:
    """Further top-level modules."""
    return {
        "ane_trace": (
            "module ane_trace;\n"
            f'  initial begin $dumpfile("{TRACE_FILE}"); $dumpvars({TRACE_LEVELS}, {top}); end\n'
            "endmodule\n"
        )
    }
