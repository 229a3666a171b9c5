"""How long runs are kept."""

from pydantic.dataclasses import dataclass

from tickwheel.model.fields import STRICT, Duration


@dataclass(frozen=True, slots=True, kw_only=True, config=STRICT)
class Keep:
    age: Duration | None = None
