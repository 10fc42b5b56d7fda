"""Schemathesis sends every route of the OpenAPI document valid and invalid requests, about real runs."""

import os

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.specs.openapi import checks

from chidorid.api.http.catalog import ROUTES
from chidorid.api.http.routing import EVENT_STREAM
from support import api
from support.api import body_of, refusal

pytestmark = pytest.mark.slow

EXAMPLES = 40 * int(os.environ.get("FUZZ_SCALE", "1"))
CHECKS = [checks.status_code_conformance, checks.content_type_conformance, checks.response_schema_conformance]
FINISHED = ["completed", "completed-op4-agent", "failed", "fork"]
UNFINISHED = ["asking", "queued"]

# The requests that only read come first, and those that delete last, so that each finds the runs.
IN_ORDER = sorted(ROUTES, key=lambda route: (route.method == "DELETE", route.method != "GET"))

AGENT = """
    async def main(input):
        async for _ in chidori.stream("Hello there", system="Be brief."):
            pass
        await chidori.step("write", lambda: open(os.environ["CHIDORI_WORKSPACE"] + "/notes.txt", "w").write("é"))
        if input["then"] == "ask":
            await chidori.input("Go on?")
        if input["then"] == "fail":
            await chidori.step("divide", lambda: 1 / 0)
        await chidori.prompt("Goodbye")
        await chidori.call_agent("child.py", {})
        await chidori.branch([{"label": each, "source": "child.py"} for each in "ab"])
"""


@pytest.fixture(scope="module")
def served(new_box, tmp_path_factory):
    box = new_box(tmp_path_factory.mktemp("schema"))
    try:
        box.configure("http.requests_per_second = 100000")
        box.agent(AGENT)
        box.write("files/notes.txt", "first")
        box.agent("async def main():\n    return await chidori.prompt('A child')", "child.py")
        for run_id, then, code in (("completed", "end", 0), ("failed", "fail", 1), ("asking", "ask", 4)):
            options = ("--id", run_id, "--model", "echo", "--workspace", "files", "-i", f"then={then}")
            box.ctl("run", "agent.py", *options, code=code)
        box.ctl("fork", "completed", "--id", "fork")
        box.ctl("schedule", "add", "queued", "--agent", "a", "--cron", "0 3 29 2 *")
        with api.client(box) as http:
            body_of(http.post("/v1/runs", json={"agent": "a", "id": "queued", "labels": {"customer": "7"}}), 201)
            for run_id in FINISHED:
                body_of(http.get(f"/v1/runs/{run_id}"))
            box.schema = schemathesis.openapi.from_dict(body_of(http.get("/openapi.json")))
            box.url = str(http.base_url)
        yield box
    finally:
        box.close()


@pytest.fixture(scope="module")
def session():
    with requests.Session() as session:
        session.trust_env = False
        yield session


def aim(case, run_id, other_run_id, seq):
    """A generated id names nothing, so put in those of real runs and calls. Keep the request quick and on this host."""
    real = {"run_id": run_id, "other_id": other_run_id, "name": "queued", "seq": seq}
    for values in (case.path_parameters, case.query, case.body):
        if isinstance(values, dict):
            if run_id:
                values |= {name: real[name] for name in real.keys() & values.keys()}
            if "wait" in values:
                values["timeout_s"] = 0.01
            if ":" in str(values.get("model")):
                values["model"] = "echo"


@pytest.mark.parametrize("route", IN_ORDER, ids=lambda route: route.handler.__name__)
def test_a_route_does_what_the_document_says(served, session, route):
    operation = served.schema[route.path][route.method]
    cases = operation.as_strategy()
    if route.types.keys() - {"caller", "request"}:
        cases |= operation.as_strategy(generation_mode=GenerationMode.NEGATIVE)
    run_ids = FINISHED + ([] if route.media_type == EVENT_STREAM else UNFINISHED)

    @seed(os.environ.get("FUZZ_SEED", "1"))
    @settings(
        max_examples=EXAMPLES if len(route.types) > 1 else 1,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(cases, st.sampled_from([*run_ids, None]), st.sampled_from(run_ids), st.integers(0, 7))
    def check(case, run_id, other_run_id, seq):
        aim(case, run_id, other_run_id, seq)

        def send(token):
            return case.call(served.url, session=session, headers={"Authorization": f"Bearer {token}"}, timeout=40)

        response = send(served.token)
        assert response.status_code < 500 or response.json()["error"]["reason"] == "timed_out", response.text
        case.validate_response(response, checks=CHECKS)
        if route.requirements and response.status_code < 400:
            assert send("wrong").status_code in (401, 429)

    check()
    if route.requirements:
        path = route.path.format_map(dict.fromkeys(route.path_names, "1"))
        assert refusal(session.request(route.method, served.url + path)) in (
            (401, "unauthenticated"),
            (429, "rate_limited"),
        )
