"""One measured number, beside its target."""

from dataclasses import asdict, dataclass, field


@dataclass(frozen=True, kw_only=True)
class Figure:
    name: str
    what: str
    value: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None
    details: dict[str, float] = field(default_factory=dict)
    """The raw measurements behind `value`."""

    @property
    def met(self) -> bool | None:
        """None if there is no target."""
        if self.at_least is not None:
            return self.value >= self.at_least
        return None if self.at_most is None else self.value <= self.at_most

    def as_json(self) -> dict[str, object]:
        return {**asdict(self), "met": self.met}
