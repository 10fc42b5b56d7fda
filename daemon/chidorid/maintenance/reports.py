"""How a process that checks, restores or migrates a store reports to the one that started it: in JSON lines."""

import orjson

from chidori_journal.storage import checking
from chidori_journal.storage.store import Store


def report(**fields: object) -> None:
    print(orjson.dumps(fields).decode(), flush=True)


def step(what: str, done: int, total: int) -> None:
    report(step=what, done=done, total=total)


def progress(what: str, done: int, total: int) -> None:
    """Call this for each item, and about a hundred of the calls are reported."""
    if done in (0, total) or not done % max(1, total // 100):
        step(what, done, total)


def check(store: Store, where: str = "") -> bool:
    """Report each problem, with `where` before it, and return whether the store is sound."""
    problems = 0
    for problem in checking.check(store, lambda done, total: progress("runs checked", done, total)):
        problems += 1
        report(run_id=problem.run_id, problem=where + problem.what)
    return not problems
