"""Co-simulation of the hardware against the golden model."""
