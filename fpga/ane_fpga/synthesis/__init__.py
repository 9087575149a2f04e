"""Area and clock rate, on the ECP5 and on Xilinx 7-series."""
