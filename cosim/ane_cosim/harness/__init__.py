"""Hardware that exists only in simulation, and keeps Python out of the per-cycle path."""

STORAGE_WORDS = {"verilator": 1 << 28, "icarus": 1 << 22, "amaranth": 1 << 18}
"""The most that a harness's storage holds. Only Verilator can size it at run time."""
