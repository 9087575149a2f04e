"""Traces the engine: the probes, the monitors that sample them, and the files that result."""
