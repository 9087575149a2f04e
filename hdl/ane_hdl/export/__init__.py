"""The export bundle, as text. `ane_cosim.fpga` adds a program's images, and writes the files."""
