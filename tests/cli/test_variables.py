import io

import pytest

from tickwheel.cli.jobsfile import JobsFile
from tickwheel.cli.variables import Given
from tickwheel.errors import Invalid, TooLarge

JOB = "jobs:\n  - app: a\n    name: j\n    handler: h\n"
ENVIRONMENTS = """\
name: team-${{ env }}
variables:
  env: staging
  app: shop-${{env}}
  nightly: ""
  retries:
  region: {env: TEST_REGION, default: cn}
apps:
  - name: ${{ app }}
jobs:
  - app: ${{ app }}
    name: invoices
    handler: h
    cron: ${{ nightly }}
    retries: ${{ retries }}
    tags: ["${{ region }}", "${{ nightly }}"]
"""


def read(text, **values):
    return JobsFile(io.BytesIO(text.encode()), "jobs.yaml", {name: Given(v, "--var") for name, v in values.items()})


def test_one_file_makes_two_environments(tickwheel, tmp_path, monkeypatch):
    file, prod = tmp_path / "jobs.yaml", tmp_path / "prod.yaml"
    file.write_text(ENVIRONMENTS)
    prod.write_text("env: prod\nnightly: 0 2 * * *\nretries: 3\n")
    monkeypatch.setenv("env", "not-declared-so-not-read")
    tickwheel("apply", file, "--var", "retries=0")
    monkeypatch.setenv("TEST_REGION", "eu")
    tickwheel("apply", file, "--var", "retries=5", "--vars", prod, "--prune")
    jobs = [tickwheel("jobs", "show", f"shop-{env}/invoices", "--json") for env in ("staging", "prod")]
    assert [(job["cron"], job["retries"], job["tags"], job["file_name"]) for job in jobs] == [
        (None, 0, ["cn"], "team-staging"),
        ("0 2 * * *", 5, ["eu", "0 2 * * *"], "team-prod"),
    ]
    assert "named files: team-prod" in tickwheel("export", "--app", "shop-prod").err
    assert tickwheel("export", "--name", "team-prod").out.startswith("name: team-prod\n")
    for typed, says in (
        ("retries: 3\nevn: prod", "prod.yaml:2: there is no variable 'evn'"),
        ("retries: ''\nenv:", "prod.yaml:2: env: has no value"),
        ("", "prod.yaml is empty"),
        ("env=prod", "lines of 'name: value'"),
    ):
        prod.write_text(typed)
        assert says in tickwheel("apply", file, "--vars", prod, status=1).err


def test_dollars_stay_text_unless_they_are_asked_for():
    typed = "$5 $$ $a ${HOME} $${{ a }} ${{ a }} $$${{ a }}"
    assert read(f"{JOB}    params: {typed}").document.jobs[0].params == typed
    filled = read(f"variables: {{a: x}}\n{JOB}    params: {typed} ${{a}}")
    assert filled.document.jobs[0].params == "$5 $$ $a ${HOME} ${{ a }} x $x ${a}"
    assert filled.warnings == ["jobs.yaml:6: ${a} stays text; the variable is written ${{ a }}"]


@pytest.mark.parametrize("value", ["x\n    retries: 9", "'}, {a: b", "*alias", "null", "${{ v }}", r"\1 $${{"])
def test_a_value_is_only_text_also_through_an_alias(value):
    text = "variables: {v: }\nx-s: &s {language: shell, source: '${{ v }}'}\njobs:\n"
    text += "".join(f"  - {{app: a, name: {name}, script: *s}}\n" for name in "jk")
    assert [(job.script.source, job.retries) for job in read(text, v=value).document.jobs] == [(value, 0)] * 2


@pytest.mark.parametrize(
    ("variables", "field", "message"),
    [
        ("region: cn", "params: ${{ REGION }}", "jobs.yaml:7: there is no variable 'REGION'; did you mean 'region'"),
        ("region:", "params: x", "jobs.yaml:2: variables.region: has no value; give --var region="),
        ("region: {env: NOT_SET}", "params: x", "jobs.yaml:2: .*or set NOT_SET"),
        ("region: [a]", "params: x", "jobs.yaml:2: .*holds text"),
        ("a: ${{ a }}", "params: x", "jobs.yaml:2: .*only the variables above it"),
        ("a: b", "params: ${{ a }", r"jobs.yaml:7: write a variable like .* write \$\$"),
        ("a: many", "retries: ${{ a }}", r"jobs.yaml:7: jobs\[0\].retries: .*'many'"),
        ("a: ''", "params: x\nname: ${{ a }}", "jobs.yaml:8: name: is empty"),
        ("a: b", "tags: [${{ a }}]", "jobs.yaml:7: .*put quotes around a value that holds"),
    ],
)
def test_a_wrong_variable_is_refused_with_its_line(variables, field, message):
    with pytest.raises(Invalid, match=message):
        read(f"variables:\n  {variables}\n{JOB}    {field}\n")


def test_variables_cannot_make_a_small_file_huge():
    with pytest.raises(TooLarge, match="variables expand it past"):
        read("variables:\n  v0: x\n" + "".join(f"  v{n + 1}: {f'${{{{v{n}}}}}' * 10}\n" for n in range(12)))
