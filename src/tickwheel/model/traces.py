"""The W3C `traceparent`, which names a span of a distributed trace."""

import re

_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}(-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2})(-.*)?")


def read_traceparent(text: str | None) -> str | None:
    """In version 00, or None if it is not valid. The standard says to ignore such a one, and how to read later ones."""
    match = _TRACEPARENT.fullmatch(text) if text else None
    return None if match is None or (match[2] and match[0].startswith("00")) else f"00{match[1]}"
