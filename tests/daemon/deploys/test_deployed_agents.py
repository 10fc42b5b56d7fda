"""An operator stores an agent by name, and a back end starts it."""

import secrets
import shutil

import grpc
import pytest

from chidori_client import chidori
from chidori_proto.v1 import deploys_pb2, runs_pb2
from chidori_proto.v1.deploys_pb2_grpc import DeploysStub
from chidori_proto.v1.runs_pb2_grpc import RunsStub
from support import api
from support.api import body_of, new_token, refusal
from support.box import kill, until

CHAT = """
    async def main(input):
        if input.get("continued"):
            return ["VERSION", input["first"], await chidori.call_agent("child.py", {})]
        await chidori.wait_signal("go")
        await chidori.continue_with({"continued": True, "first": "VERSION"})
"""


def write_chat(box, version):
    box.write("chidori.toml", 'include = ["child.py"]')
    box.agent(CHAT.replace("VERSION", version))
    box.agent(f"def main():\n    return 'child {version}'", "child.py")


def test_runs_get_the_deployed_code_whatever_is_on_disk_and_a_start_is_safe_to_repeat(shared_box, tmp_path, service):
    box, name = shared_box.with_project(tmp_path), service.agent
    write_chat(box, "one")
    assert box.json("deploy", name, "agent.py", "--budget", "5")["changed"]
    assert not box.json("deploy", name, "agent.py", "--budget", "5")["changed"]
    write_chat(box, "two")
    with api.client(box, service.token) as http:
        start = {"agent": name, "id": service.id, "budget_usd": 4}
        started = body_of(http.post("/v1/runs", json=start), 201)
        assert (started["agent"], started["warning"]) == (name, None)

        box.ctl("deploy", name, "agent.py", "--budget", "1")
        write_chat(box, "never deployed")
        assert not body_of(http.post("/v1/runs", json=start))["created"]
        assert refusal(http.post("/v1/runs", json=start | {"input": 1})) == (409, "conflict")
        (listed,) = body_of(http.get("/v1/agents", params={"page": name[:-1], "limit": 1}))["agents"]
        assert listed["deployment"] in box.lines("deployments") and listed["deployment"]["budget_usd"] == 1

        http.post(f"/v1/runs/{service.id}/signals/go")
        run = box.json("wait", service.id)
        assert (run["output"], run["budget_usd"], run["profile"]) == (["two", "one", "child two"], 4, "supervised")
        fork = body_of(http.post(f"/v1/runs/{service.id}/fork"), 201)
        assert (fork["agent"], box.json("wait", fork["run_id"])["output"]) == (name, run["output"])

        box.ctl("undeploy", name)
        assert "is deployed" in box.error("undeploy", name)
        assert body_of(http.post("/v1/runs", json=start))["status"] == "completed"
        queued = body_of(http.post("/v1/runs", json={"agent": name, "delay_ms": 60_000}), 201)
        assert f"no worker serves {name}" in queued["warning"]
        http.post(f"/v1/runs/{queued['run_id']}/cancel")


def test_a_deployment_comes_before_a_worker_unless_the_start_names_a_version(shared_box, tmp_path, service):
    box = shared_box.with_project(tmp_path)
    box.agent("def main():\n    return 'deployed'")

    async def main():
        return await chidori.step("who", lambda: "worker")

    async def backend(client):
        first = await client.start(service.agent)
        assert await client.result(first) == "worker"
        assert "workers serve" in box.ctl("deploy", service.agent, "agent.py").stderr
        version = box.json("show", first)["version"]
        assert await client.result(await client.start(service.agent)) == "deployed"
        assert await client.result(await client.start(service.agent, version=version)) == "worker"

    service.run(main, backend)
    box.ctl("undeploy", service.agent)


