"""Starting, showing and steering runs over HTTP."""

import json
import secrets

import pytest

from chidori_client import WrongState, chidori
from support import api
from support.api import body_of, refusal
from support.box import until
from support.service import next_wait as next_wait_of_client


@pytest.fixture
def http(shared_box):
    with api.client(shared_box) as client:
        yield client


@pytest.fixture
def name():
    return f"h{secrets.token_hex(4)}"


def next_wait(http, run_id, kind):
    return until(lambda: [each for each in http.get(f"/v1/runs/{run_id}").json()["waits"] if each["kind"] == kind])[0]


def test_a_start_is_safe_to_repeat_and_shows_what_the_command_line_shows(http, shared_box, name):
    start = {"agent": name, "id": name, "input": {"n": 2**63 - 1, "text": "é"}, "labels": {"customer": "7"}}
    assert body_of(http.post("/v1/runs", json=start), 201)["created"]
    assert not body_of(http.post("/v1/runs", json=start))["created"]
    assert refusal(http.post("/v1/runs", json=start | {"input": 1})) == (409, "conflict")
    shown = body_of(http.get(f"/v1/runs/{name}"))
    assert shown["input"] == start["input"]
    assert shown == shared_box.json("show", name)
    assert refusal(http.get(f"/v1/runs/{name[:-1]}")) == (404, "not_found")
    assert refusal(http.delete(f"/v1/runs/{name}")) == (409, "wrong_state")
    assert body_of(http.delete(f"/v1/runs/{name}?force=true")) == {"deleted": [name]}


def test_only_the_callers_own_values_may_be_large_and_half_an_emoji_is_replaced(http, name):
    many = {str(number): number for number in range(1001)}
    for extra in (many, {"labels": many}, {"signal": many}):
        assert "over 1,000 members" in http.post("/v1/runs", json={"agent": name, **extra}).text
    start = {"agent": name, "id": name, "input": {**many, "cut": "\ud83d"}}
    body_of(http.post("/v1/runs", content=json.dumps(start)), 201)
    assert body_of(http.get(f"/v1/runs/{name}"))["input"] == {**many, "cut": "\ufffd"}
    for path, body in (("/v1/runs", {"agent": name}), (f"/v1/runs/{name}/fork", {})):
        assert "name is over the limit" in http.post(path, json=body | {"model": "m" * 300}).text
    body_of(http.delete(f"/v1/runs/{name}?force=true"))


def test_a_list_is_filtered_and_paged(http, name):
    for number in range(5):
        http.post("/v1/runs", json={"agent": name, "id": f"{name}-{number}", "labels": {name: f"a={number % 2}"}})
    found, query = [], {"label": f"{name}=a=0", "limit": 2}
    while True:
        page = body_of(http.get("/v1/runs", params=query))
        found.append([run["run_id"] for run in page["runs"]])
        if page["next_page"] is None:
            break
        query["page"] = page["next_page"]
    assert found == [[f"{name}-4", f"{name}-2"], [f"{name}-0"]]
    for number in range(5):
        assert body_of(http.post(f"/v1/runs/{name}-{number}/cancel"))["status"] == "cancelled"
    assert body_of(http.get("/v1/runs", params={"agent": name, "status": "pending"}))["runs"] == []


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        ("/v1/runs", b'{"agent": "a", "inptu": 1}', "body.inptu: unknown key"),
        ("/v1/runs", b'{"agent": "a",', "the body is not JSON"),
        ("/v1/runs", b'{"agent": "a", "input": NaN}', "the body is not JSON"),
        ("/v1/runs", b'{"agent": "a", "input": 1180591620717411303424}', "64-bit"),
        ("/v1/runs?dry_run=1", b'{"agent": "a"}', "query.dry_run: unknown key"),
        ("/v1/runs/r/approve", b"", "body.seq: Field required"),
        ("/v1/runs/r/resolve", b'{"seq": 1, "retry": true, "result": null}', "exactly one"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(http, path, body, words):
    response = http.post(path, content=body)
    assert refusal(response) == (400, "invalid")
    assert words in response.json()["error"]["message"]


def test_a_person_steers_a_run_from_the_inbox_and_forks_it(http, shared_box, name):
    shared_box.agent(
        """
        @chidori.tool
        async def refund(amount):
            return amount

        async def main():
            colour = await chidori.input("Which colour?")
            paid = await refund(5)
            return [colour, paid, (await chidori.wait_signal("a/{note}")).payload]
        """,
        f"{name}.py",
    )
    shared_box.ctl("run", f"{name}.py", "--id", name, "--detach")
    run = f"/v1/runs/{name}"
    (question,) = until(lambda: body_of(http.get("/v1/inbox", params={"agent": f"{name}.py"}))["items"])
    body_of(http.post(f"{run}/answer", json={"seq": question["seq"], "answer": "red"}))
    approval = {"seq": next_wait(http, name, "approval")["seq"]}
    body_of(http.post(f"{run}/approve", json=approval))
    assert refusal(http.post(f"{run}/deny", json=approval)) == (409, "wrong_state")
    sent = [
        body_of(http.post(f"{run}/signals/a%2F%7Bnote%7D", json=n, headers={"Idempotency-Key": "k"})) for n in (1, 2)
    ]
    assert [each["duplicate"] for each in sent] == [False, True]
    assert until(lambda: http.get(run).json()["output"]) == ["red", 5, 1]

    fork = body_of(http.post(f"{run}/fork", json={"seq": question["seq"], "result": "blue"}), 201)["run_id"]
    body_of(
        http.post(f"/v1/runs/{fork}/deny", json={"seq": next_wait(http, fork, "approval")["seq"], "reason": "no way"})
    )
    assert "no way" in until(lambda: http.get(f"/v1/runs/{fork}").json()["error"])


def test_a_stale_decision_does_not_reach_a_run_that_was_made_again(http, service):
    async def main(input):
        return await chidori.input(f"Pay {input}?")

    async def backend(client):
        await client.start(service.agent, 5, id=service.id)
        stale = await next_wait_of_client(client, service.id, "input")
        shown = body_of(http.get(f"/v1/runs/{service.id}"))["waits"][0]
        await client.delete(service.id, force=True)
        await client.start(service.agent, 5000, id=service.id)
        fresh = await next_wait_of_client(client, service.id, "input")
        assert (fresh.seq, fresh.occurrence) == (stale.seq, stale.occurrence)

        with pytest.raises(WrongState, match="deleted run"):
            await client.answer(stale, "yes")
        named = {key: shown[key] for key in ("seq", "occurrence", "since")}
        response = http.post(f"/v1/runs/{service.id}/answer", json=named | {"answer": "yes"})
        assert refusal(response) == (409, "wrong_state")
        await client.answer(fresh, "no")
        return await client.result(service.id)

    assert service.run(main, backend) == "no"
