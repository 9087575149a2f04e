"""The error of a run that hangs. The others are in `ane_golden.errors`."""

from ane_golden import MismatchError


class LimitReached(MismatchError):
    """A run did not finish within its cycle limit or its wall-clock limit."""
