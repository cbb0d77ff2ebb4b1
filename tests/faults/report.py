"""What a run prints."""

from collections import Counter
from statistics import median

from .checker import Finding
from .history import Acknowledged, Awaited, History, Injected, Read, ViewRead

EXAMPLES = 3


def print_findings(findings: list[Finding]) -> None:
    for anomaly, times in Counter(finding.anomaly for finding in findings).items():
        print(f"ANOMALY: {anomaly} ({times})")
        for detail in [finding.detail for finding in findings if finding.anomaly == anomaly][:EXAMPLES]:
            print(f"  {detail}")


class Tally:
    def __init__(self) -> None:
        self.faults: Counter[str] = Counter()
        self.work: Counter[str] = Counter()
        self.waits: dict[str, list[float]] = {"after healing": [], "during an outage": []}

    def add(self, history: History) -> None:
        self.faults.update(fault.kind for fault in history.of(Injected))
        self.work["acknowledged records"] += len(history.of(Acknowledged))
        self.work.update(f"{ended.outcome} transactions" for ended in history.endings())
        self.work["records read"] += sum(len(read.records) for read in history.of(Read))
        self.work["REST reads"] += len(history.of(ViewRead))
        for it in history.of(Awaited):
            self.waits.get(it.occasion, []).append(it.at - it.began)

    def print(self) -> None:
        print(f"{self.faults.total()} faults:", ", ".join(f"{n} {kind}" for kind, n in sorted(self.faults.items())))
        print(", ".join(f"{n} {what}" for what, n in sorted(self.work.items())))
        for occasion, waits in self.waits.items():
            if waits:
                print(f"Progress {occasion}: median {median(waits):.1f} s, longest {max(waits):.1f} s, of {len(waits)}")
