"""Lists of codes to which a later release may add."""

from enum import StrEnum
from typing import Self


class Code(StrEnum):
    """A code that this release does not know is read as it stands, so that a client outlasts its server's upgrade."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        if not isinstance(value, str):
            return None
        code = str.__new__(cls, value)
        code._name_, code._value_ = value.upper(), value
        return code
