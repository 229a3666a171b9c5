"""The server's log, as text or as one JSON object a line.

A call names its event first, may add a remark after a colon, and gives its fields in `extra`:

    log.warning("log_not_copied: %s", error, extra={"run": 7})

That is written as `log_not_copied run=7: timed out`. Values often come from outside, such as an executor's name, so
they are quoted and escaped until none can pass for another field or another line.
"""

import json
import logging
from datetime import UTC, datetime
from typing import Any, Literal

LogFormat = Literal["text", "json"]

REPEAT_SECONDS = 30

# What `logging` itself puts on a record. Any other attribute came from `extra`.
_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime"}


def _event(record: logging.LogRecord) -> str | None:
    """None for a line from a library."""
    name = str(record.msg).partition(": ")[0]
    return name if record.name.partition(".")[0] == "tickwheel" and name.isidentifier() else None


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    return {name: value for name, value in vars(record).items() if name not in _STANDARD_ATTRIBUTES}


def _escaped(text: str) -> str:
    """Line breaks and terminal codes become visible escapes, such as `\\n`."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _quoted_if_needed(value: Any) -> str:
    text = str(value)
    is_plain = text and text.isprintable() and not text.endswith(":") and not any(char in text for char in " ='\"")
    return text if is_plain else repr(text)


def _message(record: logging.LogRecord) -> str:
    """`event key=value: remark`, on one line."""
    text = _escaped(record.getMessage().rstrip())
    if (event := _event(record)) is None:
        return text
    fields = "".join(f" {name}={_quoted_if_needed(value)}" for name, value in _fields(record).items())
    return event + fields + text.removeprefix(event)


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        lines = [f"{self.formatTime(record)} {record.levelname} {_message(record)}"]
        if record.exc_info:  # indented, because an exception's text may quote a value that has line breaks
            lines += [f"  {_escaped(line)}" for line in self.formatException(record.exc_info).split("\n")]
        return "\n".join(lines)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
        }
        if event := _event(record):
            line["event"] = event
            line |= {name: value for name, value in _fields(record).items() if name not in line}
        line["message"] = _message(record)
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


class Repeats(logging.Filter):
    """Lets each distinct `..._pass_failed` line through once in `REPEAT_SECONDS`.

    While the database is away, every loop fails several times a second, and those lines would bury the cause.
    """

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[str] = set()
        self._since = 0.0

    def filter(self, record: logging.LogRecord) -> bool:
        if not (_event(record) or "").endswith("_pass_failed") or record.exc_info:
            return True
        if not 0 <= record.created - self._since < REPEAT_SECONDS:
            self._seen, self._since = set(), record.created
        is_new = (line := _message(record)) not in self._seen
        self._seen.add(line)
        return is_new


def log_to_stderr(log_format: LogFormat) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if log_format == "json" else TextFormatter())
    handler.addFilter(Repeats())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("tickwheel").setLevel(logging.INFO)
    logging.captureWarnings(True)
