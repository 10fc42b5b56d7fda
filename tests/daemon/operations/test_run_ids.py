"""An id reaches the run that has it and no other, and a start under an id is for that run's agent."""

import secrets

import grpc
import pytest

from chidori_client import ChidoriError
from chidori_proto.v1 import runs_pb2 as pb
from chidorid.operations.rules.same_agent import AgentIdentity, is_same_agent


@pytest.fixture
def project(shared_box, tmp_path):
    box = shared_box.with_project(tmp_path)
    box.agent("async def main():\n    return await chidori.step('name', str, 'the first agent')")
    return box


def test_the_start_of_a_chosen_id_reaches_no_run(attached):
    prefix = attached.id[:8]  # The id looks generated, but the caller has chosen it.
    attached.run(lambda: "bob's")
    for call in (lambda client: client.signal(prefix, "msg"), lambda client: client.result(prefix)):
        with pytest.raises(ChidoriError, match="no run"):
            attached.with_client(call)
    for command in ("show", "delete"):
        assert "no run" in attached.box.error(command, prefix)
    assert attached.status == "completed"


def test_only_the_command_line_completes_a_generated_id(project, attached):
    run_id = project.json("run", "agent.py")["run_id"]
    with pytest.raises(grpc.RpcError, match="no run"):
        attached.runs.Get(pb.GetRequest(run_id=run_id[:8]))
    assert "no run" in project.error("show", run_id[:3])
    fork_id = project.json("fork", run_id[:8])["run_id"]
    assert project.json("diff", run_id[:8], fork_id[:8])["b"]["run_id"] == fork_id
    assert project.json("replay", "agent.py", run_id[:8])["run_id"] == run_id
    project.ctl("run", "agent.py", "--id", run_id[:8])
    assert project.json("show", run_id[:8])["run_id"] == run_id[:8]


def test_another_agent_does_not_get_a_runs_output(project, attached):
    project.agent("def main():\n    return 'the other agent'", "other.py")
    project.ctl("run", "agent.py", "--id", attached.id)
    assert "another agent (agent.py" in project.error("run", "other.py", "--id", attached.id)
    assert "another agent" in project.error("run", "--agent", "other", "--id", attached.id)
    assert "another agent" in project.finish(project.spawn("python", "other.py", "--id", attached.id), 1).stderr
    with pytest.raises(ChidoriError, match="another agent"):
        attached.run(lambda: "a function")
    assert project.finish(project.spawn("python", "agent.py", "--id", attached.id)).stdout == "the first agent\n"


FILE = AgentIdentity("agent.py", "agent.py", "v1", "/a")
FUNCTION = AgentIdentity("main", "agent.py", "v1")


@pytest.mark.parametrize(
    ("recorded", "given", "when_finished", "when_replayed"),
    [
        (FILE, AgentIdentity("agent.py", "agent.py", "v2", "/a"), True, True),
        (FILE, AgentIdentity("agent.py", "agent.py", "v1", "/b"), True, True),
        (FILE, AgentIdentity("agent.py", "agent.py", "v2", "/b"), False, True),
        (FILE, AgentIdentity("other.py", "other.py", "v1", "/a"), False, False),
        (FILE, FUNCTION, True, True),
        (FUNCTION, AgentIdentity("main", "other.py", "v1"), False, True),
        (FUNCTION, AgentIdentity("refund", "agent.py", "v1"), False, True),
        (AgentIdentity("ticket"), AgentIdentity("ticket", "worker.py", "v1"), True, True),
        (AgentIdentity("ticket"), AgentIdentity("invoice"), False, True),
    ],
)
def test_which_agents_are_the_same(recorded, given, when_finished, when_replayed):
    found = [is_same_agent(recorded, given, is_replayed=each) for each in (False, True)]
    assert found == [when_finished, when_replayed]


def test_the_policy_variable_tightens_a_fork_and_is_refused_by_a_worker(project, attached, monkeypatch):
    strict = {"CHIDORI_POLICY": "supervised"}
    project.ctl("run", "agent.py", "--id", attached.id, "--trusted")
    fork = project.json("fork", attached.id, env=strict)
    assert fork["profile"] == project.json("fork", fork["run_id"])["profile"] == "supervised"
    assert "CHIDORI_POLICY" in project.error("run", "agent.py", env={"CHIDORI_POLICY": "untrustd"})

    monkeypatch.setenv("CHIDORI_POLICY", "untrusted")
    queued = attached.with_client(lambda client: client.start(secrets.token_hex(4)))
    assert project.json("show", queued)["profile"] == "untrusted"
    with pytest.raises(ChidoriError, match="cannot apply CHIDORI_POLICY"):
        attached.with_client(lambda client: client.serve({"any": print}))


def test_starting_is_idempotent_and_other_input_is_a_conflict(box):
    box.agent('async def main(input): effect("ran"); return input')
    assert box.json("run", "agent.py", "--id", "r", "-i", '{"a": 1, "b": 2}')["output"] == {"a": 1, "b": 2}
    assert box.json("run", "agent.py", "--id", "r", "-i", '{"b": 2.0, "a": 1}')["output"] == {"a": 1, "b": 2}
    assert "other input" in box.error("run", "agent.py", "--id", "r", "-i", '{"a": true, "b": 2}')
    assert box.effects() == ["ran"]
