"""What the jobs and the copiers made is what their committed input gives, and no view takes a value back."""

import json
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from math import inf
from typing import Any

from ..history import FinalView, History, Sent, ViewRead
from ..topics import (
    COPIES,
    LATE,
    MATCHES,
    ORDERS,
    PAYMENTS,
    TOTALS,
    WATERMARK_DELAY_MS,
    WINDOW_MS,
    WINDOWS,
    partitions_of,
)
from .anomaly import Anomaly, Finding
from .floor import Floor

Row = dict[str, Any]


def check(history: History) -> Iterator[Finding]:
    yield from recomputed(history)
    yield from view_reads(history)


def grouped(keyed: Iterable[tuple[Hashable, Row]]) -> dict[Hashable, list[Row]]:
    groups = defaultdict(list)
    for key, row in keyed:
        groups[key].append(row)
    return groups


def total(rows: list[Row]) -> Row:
    amount, ts = sum(row["amount"] for row in rows), max(row["ts"] for row in rows)
    return {"k": rows[0]["k"], "n": len(rows), "amount": amount, "ts": ts}


def per_key(orders: list[Row]) -> list[Row]:
    return [total(rows) for rows in grouped((row["k"], row) for row in orders).values()]


def per_remainder(orders: list[Row]) -> list[Row]:
    groups = grouped((row["n"] % 3, row) for row in per_key(orders))
    return [{"remainder": remainder, "amount": total(rows)["amount"]} for remainder, rows in groups.items()]


def matches(orders: list[Row], payments: list[Row]) -> list[Row]:
    paid = grouped(((row["k"], row["tick"]), row) for row in payments)
    pairs = ((order, payment) for order in orders for payment in paid.get((order["k"], order["tick"]), []))
    return [{"order_id": order["id"], "payment_id": payment["id"], "ts": order["ts"]} for order, payment in pairs]


def windows(partitions: list[list[Row]]) -> tuple[list[Row], int]:
    """The rows of the closed windows, and how many payments the earlier ones of their partition made late."""
    timely, late, watermarks = [], 0, []
    for rows in partitions:
        watermark = -inf
        for row in rows:
            end = (row["ts"] // WINDOW_MS + 1) * WINDOW_MS
            if end <= watermark:
                late += 1
            else:
                timely.append((end, row))
            watermark = max(watermark, row["ts"] - WATERMARK_DELAY_MS)
        watermarks.append(watermark)
    closed = grouped(((end, row["k"]), row) for end, row in timely if end <= min(watermarks))
    return [total(rows) for rows in closed.values()], late


def compare(name: str, found: Iterable[Row], expected: Iterable[Row]) -> Iterator[Finding]:
    have, want = (Counter(json.dumps(row, sort_keys=True) for row in rows) for rows in (found, expected))
    if have != want:
        extra, missing = [*(have - want).elements()], [*(want - have).elements()]
        detail = f"{name} has {len(extra)} rows too many, as {extra[:2]}, and lacks {len(missing)}, as {missing[:2]}"
        yield Finding(Anomaly.JOB_OUTPUT, detail)


def recomputed(history: History) -> Iterator[Finding]:
    if not (logs := history.logs(only_committed=True)):
        return

    def partitions(topic: str) -> list[list[Row]]:
        return [[json.loads(value) for _, value in logs[it] if value] for it in partitions_of(topic)]

    def rows(topic: str) -> list[Row]:
        return [row for partition in partitions(topic) for row in partition]

    for index, (originals, copies) in enumerate(zip(partitions(ORDERS), partitions(COPIES), strict=True)):
        if originals != copies:
            same = next(
                (at for at, pair in enumerate(zip(originals, copies, strict=False)) if pair[0] != pair[1]), "all"
            )
            detail = f"{COPIES}/{index} has {len(copies)} records for {len(originals)}, and {same} of them agree"
            yield Finding(Anomaly.COPIES, detail)

    orders, views = rows(ORDERS), {it.view: it.rows for it in history.of(FinalView)}
    yield from compare("view per_key", views.get("per_key", []), per_key(orders))
    yield from compare("view per_remainder", views.get("per_remainder", []), per_remainder(orders))
    yield from compare(TOTALS, {row["k"]: row for row in rows(TOTALS)}.values(), per_key(orders))
    if tombstones := [offset for it in partitions_of(TOTALS) for offset, value in logs[it] if not value]:
        yield Finding(Anomaly.JOB_OUTPUT, f"{TOTALS} deletes a key at offset {tombstones[0]}, and no key ever goes")
    yield from compare(MATCHES, rows(MATCHES), matches(orders, rows(PAYMENTS)))
    closed, late = windows(partitions(PAYMENTS))
    yield from compare(WINDOWS, rows(WINDOWS), closed)
    if (letters := sum(len(logs[it]) for it in partitions_of(LATE))) != late:
        yield Finding(Anomaly.JOB_OUTPUT, f"{LATE} has {letters} records for {late} late payments")


def view_reads(history: History) -> Iterator[Finding]:
    reads = history.of(ViewRead)
    for view in history.of(FinalView):
        if view.view == "per_key":
            reads.append(ViewRead("the last reader", False, {str(row["k"]): row["n"] for row in view.rows}, inf, inf))
    commits = {it.transaction: it.at for it in history.endings() if it.outcome == "committed"}
    requests = {it.transaction: it.asked for it in history.endings() if it.outcome != "aborted"}
    committed: dict[str, list[float]] = defaultdict(list)
    requested: dict[str, list[float]] = defaultdict(list)
    for sent in history.of(Sent):
        if sent.transaction in requests:
            requested[str(json.loads(sent.value)["k"])].append(requests[sent.transaction])
        if sent.transaction in commits:
            committed[str(json.loads(sent.value)["k"])].append(commits[sent.transaction])
    for key in sorted(committed.keys() | {key for read in reads for key in read.counts}):
        shown = Floor((read.at, read.counts.get(key, 0)) for read in reads)
        written = Floor((at, count) for count, at in enumerate(sorted(committed[key]), 1))
        possible = Floor((at, count) for count, at in enumerate(sorted(requested[key]), 1))
        for read in reads:
            count = read.counts.get(key, 0)
            said = f"at {read.asked} {read.node} counted {count} orders of key {key}"
            if count < shown.before(read.asked):
                yield Finding(Anomaly.REST_BACK, f"{said}, after a read of {shown.before(read.asked)}")
            if count > possible.before(read.at):
                yield Finding(Anomaly.EARLY_READ, f"{said}, when at most {possible.before(read.at)} had committed")
            if read.is_fresh and count < written.before(read.asked):
                yield Finding(Anomaly.REST_STALE, f"{said}, when {written.before(read.asked)} had committed")
