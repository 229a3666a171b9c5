"""`tickwheel import xxl-job`, against a real server."""

import pytest

from tests.importers.old_admin import ADDED, job_row
from tickwheel.cli import main


def test_the_command_imports_reports_and_explains(server, old, mysql, monkeypatch, capsys):
    def run(url, *more):
        with pytest.raises(SystemExit) as ending:
            main(["import", "xxl-job", url, "--zone", "PRC", "--xxl-token", "secret", *more])
        return ending.value.code, "".join(capsys.readouterr())

    monkeypatch.setenv("TICKWHEEL_SERVER", server.url)
    monkeypatch.setenv("TICKWHEEL_TOKEN", server.token)
    old.jobs(job_row(1), job_row(2, desc="\x1b[2J", job_group=9))
    row = {"job_group": 1, "job_id": 1, "trigger_time": ADDED, "trigger_code": 200, "handle_code": 200}
    old.add("log", *[row] * 1001)
    code, output = run(old.url, "--history")
    assert code == 0
    assert "jobs: 1 new" in output
    assert "1001 past runs" in output
    assert "left out    job 2 (\\x1b[2J)" in output
    assert server.client.app("billing").held
    assert server.client.run(1001).state == "succeeded"

    for url, words in (
        (mysql.new_database(), "has no table xxl_job_group"),
        (old.url.replace("root", "root:hunter2"), "Access denied"),
        (f"jdbc:{old.url}?serverTimezone=UTC", "--db-zone"),
        ("sqlite:///x", "mysql://"),
    ):
        code, output = run(url)
        assert (code, words in output, "hunter2" in output) == (1, True, False), output
