"""`check`, `schema` and `jobs preview`."""

import io
import json
import re
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

from tests.support.waiting import free_port
from tickwheel.cli import main
from tickwheel.cli.jobsfile import JobsFile
from tickwheel.errors import Invalid

ROOT = Path(__file__).parents[2]
PUBLISHED = json.loads((ROOT / "docs/jobs.schema.json").read_text())
CODE = 'from tickwheel import Executor\nexecutor = Executor("shop")\n'


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("TICKWHEEL_SERVER", f"http://127.0.0.1:{free_port()}")

    def run(*args, status=0):
        with pytest.raises(SystemExit) as stop:
            main(list(args))
        sys.modules.pop("shop_jobs", None)
        printed = capsys.readouterr()
        assert stop.value.code == status, printed
        return printed

    return run


def write_jobs(path, *jobs, top=""):
    Path(path).write_text(top + "jobs:\n" + "".join(f"  - {{app: shop, handler: work, {job}}}\n" for job in jobs))


def test_check_passes_files_and_code_that_fit_and_warns_of_what_it_cannot_see(run):
    Path("shop_jobs.py").write_text(CODE + "@executor.job(every='1h')\ndef load(run): ...\n")
    write_jobs("a.yaml", "name: a, depends_on: [load, other/b]", top="apps: [{name: shop, token_env: NOT_SET}]\n")
    write_jobs("b.yaml", "name: b, cron: '${{ when }}', calendar: cn, alerts: [ops]", top="variables: {when: }\n")
    printed = run("check", "a.yaml", "b.yaml", "shop_jobs:executor", "--var", "when=0 2 * * *")
    assert printed.out == "No errors in 3 job(s).\n"
    warned = ["a.yaml:3: job other/b", "a.yaml:3: .*handler 'work'", "b.yaml:3: calendar cn", "b.yaml:3: channel ops"]
    assert re.fullmatch("".join(f"warning: {each}.*\n" for each in warned), printed.err)
    assert "did you mean 'when'" in run("check", "b.yaml", "--var", "when=@daily", "--var", "wen=", status=1).err


def test_check_reports_the_errors_of_every_file_and_those_between_them(run):
    write_jobs("fields.yaml", "name: x, cron: 0 25 * * *", "name: y, zone: Asia/Shanghi")
    write_jobs("twice.yaml", "name: z", "name: z")
    write_jobs("a.yaml", "name: a, depends_on: b", "name: same, shards: 2")
    write_jobs("b.yaml", "name: b, depends_on: shop/a", "name: same", "name: each, for_each: same")
    errors = run("check", "fields.yaml", "twice.yaml", "gone.yaml", "a.yaml", "b.yaml", status=1).err
    expected = [
        "error: fields.yaml:2: .*hour '25'",
        "fields.yaml:3: .*Asia/Shanghai",
        r"twice.yaml:3: .*'shop/z' is also jobs\[0\]",
        "gone.yaml: cannot be read",
        "b.yaml:3: job shop/same is also in a.yaml:3",
        "b.yaml:4: for_each: same runs in shards",
        "a.yaml:2: .*cycle: shop/a -> shop/b -> shop/a",
    ]
    assert re.fullmatch("".join(f"{each}.*\n" for each in expected), errors), errors


@pytest.mark.parametrize(
    ("code", "says"),
    [
        ("@executor.job(cron='0 25 * * *')\ndef load(run): ...", "shop_jobs.*hour '25'"),
        ("@executor.job(depends_on='load')\ndef load(run): ...", "shop_jobs.*load -> .*load"),
        ("@executor.handler\ndef load(run, a, b): ...", "shop_jobs.*a handler takes the run"),
        ("raise SystemExit(0)", "shop_jobs:executor: importing it raised SystemExit"),
    ],
)
def test_check_fails_on_bad_code(run, code, says):
    Path("shop_jobs.py").write_text(CODE + code)
    assert re.search(f"error: {says}", run("check", "shop_jobs:executor", status=1).err)


