"""Measures the regression itself: coverage, mutation and proofs."""
