"""Field types shared by the documents that users send, and the wording of what is wrong with them."""

import difflib
import re
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from itertools import islice
from typing import Annotated, Any

from tickwheel.errors import Invalid
from tickwheel.model.names import is_name, normal_name
from tickwheel.model.rules import After, Before, Limit, Spelled
from tickwheel.model.values import excerpt, format_duration, parse_duration, storable
from tickwheel.schedule import load_zone

MAX_PROBLEMS = 20
MAX_PARAMS_CHARS = 65_536


def _name(text: str) -> str:
    if not is_name(text := normal_name(text)):
        raise Invalid(f"{excerpt(text)} is not a name; use up to 128 letters, digits, _ and, after the first, . - : @")
    return text


def _text(text: str) -> str:
    if storable(text) != text:
        raise Invalid("holds a NUL byte or half a surrogate pair; remove it")
    return text


def _token(text: str) -> str:
    if not re.fullmatch(r"[!-~]{1,256}", text):
        raise Invalid("a token is 1 to 256 ASCII characters without spaces")
    return text


def _instant(instant: datetime) -> datetime:
    if not 1970 <= instant.year <= 2999:
        raise Invalid(f"the year {instant.year} is not from 1970 to 2999")
    return instant


def _zone(name: str) -> str:
    return load_zone(name).key


Stripped = Limit(strip_whitespace=True)
Name = Annotated[str, Stripped, After(_name)]
Label = Annotated[str, Limit(strip_whitespace=True, min_length=1, max_length=255), After(_text)]
Prose = Annotated[str, Limit(max_length=2000), After(_text)]
Params = Annotated[str, Limit(max_length=MAX_PARAMS_CHARS), After(_text)]
SourceCode = Annotated[str, Limit(min_length=1, max_length=500_000), After(_text)]
Token = Annotated[str, Stripped, After(_token)]
Zone = Annotated[str, Stripped, After(_zone)]
Instant = Annotated[datetime, Limit(tz_constraint="aware"), After(_instant)]
Duration = Annotated[
    timedelta,
    Spelled(parse_duration, format_duration, {"type": ["string", "number"], "examples": ["500ms", "90s", "1h30m"]}),
]
AnyCase = Before(lambda value: value.strip().lower() if isinstance(value, str) else value)


def describe(problems: Iterable[Mapping[str, Any]], known_fields: Iterable[str] = ()) -> str:
    """Pydantic's errors as lines of `jobs[3].cron: what is wrong`. A secret's value is never quoted."""
    lines, problems = [], iter(problems)
    for problem in islice(problems, MAX_PROBLEMS):
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part:.128}" for part in problem["loc"]).lstrip(".")
        value = problem.get("input")
        if problem["type"] == "value_error":
            text = str(problem["ctx"]["error"])
        elif problem["type"] in ("unexpected_keyword_argument", "extra_forbidden"):
            typed = str(problem["loc"][-1])[:128]  # which may be a field somewhere else
            nearest = difflib.get_close_matches(typed.lower(), [name for name in known_fields if name != typed], n=1)
            text = "unknown field" + (f"; did you mean {nearest[0]!r}?" if nearest else "")
        elif problem["type"] == "missing":
            text = "this field is required"
        elif (
            problem["type"] == "json_invalid"
            or re.search("token|password|url|secret", path.lower())
            or isinstance(value, dict | list | bytes)
        ):
            text = problem["msg"]
        else:
            text = f"{problem['msg']}, not {excerpt(value)}"
        lines.append(f"{path}: {text}" if path else text)
    if more := sum(1 for _ in problems):
        lines.append(f"and {more} more")
    return storable("\n".join(lines))
