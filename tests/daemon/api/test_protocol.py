"""The protocol with nothing but generated stubs."""

import json
import queue
import random
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile

import grpc
import pytest

from chidori_proto.v1 import common_pb2, runs_pb2
from chidori_proto.v1 import host_call_pb2 as pb
from chidori_proto.v1.common_pb2 import REASON_INVALID, REASON_LEASE_LOST, Source
from chidori_proto.v1.host_call_pb2_grpc import HostCallStub
from chidori_proto.v1.runs_pb2_grpc import RunsStub
from chidorid.persistence.staging import LARGE_ABOVE_BYTES
from support.box import kill, until


class Bare:
    """An agent that makes one unary call at a time."""

    def __init__(self, box, run_id=""):
        self.channel = box.channel()
        self.host, self.runs = HostCallStub(self.channel), RunsStub(self.channel)
        started = self.runs.Start(runs_pb2.StartRequest(id=run_id, input=b"[1]", attach=runs_pb2.Owner(host="test")))
        self.id, self.token = started.run.id, started.token

    def open(self):
        return self.host.Open(pb.OpenRequest(token=self.token))

    def call(self, function, args, idle=True, **fields):
        call = pb.Call(function=function, args=args if isinstance(args, bytes) else json.dumps(args).encode(), **fields)
        return self.host.Call(pb.CallRequest(token=self.token, call=call, idle=idle), wait_for_ready=True)

    def complete(self, number, result):
        request = pb.CompleteRequest(token=self.token, completion=pb.Completion(number=number, result=result))
        return self.host.Complete(request, wait_for_ready=True).outcome

    def finish(self, output=b""):
        self.host.Finish(pb.FinishRequest(token=self.token, finish=pb.Finish(output=output)))

    def status(self):
        return self.runs.Get(runs_pb2.GetRequest(run_id=self.id)).run.status

    def session(self, *messages):
        outbox = queue.SimpleQueue()
        outbox.put(pb.SessionRequest(messages=messages))
        self.stream = self.host.Session(iter(outbox.get, None))
        return (message for frame in self.stream for message in frame.messages)

    def take_over(self):
        replies = self.session(
            pb.AgentMessage(open=pb.OpenRequest(token=self.token)), pb.AgentMessage(release=pb.Release())
        )
        next(message for message in replies if message.HasField("closed"))
        self.token = self.runs.Acquire(runs_pb2.AcquireRequest(run_id=self.id, owner=runs_pb2.Owner())).token
        self.open()


def refusal(action):
    with pytest.raises(grpc.RpcError) as caught:
        action()
    return caught.value.code(), dict(caught.value.trailing_metadata()).get("chidori-reason"), caught.value.details()


@pytest.fixture
def bare(shared_box):
    bare = Bare(shared_box)
    yield bare
    bare.channel.close()


def test_unary_calls_are_enough_to_record_and_resume(bare):
    assert bare.open().input == b"[1]"
    number = bare.call("tool", {"name": "send"}).proceed.number
    assert bare.call("now", b"", parent=number).outcome.seq == 2
    assert bare.complete(number, b'{"z": 1.0,\n "a": "\\ud83d"}').result == b'{"z": 1.0,\n "a": "\\ufffd"}'
    bare.call("log", {"message": "sent"})
    bare.take_over()
    assert json.loads(bare.call("tool", {"name": "send"}).outcome.result) == {"z": 1.0, "a": "\ufffd"}
    assert bare.call("step", {"name": "next"}).HasField("proceed")
    bare.finish(b'"done"')
    assert bare.status() == runs_pb2.STATUS_COMPLETED
    assert refusal(lambda: bare.call("now", b""))[1] == "REASON_LEASE_LOST"


def test_a_unary_call_that_waits_for_a_person_pauses_the_run(bare):
    bare.open()
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(bare.call, "input", {"prompt": "Go?"})
        until(lambda: bare.status() == runs_pb2.STATUS_PAUSED)
        bare.runs.Answer(runs_pb2.AnswerRequest(run_id=bare.id, answer="yes"))
        assert asking.result().outcome.result == b'"yes"'


