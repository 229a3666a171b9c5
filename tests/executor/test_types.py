"""What a type checker says of programs that use the API."""

import dataclasses
import re
import subprocess
import sys
import typing
from enum import StrEnum

from tests.executor.harness import HERE
from tickwheel.executor.signatures import HandlerFields, JobFields
from tickwheel.model import spellings
from tickwheel.model.alerts import JobAlerts
from tickwheel.model.jobs import JobEntry
from tickwheel.model.retention import Keep


def test_mypy_takes_the_right_examples_and_refuses_each_wrong_one(tmp_path):
    examples = HERE / "typed_examples.py"
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", f"--cache-dir={tmp_path}", examples]
    said = subprocess.run(command, capture_output=True, text=True).stdout
    wrong = {number for number, line in enumerate(examples.read_text().splitlines(), 1) if line.endswith("# wrong")}
    assert {int(number) for number in re.findall(r"typed_examples.py:(\d+): error", said)} == wrong, said


def words(hint):
    return {hint} if isinstance(hint, str) else {word for each in typing.get_args(hint) for word in words(each)}


def enum_of(hint):
    if isinstance(hint, type) and issubclass(hint, StrEnum):
        return hint
    return next(filter(None, map(enum_of, typing.get_args(hint))), None)


def test_every_field_and_choice_of_a_job_is_typed():
    for spelled, model in ((spellings.Entry, JobEntry), (spellings.Alerts, JobAlerts), (spellings.Keep, Keep)):
        assert spelled.__annotations__.keys() == {field.name for field in dataclasses.fields(model)}
    hints = typing.get_type_hints(spellings.Entry)
    in_code = JobFields.__annotations__.keys() - HandlerFields.__annotations__.keys()
    assert in_code == hints.keys() - {"app", "name", "handler", "script"}
    choices = {field.name: {*enum} for field in dataclasses.fields(JobEntry) if (enum := enum_of(field.type))}
    assert len(choices) > 5 and choices == {name: words(hints[name]) for name in choices}
