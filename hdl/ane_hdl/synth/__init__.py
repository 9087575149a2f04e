"""Synthesis for the ECP5 and for Xilinx 7-series. `ane_cosim.fpga` finds and runs the tools."""
