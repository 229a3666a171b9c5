"""The server's log, as text or as one JSON object a line."""

import json
import logging
import re
from datetime import UTC, datetime
from typing import Any, Literal

LogFormat = Literal["text", "json"]

_LINE = re.compile(r"(?P<event>[a-z_]+)(?P<fields>(?: \w+=%[.0-9]*[sdrf])*)(?:: |$)")


class JsonFormatter(logging.Formatter):
    """Our lines are written `event key=%s: remark`. The format is what is read, so no value can pass for a field."""

    def format(self, record: logging.LogRecord) -> str:
        line: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
        }
        if record.name.startswith("tickwheel") and (ours := _LINE.match(str(record.msg))):
            line["event"] = ours["event"]
            for field, value in zip(ours["fields"].split(), record.args or (), strict=False):
                name, _, spec = field.partition("=")
                line.setdefault(name, spec % (value,) if "." in spec else value)
        line["message"] = record.getMessage()
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


def log_to_stderr(log_format: LogFormat) -> None:
    handler = logging.StreamHandler()
    text = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    handler.setFormatter(JsonFormatter() if log_format == "json" else text)
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("tickwheel").setLevel(logging.INFO)
    logging.captureWarnings(True)
