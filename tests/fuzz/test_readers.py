"""The readers of files that users bring. Each accepts its input, or refuses it with an error of ours."""

import gzip
import json
from collections import Counter
from pathlib import Path
from random import Random

import grpc
import pytest

from chidori_client import ChidoriError
from chidori_client._files import recordings
from chidori_common.views import shapes
from chidori_journal.errors import Invalid
from chidori_proto.v1 import branch_pb2, history_pb2, runs_pb2
from chidori_proto.v1.branch_pb2_grpc import BranchStub
from chidori_proto.v1.history_pb2_grpc import HistoryStub
from chidori_proto.v1.runs_pb2_grpc import RunsStub
from chidorictl import archives
from chidorid.policy import parsing
from chidorid.policy.rules import Policy, Subject, Url
from fuzz.mutations import SCALE, SEED, mutated_bytes, mutated_value, toml
from support.original import original_run, pack

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"
POLICY = {
    "profile": "supervised",
    "rule": [
        {"target": "tool:refund", "args": {"cents": {"above": 5, "max": 9.5}, "to.country": "NO"}, "decision": "deny"},
        {"target": ["tool:*", "workspace:write"], "args": {"path": {"under": "a", "glob": "*.md"}}, "decision": "ask"},
        {
            "target": "http",
            "method": "GET",
            "url": {"scheme": "https", "host": "*.example.com", "port": 443, "path": "/repos"},
            "decision": "allow",
            "reason": "reading is harmless",
        },
    ],
}


def test_a_policy_is_refused_with_a_line_or_can_decide_any_call():
    random, outcomes = Random(SEED), Counter()
    args = {"cents": 7, "path": "a/b.md", "to": {"country": "NO"}, "method": "GET"}
    for _ in range(3000 * SCALE):
        content = toml(mutated_value(random, POLICY))
        if random.random() < 0.3:
            content = mutated_bytes(random, content, [b"\n[[rule]]\n", b"\n[rule.args]\n", b"nan", b'"""', b"[" * 2000])
        try:
            rules = parsing.parse("p.toml", parsing.text_of("p.toml", content)).rules
        except Invalid as error:
            assert str(error).startswith("p.toml"), content
            outcomes["refused"] += 1
            continue
        for target in ("tool:refund", "workspace:write", "http"):
            url = Url("https", "api.example.com", 443, "/repos/a") if target == "http" else None
            subject = Subject(target, mutated_value(random, args), url=url)
            outcomes[Policy("untrusted", rules).decide(subject).decision] += 1
    assert set(outcomes) == {"refused", "allow", "ask", "deny"}


def test_an_archive_is_refused_or_gives_files_that_lie_inside_it(tmp_path):
    random, path, outcomes = Random(SEED), tmp_path / "run.tar.gz", Counter()
    pack(path, {f"old/{name}": text for name, text in original_run().items()} | {"old/é" + "x" * 200 + ".json": "1"})
    packed = path.read_bytes()
    for _ in range(1000 * SCALE):
        if random.random() < 0.2:
            path.write_bytes(mutated_bytes(random, packed))
        else:
            path.write_bytes(gzip.compress(with_a_changed_header(random, gzip.decompress(packed)), 1))
        try:
            names = [Path(piece.name) for piece in archives.read(path)]
        except ChidoriError:
            outcomes["refused"] += 1
        else:
            assert not any(name.is_absolute() or ".." in name.parts for name in names)
            outcomes["read"] += 1
    assert set(outcomes) == {"refused", "read"}


def with_a_changed_header(random, tar):
    """Its checksum is put right, or the reader would look no further."""
    start = random.choice([at for at in range(0, len(tar), 512) if tar[at + 257 : at + 262] == b"ustar"])
    block = bytearray(tar[start : start + 1024])
    # The name, the size, the type, the prefix; and the body, which may be an extended header.
    at = random.choice([0, 4, 124, 130, 156, 156, 345, 512, 516, random.randrange(1000)])
    piece = random.choice(
        [b"../", b"/", b"\0", b"\xff" * 12, b"\x80", b"-1", b"77777", *(bytes([c]) for c in b"1257LKSxg")]
    )
    block[at : at + len(piece)] = piece
    block[148:156] = b"%06o\0 " % (sum(block[:148]) + 8 * ord(" ") + sum(block[156:512]))
    return tar[:start] + block + tar[start + 1024 :]


@pytest.mark.parametrize("name", ["review", "branching", "team", "original"])
def test_a_recording_is_refused_or_can_be_read_and_exported_again(shared_box, name):
    random, outcomes = Random(SEED), Counter()
    if name == "original":
        files = {name: text.encode() for name, text in original_run().items()}
    else:
        files = {path.name: path.read_bytes() for path in sorted((EXAMPLES / name / "runs" / name).iterdir())}
    with shared_box.channel() as channel:
        runs = RunsStub(channel)
        for number in range(60 * SCALE):
            pieces = [runs_pb2.FilePiece(name=key, data=data) for key, data in with_a_change(random, files).items()]
            try:
                run_id = recordings.store(runs, pieces, f"{name}-{number}").run.id
            except grpc.RpcError as error:
                assert error.code() is grpc.StatusCode.INVALID_ARGUMENT, shared_box.log()[-3000:]
                outcomes["refused"] += 1
                continue
            shapes.summary(runs.Get(runs_pb2.GetRequest(run_id=run_id)).run)
            BranchStub(channel).ListBranches(branch_pb2.ListBranchesRequest(run_id=run_id))
            for brief in (True, False):
                request = history_pb2.RecordsRequest(run_id=run_id, brief=brief)
                list(map(shapes.record, HistoryStub(channel).Records(request).records))
            exported = [each.piece for each in runs.Export(runs_pb2.ExportRequest(run_id=run_id))]
            recordings.store(runs, exported, f"{run_id}-again")
            outcomes["read"] += 1
        runs.Stats(runs_pb2.StatsRequest())
    assert set(outcomes) == {"refused", "read"}


def with_a_change(random, files):
    (name,) = random.choices(list(files), [len(data) for data in files.values()])
    if random.random() < 0.1:
        return files | {name: mutated_bytes(random, files[name])}
    texts = files[name].splitlines() if name.endswith(".jsonl") else [files[name]]
    index = random.randrange(len(texts))
    texts[index] = json.dumps(mutated_value(random, json.loads(texts[index]))).encode()
    return files | {name: b"\n".join(texts)}
