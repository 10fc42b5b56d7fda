"""Which runs may be deleted, by age and by name."""

from chidori_journal.model.lifecycle import Status
from chidori_journal.model.memory_labels import MemoryLabels
from chidori_journal.storage.pruning import Member, choose, choose_named, in_commits, is_expired

PAUSED = Status.PAUSED


def members(**facts_by_id):
    return [Member(run_id, number, **facts) for number, (run_id, facts) in enumerate(facts_by_id.items(), 1)]


def ids(choice):
    families, kept = choice
    return [member.id for family in families for member in family], kept


def test_retention_keeps_whatever_an_unfinished_run_needs():
    runs = members(
        old={},
        old_child={"parent_id": "old"},
        origin={},
        fork={"origin_id": "origin"},
        fork_of_fork={"origin_id": "fork", "status": PAUSED},
        parent={},
        child={"parent_id": "parent", "status": PAUSED},
        waiter={"status": PAUSED, "contact_ids": ("awaited_child", "gone")},
        waiters_child={"parent_id": "waiter"},
        awaited={},
        awaited_child={"parent_id": "awaited"},
        spawner={},
        actor={"spawner_id": "spawner", "status": PAUSED},
        recent={"updated_at_ms": 100},
        failed={"status": Status.FAILED},
        imported={"is_imported": True},
    )
    deleted, kept = ids(choose(runs, lambda family: is_expired(family, {Status.COMPLETED: 100})))
    assert deleted == ["old", "old_child"]
    assert kept == {
        "origin": "its fork fork needs it",
        "fork": "its fork fork_of_fork needs it",
        "parent": "child is unfinished",
        "awaited": "the unfinished run waiter needs it",
        "spawner": "the unfinished run actor needs it",
    }


def test_only_an_erasure_takes_forks_and_nothing_takes_a_child_without_its_parent():
    runs = members(
        named={"status": PAUSED},
        fork={"origin_id": "named"},
        batch={},
        named_child={"parent_id": "batch"},
        earlier_actor={"spawner_id": "named"},
        later_actor={"spawner_id": "named"},
    )
    child = {"named_child": "it is part of run batch, and can be deleted only with it"}

    def chosen(*, force, is_erasure):
        return ids(choose_named(runs, {1, 4}, force=force, is_erasure=is_erasure, last_run=5))

    assert chosen(force=False, is_erasure=False) == ([], {"named": "named is unfinished", **child})
    assert chosen(force=True, is_erasure=False) == ([], {"named": "its fork fork needs it", **child})
    assert chosen(force=True, is_erasure=True) == (["named", "fork", "later_actor"], child)


def test_the_runs_of_backtests_go_with_the_run_whose_data_they_hold():
    runs = members(
        recorded={},
        busy={},
        copy={"case_id": "recorded", "updated_at_ms": 100},
        child_of_copy={"case_id": "recorded", "parent_id": "copy"},
        unfinished_copy={"case_id": "busy", "status": PAUSED},
    )
    expected = ["recorded", "copy", "child_of_copy"], {"busy": "unfinished_copy is unfinished"}

    def named(*numbers, force=False):
        return ids(choose_named(runs, numbers, force=force, is_erasure=False, last_run=5))

    assert named(1, 2) == expected == ids(choose(runs, lambda family: is_expired(family, {Status.COMPLETED: 100})))
    assert named(2, force=True) == (["busy", "unfinished_copy"], {})
    assert named(3) == (["copy", "child_of_copy"], {})


def test_an_updated_value_keeps_the_labels_on_which_its_writers_agree():
    value = MemoryLabels(1, {"customer": "7", "chat": "a"}).updated_by(2, {"customer": "7", "chat": "b"})
    value = value.updated_by(3, {}).updated_by(4, {"chat": "a"}).with_late_labels({"chat": "a", "customer": "8"})
    assert MemoryLabels.decode(value.encode()) == MemoryLabels(4, {"customer": "7"}, ("chat",))


def test_long_runs_are_deleted_in_commits_of_their_own():
    families = [[Member(f"r{number}", number, entry_count=100_000 if number > 60 else 1)] for number in range(1, 63)]
    commits = [[member.number for member in members] for members in in_commits(families)]
    assert commits == [[62], [61], list(range(60, 10, -1)), list(range(10, 0, -1))]
