"""Each record is in its partition once, in its writer's order, and at the offset that everybody was told."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise

from ..history import Acknowledged, History, Read, Records, Sent
from ..topics import ORDERS, PAYMENTS, keeps_every_record, topic_of
from .anomaly import Anomaly, Finding


def check(history: History) -> Iterator[Finding]:
    yield from lost(history)
    yield from duplicated_or_invented(history)
    yield from reordered(history)
    yield from disagreeing(history)
    yield from readings(history)


def lost(history: History) -> Iterator[Finding]:
    logs = {kind: {it: {value for _, value in log} for it, log in history.logs(kind).items()} for kind in (True, False)}
    acknowledged = {it.value for it in history.of(Acknowledged)}
    committed = {it.transaction for it in history.endings() if it.outcome == "committed"}
    for sent in history.of(Sent):
        is_acknowledged = sent.value in acknowledged
        is_committed = sent.transaction in committed if sent.transaction else is_acknowledged
        for only_committed, is_promised in ((False, is_acknowledged), (True, is_committed)):
            log = logs[only_committed].get(sent.partition)
            if is_promised and log is not None and sent.value not in log:
                yield Finding(Anomaly.LOST, f"{sent.partition} lacks {sent.value}")
                break


def duplicated_or_invented(history: History) -> Iterator[Finding]:
    sent = {(it.partition, it.value) for it in history.of(Sent)}
    for partition, log in history.logs(only_committed=False).items():
        if topic_of(partition) in (PAYMENTS, ORDERS):
            for value, times in Counter(value for _, value in log).items():
                if times > 1:
                    yield Finding(Anomaly.DUPLICATED, f"{partition} has {value} {times} times")
                if (partition, value) not in sent:
                    yield Finding(Anomaly.INVENTED, f"{partition} has {value}")


def reordered(history: History) -> Iterator[Finding]:
    turns = {(it.partition, it.value): (it.writer, turn) for turn, it in enumerate(history.of(Sent))}
    for partition, log in history.logs(only_committed=True).items():
        latest: dict[str, int] = {}
        # A second copy is a duplicate, and has no place in the order.
        for value in dict.fromkeys(value for _, value in log if (partition, value) in turns):
            writer, turn = turns[partition, value]
            if turn < latest.get(writer, turn):
                yield Finding(Anomaly.REORDERED, f"{partition} has {value} after a later record of {writer}")
            latest[writer] = turn


def disagreeing(history: History) -> Iterator[Finding]:
    values: dict[tuple[str, int], set[str]] = defaultdict(set)
    partitions = {it.value: it.partition for it in history.of(Sent)}
    for it in history.of(Acknowledged):
        if it.offset is not None:
            values[partitions[it.value], it.offset].add(it.value)
    seen = [(read.partition, read.records) for read in history.of(Read)]
    for partition, records in [*seen, *history.logs(True).items(), *history.logs(False).items()]:
        for offset, value in records:
            values[partition, offset].add(value)
    for (partition, offset), rivals in values.items():
        if len(rivals) > 1:
            yield Finding(Anomaly.DISAGREEING, f"offset {offset} of {partition} was each of {sorted(rivals)}")
    stored = {(it, value): offset for it, log in history.logs(False).items() for offset, value in reversed(log)}
    for it in history.of(Acknowledged):
        if it.offset is not None and (offset := stored.get((partitions[it.value], it.value), it.offset)) != it.offset:
            yield Finding(Anomaly.DISAGREEING, f"{it.value} was acknowledged at offset {it.offset}, and is at {offset}")


def readings(history: History) -> Iterator[Finding]:
    """What a reader got is the beginning of what is there at the end."""
    logs = {kind: history.logs(kind) for kind in (True, False)}
    got: dict[tuple[str, bool, str], Records] = defaultdict(list)
    for read in history.of(Read):
        got[read.reader, read.only_committed, read.partition] += read.records
    for (reader, only_committed, partition), records in got.items():
        offsets = [offset for offset, _ in records]
        for earlier, later in pairwise(offsets):
            if later <= earlier:
                yield Finding(Anomaly.REORDERED, f"{reader} got offset {later} of {partition} after {earlier}")
        if partition not in logs[only_committed] or not keeps_every_record(partition):
            continue
        final, last = {offset for offset, _ in logs[only_committed][partition]}, max(offsets)
        for offset in sorted(final.difference(offsets)):
            if offset < last:
                yield Finding(Anomaly.SKIPPED, f"{reader} never got offset {offset} of {partition}")
        stored = {offset for offset, _ in logs[False].get(partition, [])}
        for offset in sorted(set(offsets) - final):
            anomaly = Anomaly.ABORTED_READ if offset in stored else Anomaly.LOST
            yield Finding(anomaly, f"{reader} got offset {offset} of {partition}, and the last reader did not")
