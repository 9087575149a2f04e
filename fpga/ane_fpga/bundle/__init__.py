"""The export: Verilog, with a C driver, testbenches and a description of its ports."""
