"""Ordinary cocotb tests, a module for each unit. They run on the exported Verilog as it is."""
