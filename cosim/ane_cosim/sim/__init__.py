"""Building and running simulators. Nothing here knows what the design computes."""
