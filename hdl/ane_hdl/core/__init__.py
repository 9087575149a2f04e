"""A core: kernel memory and its decoder, and the lanes with their accumulators."""
