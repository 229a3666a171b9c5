import os
from dataclasses import dataclass

from django.db import connection

from tickwheel import Jobs

jobs = Jobs()


@dataclass
class Note:
    text: str


@jobs.task
def note(run, params: Note) -> str:
    return params.text


@jobs.task
def connect():
    stale = connection.connection is not None
    connection.ensure_connection()
    return {"stale": stale, "parent": os.getppid()}
