"""How a long run says what it is doing."""


class Progress:
    """Ignores everything. Subclass it to show or record progress."""

    def stage(self, description: str) -> None:
        """A new step has begun: generating, building, simulating, comparing."""

    def cycles(self, count: int) -> None:
        """The hardware has run `count` cycles of the present job."""
