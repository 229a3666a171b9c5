"""All that commands print goes through here, so that users' text is never read as markup or terminal escapes."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import is_dataclass
from datetime import datetime
from functools import cache
from typing import Any, TypeVar

from tickwheel.terminal import UNSAFE, harmless
from tickwheel.terminal import note as note
from tickwheel.terminal import say as say

T = TypeVar("T")

_STATE_STYLES = {
    **dict.fromkeys(("succeeded", "active", "online", "ok"), "green"),
    **dict.fromkeys(("failed", "timed_out", "lost", "missed", "offline", "problem"), "red"),
    **dict.fromkeys(("killed", "skipped", "paused", "held", "waiting", "draining", "drained", "disabled"), "yellow"),
    "warning": "yellow",
    "running": "cyan",
}


def plain(value: object) -> Any:
    """A model's dataclass, or a list of them, as the API's JSON has it."""
    from pydantic_core import to_jsonable_python

    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if is_dataclass(value):  # by its annotations, which say how a duration is written
        kind: Any = type(value)
        return _adapter_of(kind).dump_python(value, mode="json")
    return to_jsonable_python(value)


@cache
def _adapter_of(kind: Any) -> Any:
    from tickwheel.model.adapter import Adapter

    return Adapter(kind)


def print_json(value: object) -> None:
    text = json.dumps(plain(value), indent=2, ensure_ascii=False)
    print(UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text), flush=True)


def report(value: object, sentence: str, as_json: bool) -> None:
    if as_json:
        print_json(value)
    else:
        say(sentence)


def display(value: object) -> str:
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case datetime():
            return instant(value.astimezone())
        case list() | tuple():
            return ", ".join(map(display, value))
        case dict():
            shown = {key: display(item) for key, item in value.items()}
            return "\n".join(f"{key}: {text}" for key, text in shown.items() if text)
    return str(value)


def as_text(value: object) -> str:
    """A handler's result: a text as it is, and anything else as JSON."""
    return "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def instant(value: datetime) -> str:
    return value.isoformat(" ", "milliseconds" if value.microsecond else "seconds")


def one_line(text: str | None, width: int = 60) -> str:
    line = " ".join((text or "").split())
    return line if len(line) <= width else line[: width - 3] + "..."


def print_record(record: object, as_json: bool, first: tuple[str, ...] = (), **texts: str) -> None:
    """One field a line, leaving out the empty ones. `texts` replace fields, or add to them."""
    if as_json:
        return print_json(record)
    fields = dict.fromkeys(first) | plain(record) | texts
    width = max(map(len, fields)) + 2
    for name, value in fields.items():
        original = texts.get(name) or getattr(record, name, None)
        if text := display(original if isinstance(original, datetime) else value):
            say(name.ljust(width) + text.rstrip("\n").replace("\n", "\n" + " " * width))
    return None


def print_table(items: Iterable[T], columns: Mapping[str, Callable[[T], object]], as_json: bool, empty: str) -> None:
    """One item a line, never wrapped or cut to the terminal's width, so that a name can be copied or searched for."""
    items = list(items)
    if as_json:
        return print_json(items)
    if not items:
        return note(empty)

    from rich.cells import cell_len
    from rich.console import Console
    from rich.text import Text

    rows = [list(columns)]
    rows += ([" ".join(harmless(display(read(item))).split()) for read in columns.values()] for item in items)
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    console = Console(soft_wrap=True)
    for row in rows:
        line = Text(style="bold" if row is rows[0] else "")
        for title, cell, width in zip(columns, row, widths, strict=True):
            line.append(cell, _STATE_STYLES.get(cell) if title == "STATE" else None)
            line.append(" " * (width - cell_len(cell) + 2))
        line.rstrip()
        console.print(line)
    return None
