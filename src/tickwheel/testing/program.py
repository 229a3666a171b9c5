"""Imports and checks an executor for `tickwheel check`, which may be a tool with an interpreter of its own."""

import json
import os
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any, NamedTuple

from tickwheel.errors import Invalid, TickwheelError
from tickwheel.executor.command import load
from tickwheel.terminal import note
from tickwheel.testing.declared import check


class Program(NamedTuple):
    app: str
    jobs: list[dict[str, Any]]
    handlers: list[str]


def read_program(target: str, django: str | None) -> Program:
    try:
        executor = load(target, django)
        check(executor)
    except TickwheelError as error:
        place = _users_line(error) or target
        raise Invalid("\n".join(f"{place}: {line}" for line in str(error).splitlines())) from None
    except (Exception, SystemExit) as error:  # a module that calls sys.exit(0) must not pass
        note("".join(traceback.format_exception(error)))
        raise Invalid(f"{target}: importing it raised {type(error).__name__}; see above") from None
    return Program(executor.app, executor.jobs, list(executor.handlers))


def read_program_with(python: str, target: str, django: str | None) -> Program:
    """The same in another interpreter. The answer comes in a file, since the user's module may print."""
    with tempfile.NamedTemporaryFile("r", encoding="utf-8") as file:
        status = subprocess.call([python, "-P", "-m", "tickwheel.testing.program", file.name, target, django or ""])
        if not (text := file.read()):
            raise Invalid(f"{target}: {python} ended with status {status} while importing it")
    answer = json.loads(text)
    if "error" in answer:
        raise Invalid(answer["error"])
    return Program(*(answer[name] for name in Program._fields))


def _users_line(error: BaseException) -> str | None:
    """The last line of a module that ran as it was imported, such as that of a decorator."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    return f"{os.path.relpath(frames[-1].filename)}:{frames[-1].lineno}" if frames else None


def _answer(path: str, target: str, django: str) -> None:
    try:
        answer = read_program(target, django or None)._asdict()
    except Invalid as error:
        answer = {"error": str(error)}
    Path(path).write_text(json.dumps(answer), encoding="utf-8")


if __name__ == "__main__":
    _answer(*sys.argv[1:4])
