"""Random programs under stalls, flipped bits, resets and bus errors."""
