"""A deleted run leaves nothing of itself behind, and takes nothing from another run."""

import json
import secrets

from chidori_client import chidori
from chidori_proto.v1 import runs_pb2
from support.live_files import files_with
from support.provider import fails, says


def test_after_a_delete_no_backup_has_the_runs_values_and_after_compact_no_file_has(box):
    # A random text is stored as it is, since it is too short to compress.
    marks = {name: secrets.token_urlsafe(12).encode() for name in ("upload", "source", "input", "result", "printed")}
    (box.write("data/keep", "").parent / "customer").write_bytes(marks["upload"])
    box.agent(f"""
        # {marks["source"].decode()}
        async def main(input):
            print({marks["printed"].decode()[::-1]!r}[::-1])
            return await chidori.step("s", lambda: {marks["result"].decode()[::-1]!r}[::-1])
    """)
    start = ("run", "agent.py", "--id", "r", "--workspace", "data", "-i", f"name=x{marks['input'].decode()}")
    for _ in range(2):  # The second uploads again, for a run that exists.
        box.ctl(*start)
    box.ctl("backup", "before")
    box.ctl("restore", "before")  # which keeps the old store
    box.ctl(*start)
    assert all(files_with(mark, box.home) for mark in marks.values())
    box.ctl("delete", "r")
    box.ctl("backup", "after")
    assert [name for name, mark in marks.items() if mark in (box.project / "after").read_bytes()] == []
    box.ctl("compact")
    assert [(name, found) for name, mark in marks.items() if (found := files_with(mark, box.home))] == []


def test_compact_takes_only_deleted_runs_out_of_a_replaced_store_and_keeps_one_that_it_cannot_read(box):
    mark = secrets.token_urlsafe(12)
    box.agent("async def main(input): return input['name']")
    box.ctl("run", "agent.py", "--id", "deleted", "-i", f"name=x{mark}")
    box.ctl("backup", "copy")
    box.ctl("run", "agent.py", "--id", "later", "-i", "name=only copy")
    box.ctl("restore", "copy")
    (replaced,) = box.home.glob("store.replaced-*")
    damaged = box.home / "store.replaced-0/data.mdb"
    damaged.parent.mkdir()
    damaged.write_bytes(b"damaged" * 2000)
    box.ctl("run", "agent.py", "--id", "later", "-i", "name=another run with the same id and number")
    box.ctl("prune", "--older-than", "0")
    assert str(damaged.parent) in box.ctl("compact", code=1).stderr
    assert damaged.exists() and not files_with(mark, box.home)
    box.ctl("restore", replaced / "data.mdb")
    assert box.json("show", "later")["output"] == "only copy"


def test_the_log_does_not_quote_a_providers_error(attached, provider):
    async def main():
        return await chidori.prompt("Hello", model="openai:house-model")

    provider.will(fails(500, "cannot write to ada@example.com", retry_after="0"), says("Hi"))
    assert attached.run(main) == "Hi"
    assert "attempt failed" in attached.box.log() and "ada@example.com" not in attached.box.log()


def test_an_upload_outlives_the_deletion_of_another_run_with_the_same_file(attached):
    box, content = attached.box, secrets.token_bytes(100)
    box.agent("async def main(): return 1")
    (box.write(f"{attached.id}/keep", "").parent / "file").write_bytes(content)
    (blob_id,) = attached.runs.Upload(runs_pb2.UploadRequest(contents=[content])).ids
    box.ctl("run", "agent.py", "--id", attached.id, "--workspace", attached.id)
    box.ctl("delete", attached.id)
    workspace = [{"path": "file", "id": blob_id, "size": len(content)}]
    started = attached.runs.Start(runs_pb2.StartRequest(agent="a", queue=True, input=b"1", workspace=workspace))
    attached.runs.Cancel(runs_pb2.CancelRequest(run_id=started.run.id))


def test_the_log_gives_back_the_space_of_deleted_runs_and_goes_on(box):
    box.agent("async def main(): return 1")
    stale = '{"run": "gone", "event": "run ended", "level": "info", "timestamp": "2030-01-01T00:00:00Z"}\n'
    (box.home / "daemon.log").write_text(stale * 1000)
    for run_id in ("kept", "deleted"):
        box.ctl("run", "agent.py", "--id", run_id)
    box.ctl("delete", "deleted")
    box.ctl("daemon", "stop")
    lines = [json.loads(line) for line in box.log().splitlines()]
    assert {line.get("run") for line in lines} == {None, "kept"}
    assert len(lines) < 100 and "stopping" in [line["event"] for line in lines]
    assert (box.home / "daemon.log").stat().st_mode & 0o777 == 0o600
