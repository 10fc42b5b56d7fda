"""Runs the same workloads on chidorid and on other systems, and checks the ratios against their targets.

The other systems are the peers (other durable execution products, if installed) and the floor (a bare gRPC server that
only syncs each message to disk). docs/benchmarks.md describes the workloads w1 to w5.
"""

import argparse
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable

from systems import SYSTEMS, System
from targets import Targets
from workloads import TURN_BYTES, WORKLOADS, Figures

Medians = dict[str, dict[str, float]]  # By the figure's name, and then by the system's.

_TEMPORAL_ROUNDS = (
    2  # A round of Temporal takes minutes, and its figures are too far from the rest for noise to matter.
)


def sample(system: System, workload: str) -> Figures:
    try:
        with system.started() as stack:
            return WORKLOADS[workload](stack)
    except (RuntimeError, TimeoutError) as error:
        if not system.is_peer:
            raise
        print(f"{system.name} gave no figure in a round of {workload}: {error}", file=sys.stderr)
        return {}


def measure(systems: list[System], workloads: list[str], rounds: int) -> Medians:
    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for workload in workloads:
        for done in range(rounds):  # The systems take turns, so that a slow period of the machine affects them all.
            for system in systems:
                if workload in system.skips or (system.name == "temporal" and done >= _TEMPORAL_ROUNDS):
                    continue
                for name, figure in sample(system, workload).items():
                    samples[name][system.name].append(figure)
                    print(f"{system.name:10}{figure:10.2f} {name}", file=sys.stderr, flush=True)
    return {name: {who: statistics.median(each) for who, each in row.items()} for name, row in samples.items()}


def show(systems: list[System], medians: Medians) -> None:
    print(f"{'':10}" + "".join(f"{name:>16}" for name in medians))
    for system in systems:
        figures = [row.get(system.name) for row in medians.values()]
        cells = ["" if each is None else f"{each:,.{0 if each > 20 else 2}f}" for each in figures]
        print(f"{system.name:10}" + "".join(f"{cell:>16}" for cell in cells))


def judge(medians: Medians) -> Targets:
    def ratio_to(
        figure: str, others: list[str], best: Callable[[list[float]], float] = max, ours: str = "chidorid"
    ) -> float | None:
        """Return our figure divided by the best of the others', or None if either is missing."""
        row = medians.get(figure, {})
        theirs = [row[name] for name in others if name in row]
        return row[ours] / best(theirs) if theirs and ours in row else None

    targets, peers = Targets(), [system.name for system in SYSTEMS if system.is_peer]
    for limit, what, ratio in (
        (1.5, "w1, times the best peer", ratio_to("w1 steps/s", peers)),
        (1.1, "w1 on the blocking SDK, times the best peer", ratio_to("w1 steps/s", peers, ours="blocking")),
        (2.5, "w2, times the best peer", ratio_to("w2 steps/s", peers)),
        (4, "replay, times Restate", ratio_to("replay steps/s", ["restate"])),
    ):
        if ratio:
            targets.at_least(limit, what, ratio)
    if ratio := ratio_to("w3 s", peers, min):
        targets.at_most(0.35, "w3, times the best peer", ratio)
    if "w4 MB" in medians:
        targets.at_most(4, "w4, times the distinct content", medians["w4 MB"]["chidorid"] * 1e6 / (200 * TURN_BYTES))
    if "w5 s" in medians:
        targets.at_most(1, "w5, seconds until ready", medians["w5 s"]["chidorid"])
        targets.at_most(69, "w5, MiB", medians["w5 MiB"]["chidorid"])
    return targets


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--against", nargs="*", choices=[system.name for system in SYSTEMS[1:]])
    options = parser.parse_args()
    wanted = [SYSTEMS[0], *(each for each in SYSTEMS[1:] if options.against is None or each.name in options.against)]
    if absent := [system.name for system in wanted if not system.is_installed]:
        print(f"left out: {', '.join(absent)}; benchmarks/install-peers installs the peers")
    systems = [system for system in wanted if system.is_installed]
    medians = measure(systems, options.workloads, options.rounds)
    show(systems, medians)
    judge(medians).exit()


if __name__ == "__main__":
    main()
