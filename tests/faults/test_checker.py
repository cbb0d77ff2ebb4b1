"""Plants each anomaly in a small sound history, and expects the checker to name it."""

import json
from collections.abc import Callable
from pathlib import Path

import pytest

from .checker import Anomaly, check
from .history import (
    Acknowledged,
    Awaited,
    Crashed,
    Ended,
    EndSeen,
    Event,
    FinalEnds,
    FinalLog,
    FinalView,
    History,
    OffsetCommitted,
    OffsetFetched,
    OutOfRange,
    Read,
    Recorder,
    Records,
    Sent,
    Stored,
    ViewRead,
)
from .topics import PARTITION_COUNTS, partitions_of


def record(name: str, amount: int, ts: int) -> str:
    return json.dumps({"id": name, "k": 1, "amount": amount, "tick": ts // 1000, "ts": ts})


PAID, PAID_TOO, LATE = record("p1", 1, 105), record("p2", 2, 205), record("late", 4, 305)
CLOSERS = [record(f"closer{index}", 0, 9005) for index in range(3)]
ORDERED, ORDERED_TOO, ABORTED = record("o1", 10, 405), record("o2", 20, 1405), record("o3", 40, 505)
TOTAL = {"k": 1, "n": 2, "amount": 30, "ts": 1405}
MATCHES = [json.dumps({"order_id": "o1", "payment_id": name, "ts": 405}) for name in ("p1", "p2", "late")]
ENTRIES = [(0, 0, 0, 7), (1, 1, 0, 0), (2, 1, 2, 11), (3, 1, 4, 12)]


def sound() -> History:
    committed: dict[str, Records] = {partition: [] for partition in partitions_of(*PARTITION_COUNTS)} | {
        "payments/0": [(0, PAID), (1, PAID_TOO), (2, CLOSERS[0]), (3, LATE)],
        "payments/1": [(0, CLOSERS[1])],
        "payments/2": [(0, CLOSERS[2])],
        "orders/0": [(0, ORDERED)],
        "orders/1": [(0, ORDERED_TOO)],
        "copies/0": [(0, ORDERED)],
        "copies/1": [(0, ORDERED_TOO)],
        "totals/0": [(0, json.dumps({**TOTAL, "n": 1})), (2, json.dumps(TOTAL))],
        "matches/0": list(enumerate(MATCHES)),
        "windows/0": [(0, json.dumps({"k": 1, "n": 2, "amount": 3, "ts": 205}))],
        "sums.dead-letters/0": [(0, "late")],
    }
    everything = committed | {"orders/0": [(0, ORDERED), (2, ABORTED)]}
    events: list[Event] = []
    for partition in partitions_of("payments"):
        for offset, value in committed[partition]:
            events += [Sent(value, "payer", partition), Acknowledged(value, offset, 1)]
    events += [Sent(ORDERED, "buyer", "orders/0", "t1"), Sent(ORDERED_TOO, "buyer", "orders/1", "t1")]
    events += [Ended("t1", "unknown", 2, 2), Ended("t1", "committed", 2, 3)]
    events += [Sent(ABORTED, "buyer", "orders/0", "t2"), Acknowledged(ABORTED, 2, 4), Ended("t2", "aborted", 4, 5)]
    events += [
        Read("a", True, "orders/0", [(0, ORDERED)], 2.5),
        Read("b", False, "orders/0", everything["orders/0"], 5),
    ]
    events += [EndSeen("payments/0", 0, 0.5, 1.5), EndSeen("payments/0", 4, 2, 3)]
    events += [OffsetCommitted("g", 1, True, False), OffsetCommitted("g", 2, False, True), OffsetFetched("g", 1)]
    events += [OffsetCommitted("g", 3, True, False), OffsetFetched("g", 3)]
    events += [
        ViewRead("x", True, {}, 2.5, 9),
        ViewRead("y", False, {"1": 1}, 4, 5),
        ViewRead("y", True, {"1": 2}, 6, 7),
    ]
    events += [FinalLog(partition, True, list(log)) for partition, log in committed.items()]
    events += [FinalLog(partition, False, list(log)) for partition, log in everything.items()]
    events += [FinalView("per_key", [TOTAL]), FinalView("per_remainder", [{"remainder": 2, "amount": 30}])]
    events += [FinalEnds("payments/0", 4, 4, ["n1", "n2"]), Awaited("after healing", [], 8, 9)]
    return History([*events, Stored("n1", "payments/0", list(ENTRIES)), Stored("n2", "payments/0", list(ENTRIES))])


Plant = Callable[[History], object]


def adding(*events: Event) -> Plant:
    return lambda history: history.events.extend(events)


def ending_as(partition: str, *records: tuple[int, str], kinds: tuple[bool, ...] = (True, False)) -> Plant:
    return adding(*(FinalLog(partition, kind, list(records)) for kind in kinds))


def storing(*entries: tuple[int, int, int, int], was_damaged: bool = False) -> Plant:
    return adding(Stored("n2", "payments/0", list(entries), was_damaged))


PLANTS: dict[str, tuple[Anomaly, Plant]] = {
    "an acknowledged record is gone": (Anomaly.LOST, ending_as("payments/1")),
    "a committed record is hidden": (Anomaly.LOST, ending_as("orders/1", kinds=(True,))),
    "a record that was read is gone": (Anomaly.LOST, adding(Read("c", False, "copies/2", [(0, ORDERED)], 9))),
    "a record is there twice": (Anomaly.DUPLICATED, ending_as("payments/1", (0, CLOSERS[1]), (1, CLOSERS[1]))),
    "records have changed places": (Anomaly.REORDERED, ending_as("payments/0", (0, PAID_TOO), (1, PAID))),
    "a reader goes back": (Anomaly.REORDERED, adding(Read("a", True, "orders/0", [(0, ORDERED)], 9))),
    "a record is in the wrong partition": (Anomaly.INVENTED, ending_as("payments/1", (0, CLOSERS[1]), (1, PAID))),
    "a reader misses a record": (Anomaly.SKIPPED, adding(Read("c", True, "payments/0", [(1, PAID_TOO)], 9))),
    "an acknowledgement names another offset": (Anomaly.DISAGREEING, adding(Acknowledged(PAID, 1, 1))),
    "an acknowledgement names a marker": (Anomaly.DISAGREEING, adding(Acknowledged(ABORTED, 1, 4))),
    "a view shows an open transaction": (Anomaly.EARLY_READ, adding(ViewRead("x", False, {"1": 1}, 1, 1.5))),
    "a sink deletes a key": (Anomaly.JOB_OUTPUT, ending_as("totals/0", (2, json.dumps(TOTAL)), (3, ""))),
    "a reader gets another record": (Anomaly.DISAGREEING, adding(Read("c", True, "payments/0", [(0, LATE)], 9))),
    "a reader gets an aborted record": (Anomaly.ABORTED_READ, adding(Read("a", True, "orders/0", [(2, ABORTED)], 9))),
    "an aborted record stays": (Anomaly.ABORTED_READ, ending_as("orders/0", (0, ORDERED), (2, ABORTED))),
    "a read precedes the commit": (Anomaly.EARLY_READ, adding(Read("c", True, "orders/0", [(0, ORDERED)], 1))),
    "half a transaction is visible": (Anomaly.TORN, ending_as("orders/1", kinds=(True,))),
    "a transaction stays open": (Anomaly.HANGING, adding(FinalEnds("orders/2", 0, 1, []))),
    "an end is below an acknowledgement": (Anomaly.OFFSET_BACK, adding(EndSeen("payments/0", 3, 1.1, 1.2))),
    "the last end is below an earlier one": (Anomaly.OFFSET_BACK, adding(EndSeen("payments/0", 5, 8, 9))),
    "a reader is beyond the end": (Anomaly.OFFSET_BACK, adding(OutOfRange("a", "orders/0"))),
    "a group loses a commit": (Anomaly.OFFSET_BACK, adding(OffsetFetched("g", 1))),
    "replicas have other bytes": (Anomaly.REPLICAS, storing(*ENTRIES[:3], (3, 1, 4, 13))),
    "a replica is short": (Anomaly.REPLICAS, storing(*ENTRIES[:3])),
    "a replica has a hole": (Anomaly.REPLICAS, storing(*ENTRIES[:2], ENTRIES[3])),
    "a replica lacks its start": (Anomaly.REPLICAS, storing(ENTRIES[3])),
    "a replica is absent": (Anomaly.REPLICAS, adding(FinalEnds("payments/0", 4, 4, ["n3"]))),
    "an order is copied twice": (Anomaly.COPIES, ending_as("copies/1", (0, ORDERED_TOO), (2, ORDERED_TOO))),
    "a join repeats a row": (Anomaly.JOB_OUTPUT, ending_as("matches/0", *enumerate([*MATCHES, MATCHES[0]]))),
    "a window is missing": (Anomaly.JOB_OUTPUT, ending_as("windows/0")),
    "a dead letter is missing": (Anomaly.JOB_OUTPUT, ending_as("sums.dead-letters/0")),
    "a sink is behind": (Anomaly.JOB_OUTPUT, ending_as("totals/0", (0, json.dumps({**TOTAL, "n": 1})))),
    "a view counts twice": (Anomaly.JOB_OUTPUT, adding(FinalView("per_key", [{**TOTAL, "n": 3}]))),
    "a retraction is lost": (Anomaly.JOB_OUTPUT, adding(FinalView("per_remainder", [{"remainder": 1, "amount": 10}]))),
    "another node shows less": (Anomaly.REST_BACK, adding(ViewRead("x", False, {"1": 1}, 8, 9))),
    "a shown count is taken back": (Anomaly.REST_BACK, adding(ViewRead("x", False, {"1": 3}, 8, 9))),
    "a fresh read misses a commit": (Anomaly.REST_STALE, adding(ViewRead("x", True, {"1": 1}, 3.5, 4))),
    "something never recovers": (Anomaly.NO_PROGRESS, adding(Awaited("after healing", ["buyer"], 9, 99))),
    "a node panics": (Anomaly.CRASH, adding(Crashed("n1", "panicked", 9))),
}

HARMLESS: dict[str, Plant] = {
    "nothing": adding(),
    "a commit whose outcome is unknown": adding(Ended("t1", "unknown", 2, 2)),
    "a record that was never acknowledged": adding(Sent(record("p3", 1, 5), "payer", "payments/2")),
    "a doubtful offset commit that arrives late": adding(OffsetFetched("g", 2)),
    "damage that the run did itself": storing(ENTRIES[0], was_damaged=True),
}


def anomalies(plant: Plant, folder: Path) -> set[Anomaly]:
    """By way of a file, as in a real run."""
    history, recorder = sound(), Recorder(folder / "history")
    plant(history)
    for event in history.events:
        recorder.add(event)
    recorder.close()
    return {finding.anomaly for finding in check(History.load(folder / "history"))}


@pytest.mark.parametrize("name", PLANTS)
def test_a_planted_anomaly_is_named(name: str, tmp_path: Path) -> None:
    anomaly, plant = PLANTS[name]
    assert anomaly in anomalies(plant, tmp_path)


@pytest.mark.parametrize("name", HARMLESS)
def test_what_is_allowed_passes(name: str, tmp_path: Path) -> None:
    assert anomalies(HARMLESS[name], tmp_path) == set()


def test_every_anomaly_is_planted() -> None:
    assert {anomaly for anomaly, _ in PLANTS.values()} == set(Anomaly)
