"""What differs between two sets of values, line by line."""

import difflib
import json
from collections.abc import Iterator, Mapping
from typing import Any

MAX_COMPARED_LINES = 3000
"""Finding what two texts share is quadratic, so longer ones are shown as replaced whole."""
MAX_SHOWN_LINES = 400

Line = tuple[str, str]
"""One of `+`, `-`, a space or `@` for a gap, and the text."""


def between(before: Mapping[str, Any] | None, after: Mapping[str, Any] | None) -> dict[str, list[Line]]:
    old, new = dict(_flat(before or {})), dict(_flat(after or {}))
    return {name: _lines(old.get(name, []), new.get(name, [])) for name in old | new if old.get(name) != new.get(name)}


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, list[str]]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{name}.")
        elif value not in (None, "", []):
            yield (
                prefix + name,
                (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)).split("\n"),
            )


def _lines(old: list[str], new: list[str]) -> list[Line]:
    if max(len(old), len(new)) > MAX_COMPARED_LINES:
        lines = [("-", line) for line in old] + [("+", line) for line in new]
    else:
        unified = list(difflib.unified_diff(old, new, lineterm=""))[3:]
        lines = [("@", "…") if line[0] == "@" else (line[0], line[1:]) for line in unified]
    return lines if len(lines) <= MAX_SHOWN_LINES else [*lines[:MAX_SHOWN_LINES], ("@", "…")]
