"""Nodes keep running, recover, and store the same."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

from ..history import Awaited, Crashed, FinalEnds, History, Stored
from ..topics import keeps_every_record
from .anomaly import Anomaly, Finding


def check(history: History) -> Iterator[Finding]:
    for crash in history.of(Crashed):
        yield Finding(Anomaly.CRASH, f"{crash.node} at {crash.at}: {crash.detail}")
    for it in history.of(Awaited):
        if it.missing:
            yield Finding(Anomaly.NO_PROGRESS, f"{it.occasion}, from {it.began} to {it.at}: {'; '.join(it.missing)}")
    yield from replicas(history)


def replicas(history: History) -> Iterator[Finding]:
    """A disk that the run has damaged is left out, since nothing looks for damage until a read meets it."""
    stored: dict[str, dict[str, Stored]] = defaultdict(dict)
    for replica in history.of(Stored):
        stored[replica.partition][replica.node] = replica
    damaged = {replica.node for replica in history.of(Stored) if replica.was_damaged}
    for partition, copies in stored.items():
        for one, other in combinations([it for it in copies.values() if it.node not in damaged], 2):
            if (index := first_conflict(one, other)) is not None:
                yield Finding(Anomaly.REPLICAS, f"{one.node} and {other.node} differ in entry {index} of {partition}")
    for final in history.of(FinalEnds):
        for node in sorted(set(final.replicas) - damaged):
            if node not in stored[final.partition]:
                yield Finding(Anomaly.REPLICAS, f"{node} has no files of {final.partition}")
            elif keeps_every_record(final.partition) and (gap := first_gap(stored[final.partition][node], final.end)):
                yield Finding(Anomaly.REPLICAS, f"{node} lacks {gap} of {final.partition}")


def first_conflict(one: Stored, other: Stored) -> int | None:
    # Compaction rewrites a payload, and leaves its index, term and offset.
    compared = 4 if keeps_every_record(one.partition) else 3
    theirs = {entry[0]: entry[:compared] for entry in other.entries}
    return next((it[0] for it in one.entries if it[0] in theirs and theirs[it[0]] != it[:compared]), None)


def first_gap(replica: Stored, end: int) -> str | None:
    reached, expected = 0, None
    for index, _, next_offset, _ in replica.entries:
        if expected is not None and index != expected:
            return f"entry {expected}"
        if expected is None and index > 1:
            return f"the entries before {index}"
        reached, expected = next_offset, index + 1
    return f"offsets {reached} to {end}" if reached < end else None
