"""Networks to task descriptors."""
