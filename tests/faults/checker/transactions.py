"""A transaction shows wholly or not at all, only once it commits, and does not stay open."""

from collections import defaultdict
from collections.abc import Iterator
from math import inf

from ..history import FinalEnds, History, Read, Sent
from .anomaly import Anomaly, Finding


def check(history: History) -> Iterator[Finding]:
    yield from dirty_reads(history)
    yield from torn(history)
    yield from hanging(history)


def dirty_reads(history: History) -> Iterator[Finding]:
    transactions = {it.value: it.transaction for it in history.of(Sent) if it.transaction}
    commits = {it.transaction: it.asked for it in history.endings() if it.outcome != "aborted"}
    reads = [(read.at, read.records) for read in history.of(Read) if read.only_committed]
    first_seen: dict[str, float] = {}
    for at, records in [*reads, *((inf, log) for log in history.logs(only_committed=True).values())]:
        for _, value in records:
            first_seen[value] = min(at, first_seen.get(value, inf))
    for value, at in first_seen.items():
        if (transaction := transactions.get(value)) is None:
            continue
        if transaction not in commits:
            yield Finding(Anomaly.ABORTED_READ, f"{value} was read, though {transaction} did not commit")
        elif at < commits[transaction]:
            yield Finding(Anomaly.EARLY_READ, f"{value} was read at {at}, while {transaction} was open")


def torn(history: History) -> Iterator[Finding]:
    visible = {(it, value) for it, log in history.logs(only_committed=True).items() for _, value in log}
    shown: dict[str, list[bool]] = defaultdict(list)
    for sent in history.of(Sent):
        if sent.transaction:
            shown[sent.transaction].append((sent.partition, sent.value) in visible)
    for transaction, each in shown.items():
        if any(each) and not all(each):
            yield Finding(Anomaly.TORN, f"{sum(each)} of the {len(each)} records of {transaction} are visible")


def hanging(history: History) -> Iterator[Finding]:
    for it in history.of(FinalEnds):
        if it.stable < it.end:
            yield Finding(Anomaly.HANGING, f"{it.partition} ends at {it.end}, and is stable only below {it.stable}")
