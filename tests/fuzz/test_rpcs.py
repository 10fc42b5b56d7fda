"""Whatever a client sends, the daemon answers or refuses: it has no error of its own, and its store stays sound."""

import json
import queue
from collections import Counter
from random import Random

import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass

from chidori_proto.v1 import admin_pb2, branch_pb2, history_pb2, runs_pb2, schedules_pb2
from chidori_proto.v1 import host_call_pb2 as pb
from chidori_proto.v1.common_pb2 import Terms
from chidori_proto.v1.host_call_pb2_grpc import HostCallStub
from chidori_proto.v1.runs_pb2_grpc import RunsStub
from fuzz.mutations import SCALE, SEED, fill, mutated_bytes, mutated_value
from support.box import kill

pytestmark = pytest.mark.slow

METHODS = [
    method
    for module in (pb, runs_pb2, history_pb2, branch_pb2, schedules_pb2, admin_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
    if method.name != "Check"  # It has no fields, and takes a process.
]
TEXT = {"type": "text", "text": "Hi"}
ARGS = {
    "step": {"name": "s", "args": [1]},
    "tool": {"name": "t", "args": {"a": 1}},
    "prompt": {"model": "echo", "system": "s", "max_tokens": 5, "messages": [{"role": "user", "content": [TEXT]}]},
    "http": {"method": "GET", "url": "http://127.0.0.1/", "headers": {"a": "b"}, "body": "", "timeout_s": 1},
    "input": {"prompt": "Go?", "choices": ["a"], "timeout": 5, "default": "a"},
    "sleep": {"seconds": 0.001},
    "timeout": {"seconds": 5},
    "now": {},
    "log": {"message": "m", "data": 1},
    "mark": {"label": "m", "data": 1},
    "workspace.write": {"path": "a/b", "content": "c"},
    "workspace.read": {"path": "a/b", "binary": False},
    "workspace.list": {"path": "a"},
    "workspace.delete": {"path": "a"},
    "memory.set": {"namespace": "n", "key": "k", "value": 1},
    "memory.get": {"namespace": "n", "key": "k"},
    "memory.compare_and_set": {"namespace": "n", "key": "k", "value": 1, "version": ""},
    "label": {"labels": {"k": "v"}},
    "memory.list": {"namespace": "n", "prefix": "k"},
    "mcp.call": {"name": "a", "args": {}},
    "wait_signal": {"names": ["a"], "timeout": 5, "sender": ""},
    "poll_signal": {"names": ["a"]},
    "reply": {"to": "ask-" + "0" * 24, "value": 1},
    "wait_run": {"id": "a", "timeout": 1},
    "branch": {"variants": [{"label": "a", "source": "x.py", "input": {}}], "concurrency": 1},
    "call_agent": {"source": "x.py", "input": {}, "tools": ["t"], "workspace": "a"},
    "actors.send": {"actor": "parent", "name": "a", "payload": 1},
    "actors.join": {"actor": "a", "timeout": 1},
}
DENY_HTTP = Terms(profile="trusted", policy={"name": "p", "content": b'[[rule]]\ntarget = "http"\ndecision = "deny"'})
WAITING = ("Call", "Complete", "FanOut", "Serve", "Watch", "Ask")
UNDECODABLE = "DecodeError"  # gRPC itself refuses what is no message, and logs it.
FAULTS = (grpc.StatusCode.INTERNAL, grpc.StatusCode.UNKNOWN, grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DATA_LOSS)


@pytest.fixture
def channel(box):
    box.configure("runs.replay_grace_s = 0.01\nruns.lease_ttl_s = 600.0")
    box.ctl("daemon", "start")
    with box.channel() as channel:
        yield channel
    kill(box.daemon.pid)
    box.ctl("fsck")
    box.ctl("ls")
    logged = (json.loads(line).get("exception", "") for line in box.log().splitlines() if line.startswith("{"))
    for error in logged:
        assert not error or UNDECODABLE in error, error


def a_call(random):
    function, args = random.choice(list(ARGS.items()))
    return {
        "function": function,
        "args": json.dumps(mutated_value(random, args) if random.random() < 0.5 else args).encode(),
    }


def start(channel):
    return RunsStub(channel).Start(runs_pb2.StartRequest(attach=runs_pb2.Owner(host="fuzz"), terms=DENY_HTTP))


def test_requests(channel):
    random, host, codes = Random(SEED), HostCallStub(channel), Counter()
    for _ in range(25 * SCALE):
        started = start(channel)
        host.Open(pb.OpenRequest(token=started.token))
        for function in ("workspace.write", "now", "tool"):
            call = pb.Call(function=function, args=json.dumps(ARGS[function]).encode())
            host.Call(pb.CallRequest(token=started.token, call=call))
        for method in random.choices(METHODS, k=40):
            likely = {"run_id": [started.run.id], "other_run_id": [started.run.id], "seq": [0, 1, 3], "number": [0, 3]}
            likely |= {"call": [a_call(random)], "path": ["", "a/b"]}
            likely |= {} if method.name == "CreateToken" else {"token": [started.token]}
            data = fill(random, GetMessageClass(method.input_type)(), likely).SerializeToString()
            send = channel.stream_stream(f"/{method.containing_service.full_name}/{method.name}")
            is_garbled = random.random() < 0.1
            may_wait = method.name in WAITING
            replies = send(iter([mutated_bytes(random, data) if is_garbled else data]), timeout=0.2 if may_wait else 30)
            try:
                list(replies)
            except grpc.RpcError:
                assert replies.code() not in FAULTS or UNDECODABLE in replies.details(), (method.name, data)
                assert may_wait or replies.code() is not grpc.StatusCode.DEADLINE_EXCEEDED, (method.name, data)
            codes[replies.code().name] += 1
    assert codes["OK"] > codes.total() / 5 and codes["INVALID_ARGUMENT"]


def test_sessions(channel):
    """Several passes over each run, so that replay gets its share."""
    random, runs, heard = Random(SEED), RunsStub(channel), Counter()
    for _ in range(100 * SCALE):
        started = start(channel)
        token, calls = started.token, [{"function": "now"}] * 4 + [a_call(random) for _ in range(10)]
        for passes in range(3):
            heard.update(converse(channel, random, token, calls, takes=passes > 0 and random.random() < 0.5))
            try:
                token = runs.Acquire(runs_pb2.AcquireRequest(run_id=started.run.id, owner=runs_pb2.Owner())).token
            except grpc.RpcError as error:
                assert error.code() not in FAULTS
        history = history_pb2.RecordsRequest(run_id=started.run.id).SerializeToString()
        channel.unary_unary("/chidori.v1.History/Records")(history)
    assert all(heard[kind] for kind in ("outcome", "proceed", "live", "stretch", "closed"))


def converse(channel, random, token, calls, takes):
    messages = [pb.AgentMessage(open=pb.OpenRequest(token=token, read_ahead=takes))]
    for number, call in enumerate(calls, 1):
        if takes and number == 2:  # The first prefetch batch has one entry.
            messages.append(pb.AgentMessage(taken=pb.Taken(count=1)))
            continue
        messages.append(pb.AgentMessage(call=pb.Call(number=number, started=random.random() < 0.3, **call)))
        messages.append(pb.AgentMessage(blocked=pb.Blocked(received=number + 2, idle=random.random() < 0.1)))
        if random.random() < 0.3:
            near = [0, *range(max(0, number - 2), number + 2)]
            likely = {"number": near, "parent": near, "received": near, "count": [0, 1], "cause_seq": near}
            odd = pb.AgentMessage()
            body = getattr(odd, random.choice(["completion", "completion", "cancel", "call", "taken", "finish"]))
            fill(random, body, likely | {key: [value] for key, value in a_call(random).items()}).SetInParent()
            messages.append(odd)
    frames = queue.SimpleQueue()
    frames.put(pb.SessionRequest(messages=[*messages, pb.AgentMessage(release=pb.Release())]))
    for frame in HostCallStub(channel).Session(iter(frames.get, None), timeout=30):
        for message in frame.messages:
            yield message.WhichOneof("body")
            if message.HasField("closed"):
                frames.put(None)
