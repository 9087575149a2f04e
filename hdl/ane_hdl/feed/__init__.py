"""What brings operands to the cores: the loops, the windows, the taps and the gather."""
