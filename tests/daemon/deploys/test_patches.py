"""`patched` with threads, forks and clients that do not count their calls, and removing a patch."""

import pytest

from chidori_proto.v1 import host_call_pb2 as pb
from chidori_proto.v1 import runs_pb2
from chidori_proto.v1.host_call_pb2_grpc import HostCallStub
from chidori_proto.v1.runs_pb2_grpc import RunsStub


@pytest.mark.slow
def test_a_blocking_loop_changes_path_at_the_upgrade_and_a_fork_repeats_the_old_call(box):
    box.agent("""
        from chidori_client.sync import chidori

        def main(input):
            seen = []
            for turn in range(60):
                if turn == 50:
                    chidori.input("Go on?")
                path = "old"
                seen.append(chidori.step(path, lambda: path))
            return [seen.count("old"), seen.count("new")]
    """)
    box.ctl("run", "agent.py", "--id", "r", code=4)
    box.edit("agent.py", 'path = "old"', 'path = "new" if chidori.patched("path") else "old"')
    box.ctl("upgrade", "r", "--to", "agent.py")
    box.ctl("answer", "r", "yes")
    assert box.json("wait", "r")["output"] == [50, 10]
    fork = box.json("fork", "r", "--at", 50, "--result", '"given"', code=4)["run_id"]
    assert [(each["args"]["name"], each["result"]) for each in box.lines("trace", fork)[49:50]] == [("old", "given")]

    box.ctl("run", "agent.py", "--id", "fresh", code=4)
    box.edit("agent.py", '"new" if chidori.patched("path") else "old"', '"new"')
    results = box.lines("upgrade", "fresh", fork, "--to", "agent.py", code=3)
    assert {each["run_id"]: each["result"] for each in results} == {"fresh": "upgraded", fork: "refused"}


def test_a_client_that_gives_only_the_name_gets_true_from_the_first_record_on(shared_box):
    with shared_box.channel() as channel:
        runs, calls = RunsStub(channel), HostCallStub(channel)
        started = runs.Start(runs_pb2.StartRequest(agent="bare", attach=runs_pb2.Owner(host="elsewhere")))
        token = started.token

        def run_pass(*functions):
            nonlocal token
            calls.Open(pb.OpenRequest(token=token))
            answers = []
            for function in functions:
                call = pb.Call(function=function, args=b'{"name": "x"}' if function == "patched" else b"{}")
                result = calls.Call(pb.CallRequest(token=token, call=call)).outcome.result
                answers += [result] if function == "patched" else []
            shared_box.ctl("leases", "--revoke", started.run.id)
            token = runs.Acquire(
                runs_pb2.AcquireRequest(run_id=started.run.id, owner=runs_pb2.Owner(host="elsewhere"))
            ).token
            return answers

        run_pass("now")
        for _ in range(2):
            assert run_pass("patched", "now", "patched", "uuid") == [b"false", b"true"]
