"""How many runs ended in an hour or a day."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from tickwheel.model.runs import State


class Period(StrEnum):
    HOUR = "hour"
    DAY = "day"


@dataclass(frozen=True, slots=True, kw_only=True)
class Total:
    start: datetime
    """In the cluster's zone."""
    counts: dict[State, int]
    """By the state that they ended in. A state that none ended in is left out."""
    started: int
    late: int
    """How many runs started more than a second late."""
    mean_lateness_ms: float | None
