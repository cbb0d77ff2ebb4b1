"""Neither a partition's end nor a group's offset ever goes back."""

from collections import defaultdict
from collections.abc import Iterator
from math import inf

from ..history import Acknowledged, EndSeen, FinalEnds, History, OffsetCommitted, OffsetFetched, OutOfRange, Read, Sent
from .anomaly import Anomaly, Finding
from .floor import Floor


def check(history: History) -> Iterator[Finding]:
    yield from ends(history)
    yield from groups(history)
    for it in history.of(OutOfRange):
        yield Finding(Anomaly.OFFSET_BACK, f"{it.reader} was beyond the end of {it.detail}")


def ends(history: History) -> Iterator[Finding]:
    sightings: dict[str, list[tuple[float, int]]] = defaultdict(list)
    partitions = {it.value: it.partition for it in history.of(Sent)}
    for acknowledged in history.of(Acknowledged):
        if acknowledged.offset is not None:
            sightings[partitions[acknowledged.value]].append((acknowledged.at, acknowledged.offset + 1))
    for read in history.of(Read):
        sightings[read.partition].append((read.at, read.records[-1][0] + 1))
    for seen in history.of(EndSeen):
        sightings[seen.partition].append((seen.at, seen.offset))
    floors = {partition: Floor(each) for partition, each in sightings.items()}
    finals = [EndSeen(it.partition, it.end, inf, inf) for it in history.of(FinalEnds) if it.partition in floors]
    for it in history.of(EndSeen) + finals:
        if it.offset < (known := floors[it.partition].before(it.asked)):
            yield Finding(
                Anomaly.OFFSET_BACK, f"at {it.asked} {it.partition} ended at {it.offset}, and before at {known}"
            )


def groups(history: History) -> Iterator[Finding]:
    """Each group has one client, so its events are in order."""
    latest: dict[str, int] = defaultdict(int)
    in_doubt: set[tuple[str, int]] = set()
    for it in history.events:
        if isinstance(it, OffsetCommitted):
            if it.is_acknowledged:
                latest[it.group] = it.offset
            if it.is_in_doubt:
                in_doubt.add((it.group, it.offset))
        elif isinstance(it, OffsetFetched):
            if it.offset != latest[it.group] and (it.group, it.offset) not in in_doubt:
                yield Finding(Anomaly.OFFSET_BACK, f"group {it.group} had {it.offset} after {latest[it.group]}")
            latest[it.group] = it.offset
