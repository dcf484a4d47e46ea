"""The record of what a private model promises."""

from dataclasses import dataclass, fields
from typing import Any

from xpc.schema import stored


@dataclass(frozen=True, repr=False)
class Privacy:
    """A model's guarantee."""

    epsilon: float
    delta: float
    unit: str  # whose presence or absence is hidden
    public: list[Any]  # the columns whose domain was given
    rho: float  # the budget in zero-concentrated privacy
    spent: dict[str, float]  # the share of it that went to each use

    def __repr__(self) -> str:
        domains = f", and the domains of {', '.join(map(str, self.public))}" * bool(self.public)
        uses = ", ".join(f"{share:.0%} {use}" for use, share in self.spent.items())
        return (
            f"epsilon {self.epsilon:g}, delta {self.delta:g}, for each {self.unit}\n"
            f"Public: the column names{domains}\nSpent: {uses}"
        )

    @classmethod
    def from_json(cls, record: Any) -> "Privacy":
        kinds = float, float, str, list, float, dict
        pairs = zip(fields(cls), kinds, strict=True)
        found = cls(*(stored.field(record, field.name, kind) for field, kind in pairs))
        stored.require(set(map(type, found.spent.values())) <= {float}, "'spent'")
        return found
