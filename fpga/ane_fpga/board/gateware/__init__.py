"""The engine on a ULX3S 85F: on-chip memory in place of DRAM, and a UART in place of a CPU."""
