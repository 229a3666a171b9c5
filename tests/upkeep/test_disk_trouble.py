"""A SQLite file that is locked or cannot grow: a clear error, nothing acknowledged lost, and healing by itself."""

import resource
import sqlite3
from contextlib import closing, contextmanager

import psutil
import pytest

from tests.support.waiting import wait_for
from tickwheel.errors import Unavailable
from tickwheel.model.documents import validate_document
from tickwheel.model.jobs import JobBody


@contextmanager
def locked(server):
    with closing(sqlite3.connect(server.db_url.removeprefix("sqlite:///"), timeout=30)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield "locked"


@contextmanager
def full(server):
    """A limit on the size of files fails the same writes as a full disk, and needs no mount."""
    process = psutil.Process(server.process.pid)
    process.rlimit(resource.RLIMIT_FSIZE, (65_536, resource.RLIM_INFINITY))
    yield "disk"
    process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))


@pytest.mark.parametrize(
    "trouble", [locked, pytest.param(full, marks=pytest.mark.skipif(not psutil.LINUX, reason="needs prlimit"))]
)
def test_trouble_with_the_file(server, trouble):
    client = server.client
    job = {"app": "shop", "name": "job", "handler": "work", "every": "1s", "overlap": "allow", "grace": "1s"}
    client.apply(validate_document({"apps": [{"name": "shop"}], "jobs": [job]}))
    (acknowledged,) = client.trigger("shop", "job")
    with trouble(server) as cause:
        with pytest.raises(Unavailable, match=cause):
            client.put_job("shop", "refused", JobBody(handler="work"))
        wait_for(lambda: not server.is_ready())
    wait_for(server.is_ready)
    (later,) = client.trigger("shop", "job")
    assert [each.name for each in client.jobs()] == ["job"]
    assert client.run(acknowledged.id).due_at == acknowledged.due_at

    def record():
        runs = [run for run in client.runs(app="shop", job="job") if run.cause == "schedule"]
        return runs if runs[0].due_at > later.due_at else None

    runs = wait_for(record)
    assert sum(run.count for run in runs) == (runs[0].due_at - runs[-1].due_at).total_seconds() + 1
