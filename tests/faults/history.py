"""What a round records. Times are seconds since its start, and a partition is named `topic/index`.

Every record that a client writes has a value of its own, so a value names a record.
"""

import json
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

Outcome = Literal["committed", "aborted", "unknown"]
Records = list[tuple[int, str]]

STARTED = time.monotonic()


def now() -> float:
    return round(time.monotonic() - STARTED, 4)


class Event:
    pass


@dataclass
class Sent(Event):
    value: str
    writer: str
    partition: str
    transaction: str | None = None


@dataclass
class Acknowledged(Event):
    value: str
    offset: int | None
    at: float


@dataclass
class Ended(Event):
    """A commit is first recorded as unknown, and the last word counts. With none, nobody asked it to commit."""

    transaction: str
    outcome: Outcome
    asked: float
    at: float


@dataclass
class Read(Event):
    """A reader takes a new name whenever it starts again, which is always at offset 0."""

    reader: str
    only_committed: bool
    partition: str
    records: Records
    at: float


@dataclass
class OutOfRange(Event):
    """A reader was told that the log no longer reaches as far as it had read."""

    reader: str
    detail: str


@dataclass
class EndSeen(Event):
    partition: str
    offset: int
    asked: float
    at: float


@dataclass
class OffsetCommitted(Event):
    """A commit is in doubt if it failed or may have been sent twice. A copy of it can then arrive at any later time."""

    group: str
    offset: int
    is_acknowledged: bool
    is_in_doubt: bool


@dataclass
class OffsetFetched(Event):
    group: str
    offset: int


@dataclass
class ViewRead(Event):
    """The number of orders of each key."""

    node: str
    is_fresh: bool
    counts: dict[str, int]
    asked: float
    at: float


@dataclass
class Injected(Event):
    kind: str
    detail: str
    began: float
    at: float


@dataclass
class Awaited(Event):
    """`missing` is what had still not happened when patience ran out."""

    occasion: str
    missing: list[str]
    began: float
    at: float


@dataclass
class Crashed(Event):
    """A node panicked, exited without a reason to, or found damage on a sound disk."""

    node: str
    detail: str
    at: float


@dataclass
class Note(Event):
    """Only for whoever reads the history."""

    text: str
    at: float


@dataclass
class FinalLog(Event):
    partition: str
    only_committed: bool
    records: Records


@dataclass
class FinalEnds(Event):
    partition: str
    stable: int
    end: int
    replicas: list[str]


@dataclass
class FinalView(Event):
    view: str
    rows: list[dict[str, Any]]


@dataclass
class Stored(Event):
    """A replica's files. An entry is its Raft index, its term, the next offset, and its payload's checksum."""

    node: str
    partition: str
    entries: list[tuple[int, int, int, int]]
    was_damaged: bool = False


Kind = TypeVar("Kind", bound=Event)


class History:
    def __init__(self, events: Iterable[Event]) -> None:
        self.events = list(events)

    @staticmethod
    def load(path: Path) -> "History":
        kinds = {kind.__name__: kind for kind in Event.__subclasses__()}
        with path.open() as lines:
            return History(kinds[fields.pop("event")](**fields) for fields in map(json.loads, lines))

    def of(self, kind: type[Kind]) -> list[Kind]:
        return [event for event in self.events if isinstance(event, kind)]

    def endings(self) -> list[Ended]:
        return list({it.transaction: it for it in self.of(Ended)}.values())

    def logs(self, only_committed: bool) -> dict[str, Records]:
        return {log.partition: log.records for log in self.of(FinalLog) if log.only_committed == only_committed}


class Recorder:
    def __init__(self, path: Path) -> None:
        self.file, self.lock = path.open("w", buffering=1), threading.Lock()

    def add(self, event: Event) -> None:
        line = json.dumps({"event": type(event).__name__, **vars(event)})
        with self.lock:
            self.file.write(line + "\n")

    def note(self, text: str) -> None:
        self.add(Note(text, now()))

    def close(self) -> None:
        """Keeps the lock, so that a client that is still running adds nothing."""
        self.lock.acquire()
        self.file.close()
