"""L2, the DMA paths and the AXI ports."""
