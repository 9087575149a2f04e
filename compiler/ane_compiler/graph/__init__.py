"""The compiler's typed graph: a dozen operations on tensors of fixed shape."""
