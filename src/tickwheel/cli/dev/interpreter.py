"""Chooses the Python that imports the user's code. This command may be a tool with an environment of its own."""

import os
import shutil
import subprocess
import sys

from tickwheel.cli.output import note
from tickwheel.errors import Invalid

_PROBE = "import tickwheel.executor.development"


def application_python(named: str | None) -> str:
    if named:
        python = _program(named)
        if python is None:
            raise Invalid(f"--python: {named!r} is neither a program nor a virtual environment")
        if trouble := _trouble(python):
            raise Invalid(f"--python: {trouble}")
        return python
    for folder in (os.environ.get("VIRTUAL_ENV"), ".venv"):
        if folder and os.path.isdir(folder) and (python := _program(folder)):
            if os.path.samefile(folder, sys.prefix):
                break
            if not (trouble := _trouble(python)):
                return python
            note(f"warning: {trouble}. Trying another Python.")
    return sys.executable


def _program(name: str) -> str | None:
    found = shutil.which(os.path.join(name, "bin", "python") if os.path.isdir(name) else name)
    return found and os.path.abspath(found)  # links are kept: following one would leave the virtual environment


def _trouble(python: str) -> str | None:
    try:
        probe = subprocess.run([python, "-P", "-c", _PROBE], stdin=subprocess.DEVNULL, capture_output=True)
    except OSError as error:
        return f"cannot run {python}: {error.strerror}"
    if probe.returncode == 0:
        return None
    cause = probe.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"status {probe.returncode}"
    return f"{python} cannot run an executor ({cause}); it needs Python 3.11 or later, with tickwheel-sdk installed"
