"""The command behind `make chaos`. It plays one long round, and prints what was done and which promises broke."""

import argparse
import os
import shutil
import signal
import sys
import tempfile
import time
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
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--store", choices=STORES, default="lmdb")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # The round then ends its processes on the way out.
    root, started = Path(tempfile.mkdtemp(prefix="chaos-")), time.monotonic()
    round = Round(root, count=arguments.faults, seed=arguments.seed, store=arguments.store)

    def progress(done):
        print(f"{done} faults, {len(round.checker.violations)} violations", file=sys.stderr)

    violations = round.play(progress)
    print(f"{'fault':<18}{'times':>7}{'runs hit':>10}{'calls open':>12}")
    for kind, counts in sorted(round.struck.items()):
        print(f"{kind.replace('_', ' '):<18}{counts['faults']:>7}{counts['runs']:>10}{counts['calls']:>12}")
    print(f"\n{'request':<18}{'finished':>9}{'cancelled':>11}{'failed':>8}")
    for name, counts in sorted(round.maintenance.counts.items()):
        print(f"{name:<18}{counts['finished']:>9}{counts['cancelled']:>11}{counts['failed']:>8}")
    print()
    for name, meaning in (_TOTALS | (_CLUSTER_TOTALS if arguments.store == "postgres" else {})).items():
        print(f"{round.checker.counts[name]:>7} {meaning}")
    print(f"\n{len(violations)} violations in {time.monotonic() - started:.0f} s, with seed {arguments.seed}")
    for promise, detail in violations:
        print(f"{promise}: {detail}")
    if violations:
        sys.exit(f"the event log and the logs are in {root}")
    shutil.rmtree(root)


main()
