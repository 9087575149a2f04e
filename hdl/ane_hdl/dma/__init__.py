"""The four DMA paths, and the AXI4 read and write ports that they share."""
