"""Runs faults on real processes in rounds, and checks each round's history. See docs/fault-runs.md."""

import argparse
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from .checker import Anomaly, Finding, check
from .history import History
from .kinds import KINDS
from .lab.system import LabError
from .plan import REPOSITORY, Plan
from .report import Tally, print_findings

# For each value of BREAK_TRIFT, the faults that bring it out and the anomaly that must follow.
SWITCHES = {
    "skip-fsync": (["blackout"], Anomaly.LOST),
    "ack-before-majority": (["split"], Anomaly.LOST),
    "no-deduplication": (["lost-answer"], Anomaly.DUPLICATED),
    "offsets-outside-transaction": (["wipe-processors"], Anomaly.JOB_OUTPUT),
}
SWITCH_FAULTS, SWITCH_ROUNDS = 4, 3
# A cluster that has lost records may never recover.
SWITCH_PATIENCE_S = 25


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    add = parser.add_argument
    add("--trift", type=Path, default=REPOSITORY / "target/release/trift", metavar="PATH", help="the binary")
    add("--faults", type=int, default=50, metavar="N", help="how many in all (default: %(default)s)")
    add("--round", type=int, default=50, metavar="N", help="how many on one cluster (default: %(default)s)")
    add("--seed", type=int, default=1, metavar="N", help="of the first round. Each further one takes the next")
    add("--kinds", nargs="+", choices=KINDS, default=list(KINDS), metavar="KIND", help=f"of: {', '.join(KINDS)}")
    add("--brokers", type=int, choices=range(3, 8), default=3, help="how many found the cluster")
    add("--processors", type=int, choices=range(2, 8), default=2, help="how many there are at least")
    add("--patience", type=float, default=120, metavar="SECONDS", help="for any progress (default: %(default)s)")
    add("--slowdown", type=float, default=1, metavar="N", help="divides the clients' rates, as a debug build needs")
    add("--keep", action="store_true", help="keep the files of rounds that pass, too")
    add("--switches", nargs="*", choices=SWITCHES, metavar="NAME", help="show that a debug build's defects are caught")
    add("--check", type=Path, metavar="HISTORY", help="only check a history that was kept")
    chosen = parser.parse_args()
    if min(chosen.faults, chosen.round) < 1:
        parser.error("--faults and --round must be at least 1")
    if not chosen.check and not chosen.trift.is_file():
        parser.error(f"there is no {chosen.trift}: build it, or give --trift")
    return chosen


def plan_of(chosen: argparse.Namespace, seed: int, faults: int) -> Plan:
    trift, sizes = str(chosen.trift.resolve()), (chosen.brokers, chosen.processors)
    return Plan(trift, seed, faults, chosen.kinds, chosen.patience, chosen.slowdown, *sizes)


def play(plan: Plan, tally: Tally) -> tuple[list[Finding], Path]:
    folder = Path(tempfile.mkdtemp(prefix=f"trift-faults-{plan.seed}-"))
    print(f"Seed {plan.seed}: {plan.faults} faults, in {folder}", flush=True)
    history = plan.run(folder)
    tally.add(history)
    findings = check(history)
    print_findings(findings)
    return findings, folder


def run_rounds(chosen: argparse.Namespace) -> bool:
    tally = Tally()
    findings: list[Finding] = []
    for seed, done in enumerate(range(0, chosen.faults, chosen.round), chosen.seed):
        findings, folder = play(plan_of(chosen, seed, min(chosen.round, chosen.faults - done)), tally)
        if findings:
            print(f"The history, the logs and the nodes' folders are in {folder}")
            break
        if not chosen.keep:
            shutil.rmtree(folder)
    tally.print()
    print("FAILED" if findings else "No anomaly")
    return not findings


def is_caught(switch: str, chosen: argparse.Namespace) -> bool:
    kinds, expected = SWITCHES[switch]
    for seed in range(chosen.seed, chosen.seed + SWITCH_ROUNDS):
        plan = replace(plan_of(chosen, seed, SWITCH_FAULTS), kinds=kinds, switch=switch)
        plan.patience_s = min(plan.patience_s, SWITCH_PATIENCE_S)
        findings, folder = play(plan, Tally())
        if any(finding.anomaly == expected for finding in findings):
            if not chosen.keep:
                shutil.rmtree(folder)
            return True
    return False


def run_switches(chosen: argparse.Namespace) -> bool:
    caught = {switch: is_caught(switch, chosen) for switch in chosen.switches or SWITCHES}
    for switch, is_so in caught.items():
        print(
            f"{switch}: caught as `{SWITCHES[switch][1]}`" if is_so else f"{switch}: NOT CAUGHT. Is it a debug build?"
        )
    return all(caught.values())


def main() -> bool:
    chosen = options()
    if chosen.check:
        findings = check(History.load(chosen.check))
        print_findings(findings)
        return not findings
    return run_rounds(chosen) if chosen.switches is None else run_switches(chosen)


if __name__ == "__main__":
    try:
        sys.exit(0 if main() else 1)
    except LabError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