@pytest.mark.parametrize("idle", [True, False])
def test_a_unary_client_diverges_too(bare, idle):
    bare.open()
    bare.call("uuid", b"")
    bare.take_over()
    assert refusal(lambda: bare.call("now", b"", idle))[:2] == (grpc.StatusCode.FAILED_PRECONDITION, "REASON_DIVERGED")
    assert refusal(bare.finish)[1] == "REASON_LEASE_LOST"


def test_a_number_that_is_sent_again_runs_nothing_again_even_across_a_restart(box):
    box.ctl("daemon", "start")
    bare = Bare(box)
    bare.open()
    first = bare.call("uuid", b"", number=1)
    assert bare.call("uuid", b"", number=1) == first
    proceed = bare.call("tool", {"name": "send"}, number=2)
    kill(box.daemon.pid)
    box.ctl("daemon", "start")
    assert bare.call("uuid", b"", number=1) == first
    assert bare.call("tool", {"name": "send"}, number=2) == proceed
    assert bare.complete(2, b"1") == bare.complete(2, b"2")
    assert bare.call("now", b"").outcome.seq == 3


def test_a_token_opens_its_own_run_and_only_under_its_own_epoch(bare, shared_box):
    other = Bare(shared_box)
    old = bare.token
    bare.take_over()
    for token in (old, f"{other.id}:{bare.token.partition(':')[2]}"):
        code, reason, _ = refusal(lambda token=token: bare.host.Open(pb.OpenRequest(token=token)))
        assert (code, reason) == (grpc.StatusCode.PERMISSION_DENIED, "REASON_LEASE_LOST")
    assert bare.host.Heartbeat(pb.HeartbeatRequest(tokens=[old, bare.token])).lost == [old]
    acquire = runs_pb2.AcquireRequest(run_id=bare.id, owner=runs_pb2.Owner())
    assert refusal(lambda: bare.runs.Acquire(acquire))[1] == "REASON_LEASE_HELD"


@pytest.mark.parametrize(
    ("function", "args", "fields", "complaint"),
    [
        ("teleport", b"{}", {}, "unknown function"),
        ("step", b"{", {}, "not valid JSON"),
        ("step", b'{"name": "s", "args": [18446744073709551616]}', {}, "args.args[0]"),
        ("sleep", b'{"seconds": "1"}', {}, "args.seconds"),
        ("prompt", b'{"messages": [{"role": "user", "content": [{"type": "text"}]}]}', {}, "args.messages[0].content"),
        ("now", b"", {"parent": 99}, "its parent"),
    ],
)
def test_an_invalid_call_is_refused_and_the_run_goes_on(bare, function, args, fields, complaint):
    bare.open()
    code, reason, message = refusal(lambda: bare.call(function, args, **fields))
    assert (code, reason) == (grpc.StatusCode.INVALID_ARGUMENT, "REASON_INVALID") and complaint in message
    assert bare.call("now", b"").outcome.seq == 1


def test_an_invalid_result_is_recorded_as_the_calls_failure(bare):
    bare.open()
    outcome = bare.complete(bare.call("tool", {"name": "send"}).proceed.number, b"NaN")
    assert (outcome.seq, outcome.failure.type) == (1, "chidori.InvalidValue")


def test_one_runs_bad_messages_leave_the_others_on_the_stream_alone(bare):
    replies = bare.session(
        pb.AgentMessage(handle=1, open=pb.OpenRequest(token="forged")),
        pb.AgentMessage(handle=2, call=pb.Call(number=1, function="now")),
        pb.AgentMessage(handle=3, open=pb.OpenRequest(token=bare.token)),
        pb.AgentMessage(handle=3, call=pb.Call(number=1, function="now")),
    )
    assert [next(replies).closed.reason for _ in range(2)] == [REASON_LEASE_LOST, REASON_INVALID]
    assert next(message for message in replies if message.HasField("outcome")).handle == 3


