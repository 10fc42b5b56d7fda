"""A run's state is stored as one flat object, under the names that every release has used."""

from dataclasses import fields, is_dataclass

import orjson

from chidori_journal.model.state import RunState
from chidori_journal.storage.state_codec import decode_state, encode_state

SPEND = {"gpt": {"requests": 2, "cost_usd": 0.5}}

# Every field has a value that is not its default.
STORED = {
    "id": "r",
    "number": 7,
    "agent": "agent.py",
    "seed": "seed",
    "input": "input-blob",
    "created_at_ms": 1,
    "updated_at_ms": 2,
    "has_generated_id": True,
    "model": "echo",
    "launch": {"entry": "agent.py", "source_root": "/a", "working_folder": "/b", "env_names": ["KEY"]},
    "launched": True,
    "queue": "support",
    "key": "customer-7",
    "priority": -2,
    "inherits_key": True,
    "is_admitted": True,
    "ready_since_ms": 3,
    "is_paused": True,
    "traceparent": "00-1",
    "arguments": ["--fast"],
    "has_main": True,
    "undelivered": [2**48],
    "served": True,
    "version": "v1",
    "caller_variables": ["OPENAI_API_KEY"],
    "real_clock": True,
    "lax": True,
    "is_cancelling": True,
    "journal_start": 40,
    "first_input": "first-blob",
    "earlier_children": 2,
    "spend_before": {"echo": {"requests": 1}},
    "record_format": 2,
    "secret_variables": {"KEY": "dummy"},
    "daemon_secrets": ["TOKEN"],
    "env_digests": {"KEY": "0123456789abcdef"},
    "workplace": {"folder": "/c"},
    "workspace": "manifest",
    "host_folder": {"path": "/d", "ignored_folders": [".venv"]},
    "terms": {"profile": "supervised", "policy_name": "p.toml", "policy": "text", "budget_usd": 0.1, "max_calls": 3},
    "must_isolate": True,
    "isolation": ["bubblewrap"],
    "counted_calls": 3,
    "reserves": {"4": {"model": "gpt", "usage": {}, "cost_usd": None}},
    "origin": {"run_id": "o", "position": 5, "seq": 2, "shared_calls": 1},
    "recorded_as": "old",
    "labels": {"customer": "7"},
    "is_imported": True,
    "lacks_files": True,
    "always_approved": ["tool:pay"],
    "parent": {"kind": "actor", "run_id": "p", "run_number": 6, "seq": 1},
    "actor": {"name": "a", "spawner": "p", "restarts": 1, "ended_with_parent": True},
    "narrowings": [{"tools": ["pay"]}],
    "memory_scope": 7,
    "memory_origin": "p",
    "overlays": [8],
    "observers": ["x"],
    "contacts": ["y"],
    "not_before_ms": 9,
    "seqs": {"start": 10, "stop": 20},
    "counter": 9,
    "backtest": {"kind": "new", "backtest_id": "b", "case_id": "c", "rerun_steps": ["word"]},
    "children": "children-tree",
    "reported_missing": [".venv"],
    "queued": True,
    "head": "commit",
    "candidate": "tree",
    "draft": "draft",
    "status": "paused",
    "reason": "why",
    "epoch": 2,
    "lease": {"epoch": 2, "owner": {"host": "h", "pid": 1}, "token_digest": "d"},
    "parked": True,
    "needs_resume": True,
    "is_restored": True,
    "may_repeat_effects": True,
    "has_crashed": True,
    "restarts": 1,
    "restart_reason": "killed",
    "fruitless_tries": 2,
    "top_level_ends_at_crash": 3,
    "most_kept_inner_calls": 4,
    "waits": [{"seq": 1, "kind": "input", "begin_position": 2, "since_ms": 3}],
    "running_ms": 5,
    "output": "output-blob",
    "failure": {"message": "m", "type": "T"},
    "cause_seq": 1,
    "divergence": {"kind": "extra_call", "seq": 2, "summary": "s"},
    "calls": 1,
    "last_seq": 2,
    "position": 3,
    "replayed_calls": 4,
    "live_calls": 5,
    "spend": SPEND,
    "calls_below": 6,
    "spend_below": SPEND,
}


def test_every_stored_field_is_read_and_written_again_under_its_name():
    assert orjson.loads(encode_state(decode_state(orjson.dumps(STORED)))) == STORED


def test_each_field_of_each_part_has_a_stored_name_of_its_own():
    names = [each.name for part in fields(RunState) if is_dataclass(part.type) for each in fields(part.type)]
    assert len({"id", "number", *names}) == len(names) + 2 == len(STORED)
