"""Measures the regression itself: coverage, mutation, proofs and stress."""
