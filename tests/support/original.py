"""A run in the format of Chidori, the project that this one descends from, for the tests of `import`."""

import io
import json
import tarfile


def original_run():
    """Return the run's files by name. As Chidori allows, the parent's last seq lies inside its branch's range."""
    at = {"timestamp": "2026-07-08T03:57:42.291916Z", "duration_ms": 5, "result": None}
    usage = {"input_tokens": 7, "output_tokens": 3}
    inner = {"seq": 10_001, "parent_seq": 1, "function": "prompt", "args": {"text": "Hi", "model": "m"}, **at}
    inner |= {"result": "Hello", "token_usage": usage}
    records = [inner, {"seq": 1, "function": "branch", "args": {}, **at}, {"seq": 10_002, "function": "memory", **at}]
    branch = {"branch_id": "old-op1-branch-0", "label": "plain", "branch_index": 0, "branch_seq": 1, "output": 42}
    branch |= {"parent_run_id": "old", "original_source": "s.ts", "status": "completed", "updated_at": at["timestamp"]}
    return {
        "runtime.snapshot.json": json.dumps({"run_id": "old", "entry": {"path": "agent.ts"}}),
        "records.jsonl": "\n".join(map(json.dumps, records)),
        "output.json": "{}",
        "branches/op-1/branch-000/checkpoint.json": json.dumps([inner]),
        "branches/op-1/branch-000/branch.json": json.dumps(
            branch | {"sequence_range": {"start": 10_001, "end_exclusive": 20_001}}
        ),
    }


def pack(path, files):
    """Write these files into a .tar.gz archive."""
    with tarfile.open(path, "w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