@pytest.fixture(scope="module")
def limited(shared_box, tmp_path_factory):
    """Starts an agent that was deployed with limits, with a token of some role. Its runs never leave their queue."""
    box, name = shared_box.with_project(tmp_path_factory.mktemp("limited")), f"d{secrets.token_hex(4)}"
    box.agent("def main():\n    pass")
    box.ctl("deploy", name, "agent.py", "--budget", "1", "--max-calls", "9", "--queue", "default", "--model", "echo")
    tokens = {role: new_token(box, name + role, role) for role in ("backend", "worker")} | {"operator": box.token}

    def start(role, **fields):
        with box.channel(tokens[role]) as channel:
            runs = RunsStub(channel)
            run = runs.Start(runs_pb2.StartRequest(agent=name, input=b"{}", queue=True, delay_ms=60_000, **fields)).run
            runs.Delete(runs_pb2.DeleteRequest(run_id=run.id, force=True))
            return run

    yield start
    box.ctl("undeploy", name)


@pytest.mark.parametrize(
    ("role", "fields", "words"),
    [
        ("worker", {}, "may not have the daemon launch"),
        ("backend", {"terms": {"profile": "trusted"}}, "loosen the policy"),
        ("backend", {"terms": {"isolate": False}}, "loosen the policy"),
        ("backend", {"terms": {"policy": {"content": b""}}}, "policy file"),
        ("backend", {"terms": {"connect": ["localhost:5432"]}}, "--connect"),
        ("backend", {"terms": {"budget_usd": 1.01}}, "raise the budget"),
        ("backend", {"terms": {"max_calls": 10}}, "raise the call limit"),
        ("backend", {"queue_name": "workers"}, "another queue"),
        ("backend", {"arguments": ["-c"]}, "arguments or files"),
        ("backend", {"workspace": [{"path": "a", "kind": "FILE_KIND_FOLDER"}]}, "arguments or files"),
        ("backend", {"env": {"PATH": "/tmp"}}, "variables"),
    ],
)
def test_only_an_operator_can_get_more_than_was_deployed(limited, role, fields, words):
    with pytest.raises(grpc.RpcError, match=words) as refused:
        limited(role, **fields)
    assert refused.value.code() is grpc.StatusCode.PERMISSION_DENIED


def test_a_back_end_may_tighten_what_was_deployed_and_an_operator_may_loosen_it(limited):
    run = limited("backend", terms={"budget_usd": 0.5})
    assert (run.launched, run.model, run.terms.budget_usd, run.terms.max_calls) == (True, "echo", 0.5, 9)
    terms = limited("operator", terms={"budget_usd": 2, "profile": "trusted"}).terms
    assert (terms.budget_usd, terms.profile, terms.max_calls) == (2, "trusted", 9)


def test_an_agent_that_could_not_start_is_not_deployed(shared_box, tmp_path):
    box = shared_box.with_project(tmp_path)
    box.agent("def main():\n    pass")
    assert "there is no queue" in box.error("deploy", "bad", "agent.py", "--queue", "missing")
    assert "letters, digits" in box.error("deploy", "a/b", "agent.py")
    with box.channel() as channel, pytest.raises(grpc.RpcError, match="cannot have id, input"):
        DeploysStub(channel).Deploy(deploys_pb2.DeployRequest(name="bad", start={"id": "r", "input": b"1"}))
    assert "bad" not in [each["name"] for each in box.lines("deployments")]


def test_a_deployment_outlasts_its_folder_a_prune_and_a_restore_but_its_values_are_never_stored(box, tmp_path):
    secret = {"SHOP_TOKEN": "tok-93fa61c07be2"}
    box.ctl("daemon", "start")
    (tmp_path / "release").mkdir()
    release = box.with_project(tmp_path / "release")
    release.agent("def main():\n    return len(os.environ['SHOP_TOKEN'])")
    release.ctl("deploy", "shop", "agent.py", "--env", "SHOP_TOKEN", env=secret)
    shutil.rmtree(release.project)
    assert box.json("run", "--agent", "shop")["output"] == 16
    box.ctl("prune", "--older-than", "0s")
    box.ctl("backup", "copy")
    assert secret["SHOP_TOKEN"].encode() not in (box.home / "store" / "data.mdb").read_bytes()
    box.ctl("undeploy", "shop")

    kill(box.daemon.pid)
    box.ctl("restore", "copy")
    assert box.json("deployments")["missing_env"] == ["SHOP_TOKEN"]
    box.ctl("run", "--agent", "shop", "--id", "r", "--detach")
    assert "SHOP_TOKEN" in until(lambda: box.json("show", "r")["stuck"])["reason"]
    assert box.json("resume", "r", env=secret)["output"] == 16
