"""The command behind `make chaos`. It plays a round for each seed, and prints what was done and what broke."""

import argparse
import os
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter, defaultdict
from pathlib import Path

os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # gRPC reads this on import; conftest.py says why it is set.

from chaos.round import STORES, Round

_TOTALS = {
    "completed": "runs completed",
    "cancelled": "runs cancelled",
    "takeovers": "runs or children taken over by a new lease",
    "saw": "results seen, replays included",
    "unsafe effects": "unsafe effects",
    "acked doubt": "calls in doubt that had happened",
    "acked retry": "calls in doubt that had not",
    "acked approval": "approvals",
    "acked signal": "signals",
    "replied": "replies in conversations",
    "upgraded": "conversations upgraded",
    "ticks": "runs of a schedule",
    "attempted": "attempts of tools that are retried",
    "admitted": "requests checked against a provider's limit",
    "followed": "runs followed as event streams",
    "rejoins": "rejoins of those streams",
    "printed": "programs run under exec",
    "programs killed": "programs and cases of backtests that were killed on their own",
    "drilled": "drills",
    "backtested": "backtests",
    "acked resume": "runs retried after they had died too often",
    "acked restart": "runs resumed because they had died, with no sandbox, before their first call",
    "failed commits": "full disks on which a commit failed",
    "deleted": "runs deleted or pruned",
    "backup restored": "backups restored",
    "mirror restored": "restores from the mirror",
    "runs restored": "runs compared after a restore",
}
_CLUSTER_TOTALS = {
    "epochs": "times that a daemon took the store's lease",
    "commits cut": "commits whose connection was cut",
    "commits delayed": "commits that arrived after a takeover",
    "provider requests": "requests to the provider, each checked against the lease",
    "replicas compared": "replicas compared with the database",
    "rows compared": "rows compared",
}


def main():
    parser = argparse.ArgumentParser(prog="chaos")
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--batch", type=int, default=500, help="the most faults in one round")
    parser.add_argument("--seed", type=int, default=1, help="that of the first round; each later round has the next")
    parser.add_argument("--store", choices=STORES, default="lmdb")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # The round then ends its processes on the way out.
    totals, failures, started = _Totals(), [], time.monotonic()
    for seed, before in enumerate(range(0, arguments.faults, arguments.batch), arguments.seed):
        count = min(arguments.batch, arguments.faults - before)
        root = Path(tempfile.mkdtemp(prefix="chaos-"))
        round = Round(root, count=count, seed=seed, store=arguments.store, is_wide=True)
        problems = _play(round, seed, before, arguments.faults)
        totals.add(round)
        if problems:
            again = f"make chaos FAULTS={count} BATCH={count} SEED={seed} STORE={arguments.store}"
            failures.append(
                "\n  ".join([f"seed {seed} failed; its logs are in {root}; repeat it with `{again}`", *problems])
            )
            print(failures[-1], file=sys.stderr)
        else:
            shutil.rmtree(root)
    totals.print(_TOTALS | (_CLUSTER_TOTALS if arguments.store == "postgres" else {}))
    applied = sum(counts["faults"] for counts in totals.struck.values())
    print(f"\n{applied} faults with seeds {arguments.seed} to {seed}, in {time.monotonic() - started:.0f} s")
    if failures:
        sys.exit("\n".join(failures))
    print("no promise was broken")


def _play(round, seed, before, total):
    """Return a line for each problem. An error of the round's own ends only that round."""

    def progress(done):
        print(
            f"{before + done} of {total} faults; seed {seed} has {len(round.checker.violations)} violations",
            file=sys.stderr,
        )

    errors = []
    try:
        round.play(progress)
    except Exception:
        errors.append(traceback.format_exc())
    return [*(f"{promise}: {detail}" for promise, detail in round.checker.violations), *errors]


class _Totals:
    """What all the rounds have done."""

    def __init__(self):
        self.struck, self._requests, self._counts = defaultdict(Counter), defaultdict(Counter), Counter()

    def add(self, round):
        for totals, more in ((self.struck, round.struck), (self._requests, round.maintenance.counts)):
            for name, counts in more.items():
                totals[name].update(counts)
        self._counts.update(round.checker.counts)

    def print(self, meanings):
        print(f"{'fault':<18}{'times':>7}{'runs hit':>10}{'calls open':>12}")
        for kind, counts in sorted(self.struck.items()):
            print(f"{kind.replace('_', ' '):<18}{counts['faults']:>7}{counts['runs']:>10}{counts['calls']:>12}")
        print(f"\n{'request':<18}{'finished':>9}{'cancelled':>11}{'failed':>8}")
        for name, counts in sorted(self._requests.items()):
            print(f"{name:<18}{counts['finished']:>9}{counts['cancelled']:>11}{counts['failed']:>8}")
        print()
        for name, meaning in meanings.items():
            print(f"{self._counts[name]:>7} {meaning}")


main()
