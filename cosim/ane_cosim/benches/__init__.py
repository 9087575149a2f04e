"""The regression: benches that compare the hardware with the golden model, run by pytest."""