def test_a_preview_needs_a_server_only_for_what_is_stored(run, monkeypatch):
    monkeypatch.setenv("TICKWHEEL_TOKEN", "for-a-server-that-is-down")
    monkeypatch.setenv("TICKWHEEL_ZONE", "Asia/Kolkata")
    printed = run("jobs", "preview", "--cron", "0 9 * * MON", "--after", "2030-01-01", "-n", "1")
    assert (printed.out, "in Asia/Kolkata" in printed.err) == ("Mon 2030-01-07 09:00:00+05:30\n", True)
    printed = run("jobs", "preview", "--every", "90s", "--zone", "UTC", "--after", "2030-01-01", "-n", "1")
    assert printed == ("Tue 2030-01-01 00:01:30+00:00\n", "")
    assert "cannot reach" in run("jobs", "preview", "--every", "1d", "--calendar", "cn", status=1).err


def test_the_published_schema_is_current(run):
    assert json.loads(run("schema").out) == PUBLISHED, "run: tickwheel schema > docs/jobs.schema.json"
    jsonschema.Draft7Validator.check_schema(PUBLISHED)


def schema_errors(text):
    return [error.message for error in jsonschema.Draft7Validator(PUBLISHED).iter_errors(yaml.safe_load(text))]


def job(fields):
    return f"jobs: [{{app: a, name: j, handler: h, {fields}}}]"


AS_PEOPLE_WRITE = [
    job("route: Round_Robin, overlap: SKIP, paused: 'yes', retries: '3', retry_backoff: '1.5', timeout: 90"),
    job("depends_on: parent, alerts: [ops], params: 010, tags: [2024, no], every: 1H 30m, lock: ~, misfire: ''"),
    job("alerts: ops, at: 2030-01-31T09:00:00+08:00, calendar: c, working_day: Last, keep: {failed: {age: 30d}}"),
    job("alerts: {channels: 'ops, dev', mail_to: a@example.com, no_success_for: 26h}"),
    "variables: {n: 3, e: {env: E, default: skip}, day: 2030-01-31, none: ''}\n"
    + job("retries: '${{ n }}', overlap: '${{ e }}', every: '${{ n }}m', paused: '${{ none }}'"),
    "name: team\n$schema: s.json\nx-any: [1]\napps:\ncalendars: [{name: c, holidays: [2030-10-01], weekend: [Fri]}]",
]
WRONG = [
    *map(job, ["retrys: 3", "retries: three", "retries: -1", "overlap: nope", "every: soon", "paused: maybe"]),
    *map(job, ["params: {a: 1}", "tags: a", "alerts: {chanels: [a]}", "keep: {failed: {days: 3}}", "working_day: x"]),
    *("job: []", "jobs: [{app: a, handler: h}]", "apps: [{name: a, tokenenv: T}]", "apps: [{name: a, token_env: $T}]"),
    *("channels: [{name: c, url: 'json://x'}]", "channels: ops", "variables: {a: {defualt: 1}}", "variables: [a]"),
]


def test_the_schema_accepts_the_examples_and_what_people_write():
    pages = "".join(page.read_text() for page in (*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md")))
    examples = [text for text in re.findall(r"```yaml\n(.*?)```", pages, re.S) if re.search("(?m)^(jobs|apps):", text)]
    examples += [path.read_text() for path in ROOT.glob("examples/**/jobs.yaml")]
    assert len(examples) >= 8
    for text in (*examples, *AS_PEOPLE_WRITE):
        JobsFile(io.BytesIO(text.encode()), "jobs.yaml", {}, secrets=False)
        assert schema_errors(text) == [], text


def test_the_schema_rejects_what_apply_rejects():
    for text in WRONG:
        with pytest.raises(Invalid):
            JobsFile(io.BytesIO(text.encode()), "jobs.yaml", {}, secrets=False)
        assert schema_errors(text), text
