"""The command behind `make soak`. It prints each measure, and fails unless all are flat."""

import argparse
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path
from statistics import median

os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # gRPC reads this on import; conftest.py says why it is set.

from soak import flatness
from soak.measures import ALLOWANCES
from soak.soak import Soak

_DETAILS_SHOWN = 20


def main():
    parser = argparse.ArgumentParser(prog="soak")
    parser.add_argument("--minutes", type=float, default=30)
    minutes = parser.parse_args().minutes
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # The soak then ends its processes on the way out.
    root = Path(tempfile.mkdtemp(prefix="soak-"))
    print(f"the samples and the logs are in {root}", file=sys.stderr)
    soak = Soak(root)
    done = soak.run(minutes, progress=lambda: print(f"{len(soak.samples)} cycles", file=sys.stderr))
    for name, count in sorted(done.items()):
        print(f"{count:>7} {name}")
    if growing := _report(soak.samples):
        _point_at_causes(soak.details)
        sys.exit(f"not flat: {', '.join(growing)}")
    shutil.rmtree(root)


def _report(samples):
    """Print each measure, and return the names of those that are not flat."""
    growing = []
    print(f"\n{'measure':<26}{'median':>9}{'growth':>9}{'allowed':>9}")
    for name, allowance in ALLOWANCES.items():
        values = [sample[name] for sample in samples]
        print(f"{name:<26}{median(flatness.after_warm_up(values)):>9.0f}{flatness.growth(values):>9.0f}{allowance:>9}")
        if not flatness.is_flat(values, allowance):
            growing.append(name)
    return growing


def _point_at_causes(details):
    growths = {name: flatness.growth([each.get(name, 0) for each in details]) for name in details[-1]}
    print("\nThese grew most:")
    for name in sorted(growths, key=growths.get, reverse=True)[:_DETAILS_SHOWN]:
        if growths[name] >= 1:
            print(f"{growths[name]:>9.0f} {name}")


main()
