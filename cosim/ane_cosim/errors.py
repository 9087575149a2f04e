"""The one error that co-simulation adds to those in `ane_golden.errors`."""

from ane_golden import MismatchError


class LimitReached(MismatchError):
    """A run did not finish within its cycle limit or its wall-clock limit."""
