import json
import logging
from pathlib import Path

import pytest

from tickwheel.logs import JsonFormatter, Repeats, TextFormatter

FORGED = "\n2026-03-02 01:00:00,120 INFO stopping"


def record(message, *args, logger="tickwheel.engine.core", error=None, **fields):
    exc_info = error and (type(error), error, None)
    return logging.getLogger(logger).makeRecord(logger, logging.INFO, "", 0, message, args, exc_info, extra=fields)


def as_text(entry):
    return TextFormatter().format(entry).split(" ", 3)[3]


def as_json(entry):
    return json.loads(JsonFormatter().format(entry))


def test_a_json_line_is_as_the_manual_shows_it():
    manual = (Path(__file__).parents[2] / "docs/operations.md").read_text()
    (shown,) = [json.loads(line) for line in manual.splitlines() if line.startswith('{"time"')]
    entry = record("leading", logger=shown["logger"], app="billing", epoch=7)
    entry.created = 1772413200.12
    assert as_text(entry) == "leading app=billing epoch=7"
    assert list(as_json(entry).items()) == list(shown.items())


@pytest.mark.parametrize(
    ("value", "written"),
    [
        ("http://10.0.0.7:9999/", "http://10.0.0.7:9999/"),
        ("账单", "账单"),
        ("", "''"),
        ("a epoch=9", "'a epoch=9'"),
        ("a:", "'a:'"),
        ("'a", '"\'a"'),
        ("a\nb\u2028c\x1b[2K", r"'a\nb\u2028c\x1b[2K'"),
        ("%s", "%s"),
    ],
)
def test_a_value_cannot_pass_for_a_field(value, written):
    entry = record("refused: %s", "why=so", app=value, level="debug")
    assert as_text(entry) == f"refused app={written} level=debug: why=so"
    line = as_json(entry)
    assert (line["event"], line["app"], line["level"]) == ("refused", value, "info")
    assert set(line) == {"time", "level", "logger", "event", "app", "message"}


@pytest.mark.parametrize("logger", ["tickwheel.web", "uvicorn.error"])
def test_neither_a_remark_nor_an_exception_can_pass_for_a_line(logger):
    entry = record("refused: %s", FORGED, logger=logger, error=ValueError(FORGED + "\rx"))
    first, *traceback = as_text(entry).splitlines()
    assert first == "refused: \\n" + FORGED[1:]
    assert traceback == ["  ValueError: ", f"  {FORGED[1:]}\\rx"]


def test_a_line_from_a_library_has_no_event_or_fields():
    line = as_json(record("started: %d", 7, logger="uvicorn.error", color_message="x"))
    assert (set(line), line["message"]) == ({"time", "level", "logger", "message"}, "started: 7")


def test_a_failing_pass_is_logged_twice_a_minute_and_other_lines_always():
    def logged_in_a_minute(message, apps):
        repeats, count = Repeats(), 0
        for n in range(300):
            entry = record(message, app=apps[n % len(apps)])
            entry.created = 1000 + n / 5
            count += repeats.filter(entry)
        return count

    assert logged_in_a_minute("engine_pass_failed: refused", ["shop"]) == 2
    assert logged_in_a_minute("engine_pass_failed: refused", ["shop", "billing"]) == 4
    assert logged_in_a_minute("database_away: refused", ["shop"]) == 300
