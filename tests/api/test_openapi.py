"""Schemathesis against a real server: no 500, no hang, and no answer that its OpenAPI document rules out.

TICKWHEEL_TEST_EXAMPLES sets the requests for each operation and kind of input, for a longer search.
"""

import os
import socket

import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]
SEEDED = settings(
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],  # the server remembers, so a smaller example would not meet the same one
    suppress_health_check=list(HealthCheck),
    max_examples=int(os.environ.get("TICKWHEEL_TEST_EXAMPLES", 8)),
)
REAL_NAMES = {"app": "shop", "job": "job", "name": "ops", "run_id": 1, "incident_id": 1, "silence_id": 1}


def pinned(value, url):
    """Every field that can make the server call somebody names this URL instead."""
    pins = {"url": url, "addresses": [url], "address_list": url, "executor_address": url, "executor": url}
    if isinstance(value, dict):
        return {key: pins[key] if key in pins else pinned(item, url) for key, item in value.items()}
    if isinstance(value, list):
        return [pinned(item, url) for item in value]
    return value.replace(b"{", b"") if isinstance(value, bytes) else value


def stock(session, server, url):
    job = {"app": "shop", "name": "job", "handler": "work", "every": "1h", "calendar": "ops", "on_holiday": "run"}
    document = {
        "apps": [{"name": "shop", "addresses": [url]}],
        "calendars": [{"name": "ops", "holidays": ["2030-01-01"]}],
        "channels": [{"name": "ops", "url": url, "secret": "s"}],
        "jobs": [job, {"app": "shop", "name": "child", "handler": "work", "depends_on": "job"}],
    }
    for path, body in (("apply", document), ("apps/shop/jobs/job/trigger", {}), ("silences", {"duration": "1h"})):
        session.post(f"{server.url}/api/v1/{path}", json=body).raise_for_status()


def test_generated_requests_get_the_answers_that_the_document_promises(server):
    with socket.socket() as refusing, requests.Session() as session:
        refusing.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{refusing.getsockname()[1]}/"
        session.trust_env = False
        session.headers["Authorization"] = f"Bearer {server.token}"
        stock(session, server, url)
        config = schemathesis.Config.from_dict({"generation": {"with-security-parameters": False}})
        schema = schemathesis.openapi.from_dict(session.get(f"{server.url}/openapi.json").json(), config=config)
        served = set()

        def send(case, with_real_names):
            if with_real_names:
                for given_names in (case.path_parameters, case.query):
                    given_names.update({key: REAL_NAMES[key] for key in given_names.keys() & REAL_NAMES})
            if isinstance(wait := case.query.get("wait"), int | float) and 0 < wait <= 60:
                case.query["wait"] = 0.01
            case.body = pinned(case.body, url)
            answer = case.call_and_validate(server.url, session, checks=CHECKS, timeout=40, allow_redirects=False)
            if answer.status_code < 300:
                served.add(case.operation.label)

        operations = [found.ok() for found in schema.get_all_operations()]
        for operation in sorted(operations, key=lambda each: ["get", "put", "post", "delete"].index(each.method)):
            cases = st.one_of(operation.as_strategy(mode) for mode in schemathesis.GenerationMode)
            SEEDED(given(cases, st.booleans())(send))()
    assert len(served) > len(operations) // 2, "most requests were turned away at the door"
    assert " ERROR " not in server.log()