@pytest.mark.parametrize("path", ["../escape.py", "/etc/passwd", "a//b.py"])
def test_a_source_path_cannot_leave_its_folder(bare, path):
    request = runs_pb2.StartRequest(source=Source(entry=path, files={path: b""}), launch=runs_pb2.Launch())
    assert refusal(lambda: bare.runs.Start(request))[1] == "REASON_INVALID"


@pytest.mark.parametrize(
    ("tail", "kept", "complaint"),
    [(b'\\ud83d"]', b'\\ufffd"]', ""), (b'", NaN]', b"", "the result[1] is not a finite number")],
)
def test_a_large_result_is_repaired_and_checked_as_a_small_one_is(bare, tail, kept, complaint):
    head = b'["' + random.Random(0).randbytes(LARGE_ABOVE_BYTES // 2).hex().encode()
    replies = bare.session(
        pb.AgentMessage(open=pb.OpenRequest(token=bare.token)),
        pb.AgentMessage(call=pb.Call(number=1, function="step", args=b'{"name": "s"}', started=True)),
        pb.AgentMessage(completion=pb.Completion(number=1, result=head + tail)),
    )
    outcome = next(message.outcome for message in replies if message.HasField("outcome"))
    assert outcome.result.removeprefix(head) == kept and complaint in outcome.failure.message
    bare.take_over()
    assert bare.call("step", {"name": "s"}).outcome == outcome


def test_a_large_value_holds_up_no_other_run_on_its_stream(bare, shared_box):
    other, large = Bare(shared_box), b'"%s"' % (b"x" * LARGE_ABOVE_BYTES)
    replies = bare.session(
        pb.AgentMessage(handle=1, open=pb.OpenRequest(token=bare.token)),
        pb.AgentMessage(handle=1, call=pb.Call(number=1, function="step", args=b'{"name": "s"}', started=True)),
        pb.AgentMessage(handle=1, completion=pb.Completion(number=1, result=large)),
        pb.AgentMessage(handle=1, call=pb.Call(number=2, function="now")),
        pb.AgentMessage(handle=2, open=pb.OpenRequest(token=other.token)),
        pb.AgentMessage(handle=2, call=pb.Call(number=1, function="now")),
    )
    outcomes = ((message.handle, message.outcome.number) for message in replies if message.HasField("outcome"))
    assert [next(outcomes) for _ in range(3)] == [(2, 1), (1, 1), (1, 2)]


def test_a_session_that_its_client_half_closes_ends(bare):
    calls = [pb.AgentMessage(call=pb.Call(number=number, function="now")) for number in range(1, 30)]
    frames = [
        pb.SessionRequest(messages=[each]) for each in (pb.AgentMessage(open=pb.OpenRequest(token=bare.token)), *calls)
    ]
    stream = bare.host.Session(iter(frames), timeout=30)
    list(stream)
    assert stream.code() is grpc.StatusCode.OK


def test_a_number_that_another_function_has_had_is_refused(bare):
    bare.open()
    bare.call("uuid", b"", number=1)
    assert "call 1 was a uuid" in refusal(lambda: bare.call("now", b"", number=1))[2]


def test_a_result_that_the_client_keeps_is_not_sent_back_until_it_replays(bare):
    replies = bare.session(
        pb.AgentMessage(open=pb.OpenRequest(token=bare.token)),
        pb.AgentMessage(call=pb.Call(number=1, function="step", args=b'{"name": "s"}', started=True)),
        pb.AgentMessage(completion=pb.Completion(number=1, result=b"[7]", keeps_result=True)),
    )
    outcome = next(message.outcome for message in replies if message.HasField("outcome"))
    assert outcome == pb.Outcome(number=1, seq=1, as_completed=True)
    bare.take_over()
    assert bare.call("step", {"name": "s"}).outcome == pb.Outcome(number=1, seq=1, result=b"[7]")


def test_unary_calls_carry_large_arguments_files_and_results(bare):
    text = random.Random(0).randbytes(LARGE_ABOVE_BYTES // 2 + 1).hex()
    bare.open()
    assert bare.call("workspace.write", {"path": "f", "content": text}).outcome.seq == 1
    assert json.loads(bare.call("workspace.read", {"path": "f"}).outcome.result) == text
    number = bare.call("step", {"name": "s", "args": [text]}).proceed.number
    assert json.loads(bare.complete(number, json.dumps(text).encode()).result) == text
    assert "args.colour: unknown key" in refusal(lambda: bare.call("step", {"name": "s", "colour": text}))[2]
    bare.finish(json.dumps(text).encode())
    assert bare.status() == runs_pb2.STATUS_COMPLETED


def test_a_finish_may_be_the_first_word_after_a_restart(box):
    box.ctl("daemon", "start")
    bare = Bare(box)
    bare.open()
    bare.call("uuid", b"")
    kill(box.daemon.pid)
    box.ctl("daemon", "start")
    bare.host.Finish(pb.FinishRequest(token=bare.token), wait_for_ready=True)
    assert bare.status() == runs_pb2.STATUS_COMPLETED


@pytest.mark.parametrize(
    ("args", "ending"),
    [
        (b'{"name": "s"}', {"result": b'"\\ud83d"'}),
        (b'{"name": "s"}', {"result": b"NaN"}),
        (b'{"name": "s"}', {"failure": common_pb2.Failure(message="no", type="ValueError")}),
        (b'{"nam": "s"}', {"result": b"1"}),
    ],
)
def test_a_step_is_answered_and_recorded_alike_whether_or_not_its_end_comes_with_it(shared_box, args, ending):
    def record(*between):
        bare = Bare(shared_box)
        step = [
            pb.AgentMessage(call=pb.Call(number=1, function="step", args=args, key="k", site="a.py:1", started=True)),
            *between,
            pb.AgentMessage(completion=pb.Completion(number=1, **ending)),
        ]
        opening, finish = pb.AgentMessage(open=pb.OpenRequest(token=bare.token)), pb.AgentMessage(finish=pb.Finish())
        replies = bare.session(opening, *step, *step, finish)
        answers = [m.outcome for m in takewhile(lambda m: not m.HasField("closed"), replies) if m.HasField("outcome")]
        records = [each | {"timestamp": 0, "duration_ms": 0} for each in shared_box.lines("trace", bare.id)]
        return answers, records, bare.runs.Get(runs_pb2.GetRequest(run_id=bare.id)).run.live_calls

    together = record()
    assert together[0] and together == record(pb.AgentMessage(blocked=pb.Blocked()))


@pytest.mark.parametrize("hangs_up", [False, True])
def test_a_large_result_is_recorded_though_its_stream_ends_at_once(bare, shared_box, hangs_up):
    other, large = Bare(shared_box), b'"%s"' % random.Random(hangs_up).randbytes(LARGE_ABOVE_BYTES).hex().encode()
    messages = [
        pb.AgentMessage(open=pb.OpenRequest(token=bare.token)),
        pb.AgentMessage(call=pb.Call(number=1, function="step", args=b'{"name": "s"}', started=True)),
        pb.AgentMessage(completion=pb.Completion(number=1, result=large)),
        pb.AgentMessage(finish=pb.Finish()),
        pb.AgentMessage(handle=2, open=pb.OpenRequest(token=other.token)),
    ]
    if hangs_up:
        next(message for message in bare.session(*messages) if message.handle == 2)
        bare.stream.cancel()
    else:
        list(bare.host.Session(iter([pb.SessionRequest(messages=messages)])))
    until(lambda: bare.status() == runs_pb2.STATUS_COMPLETED)
