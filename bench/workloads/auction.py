"""Seeded events of an online auction, after Nexmark's model: people, their auctions, and bids."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Columns = dict[str, list[Any]]

CHUNK = 100_000

# Each round of 50 events is 1 person, then 3 auctions, then 46 bids.
ROUND = 50
EVENTS_PER_SECOND = 10_000
MIN_SECONDS = 40  # A small run has fewer events a second, so that it still spans several windows.
START = np.datetime64("2026-01-01T23:59:55.000")  # Even a small run crosses midnight.
DELAYED_SHARE = 0.1
MAX_DELAY_MS = 3000
FIRST_ID = 1000
THE_ONE_ID = FIRST_ID + 17  # It passes the workload `filter`.
HOT_FOR = 100  # A hot person or auction gives way after this many new ones.
LEAD = 10  # An event may refer to an id this far ahead of its creation.
ACTIVE_PEOPLE = 1000
OPEN_AUCTIONS = 100
MAX_AUCTION_MS = 333  # Twice the time that OPEN_AUCTIONS take to be created.
CHANNELS = 10_000
HOT_CHANNELS = 4
CITIES = ["Austin", "Boston", "Denver", "Fresno", "Omaha", "Reno", "Tampa", "Tulsa"]
STATES = ["TX", "MA", "CO", "CA", "NE", "NV", "FL", "OK"]


class Source:
    """The seeded random choices that every kind of record is built from."""

    def __init__(self, seed: int, events_per_second: int, one_key: bool) -> None:
        self.events_per_second, self.one_key = events_per_second, one_key
        self.rng = np.random.default_rng(seed)
        self.letters = self.rng.integers(ord("a"), ord("z") + 1, 1 << 22, np.uint8).tobytes().decode()

    def times_ms(self, events: Ints) -> Ints:
        return events * 1000 // self.events_per_second

    def texts(self, count: int, shortest: int, longest: int) -> list[str]:
        starts = self.rng.integers(len(self.letters) - longest, size=count)
        ends = starts + self.rng.integers(shortest, longest + 1, count)
        return [self.letters[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]

    def prices(self, count: int) -> Ints:
        """Cents, log-uniform from one dollar to a million."""
        cents: Ints = np.rint(10 ** self.rng.uniform(2, 8, count)).astype(np.int64)
        return cents

    def ids(self, newest: Ints, recent: int, hot_share: float, hot_offset: int = 0) -> Ints:
        """The id that is hot at the moment or, failing that, any recent one."""
        if self.one_key:
            return np.full(len(newest), THE_ONE_ID)
        hot = newest // HOT_FOR * HOT_FOR + hot_offset
        cold = self.rng.integers(np.maximum(newest - recent + 1, 0), newest + LEAD + 1)
        return np.where(self.rng.random(len(newest)) < hot_share, FIRST_ID + hot, FIRST_ID + cold)


def timestamps(ms: Ints) -> list[str]:
    return [text.replace("T", " ") for text in np.datetime_as_string(START + ms).tolist()]


def people(source: Source, events: Ints) -> Columns:
    count = len(events)
    names = source.texts(count, 6, 14)
    homes = source.rng.integers(len(CITIES), size=count).tolist()
    return {
        "id": (FIRST_ID + events // ROUND).tolist(),
        "name": [name.title() for name in names],
        "email": [f"{name}@example.com" for name in names],
        "city": [CITIES[home] for home in homes],
        "state": [STATES[home] for home in homes],
        "ts": timestamps(source.times_ms(events)),
        "extra": source.texts(count, 120, 170),
    }


def auctions(source: Source, events: Ints) -> Columns:
    count = len(events)
    ms = source.times_ms(events)
    initial_bids = source.prices(count)
    return {
        "id": (FIRST_ID + events // ROUND * 3 + events % ROUND - 1).tolist(),
        "item_name": source.texts(count, 3, 20),
        "description": source.texts(count, 3, 100),
        "initial_bid": initial_bids.tolist(),
        "reserve": (initial_bids + source.prices(count)).tolist(),
        "seller": source.ids(events // ROUND, ACTIVE_PEOPLE, hot_share=0.75).tolist(),
        "category": source.rng.integers(10, 15, count).tolist(),
        "expires": timestamps(ms + source.rng.integers(1, MAX_AUCTION_MS + 1, count)),
        "ts": timestamps(ms),
        "extra": source.texts(count, 310, 470),
    }


def bids(source: Source, events: Ints) -> Columns:
    count = len(events)
    choices = np.where(source.rng.random(count) < 0.5, HOT_CHANNELS, CHANNELS)
    channels = [0] * count if source.one_key else source.rng.integers(choices).tolist()
    return {
        "id": events.tolist(),
        "auction": source.ids(events // ROUND * 3 + 2, OPEN_AUCTIONS, hot_share=0.5).tolist(),
        "bidder": source.ids(events // ROUND, ACTIVE_PEOPLE, hot_share=0.75, hot_offset=1).tolist(),
        "price": source.prices(count).tolist(),
        "channel": [f"channel-{channel}" for channel in channels],
        "url": [f"https://example.com/shop/item?channel={channel}" for channel in channels],
        "ts": timestamps(source.times_ms(events)),
        "extra": source.texts(count, 54, 82),
    }


def json_lines(columns: Columns) -> Iterator[str]:
    """No generated text needs escaping, so a template can stand in for the slower json module."""
    fields = (f'"{name}":' + ('"%s"' if isinstance(values[0], str) else "%d") for name, values in columns.items())
    template = "{" + ",".join(fields) + "}\n"
    return (template % row for row in zip(*columns.values(), strict=True))


def write_auction(data: Path, count: int, seed: int, one_key: bool = False) -> None:
    """One event in ten is up to 3 s out of order, so the tables' watermarks make none late.

    With `one_key`, all bids have one auction, bidder and channel, and all auctions one seller.
    """
    source = Source(seed, min(EVENTS_PER_SECOND, count // MIN_SECONDS), one_key)
    delays = source.rng.integers(MAX_DELAY_MS + 1, size=count) * (source.rng.random(count) < DELAYED_SHARE)
    arrivals = np.argsort(source.times_ms(np.arange(count)) + delays, kind="stable")
    slots = arrivals % ROUND
    tables: dict[str, tuple[Callable[[Source, Ints], Columns], Ints]] = {
        "person": (people, arrivals[slots == 0]),
        "auction": (auctions, arrivals[(slots >= 1) & (slots <= 3)]),
        "bid": (bids, arrivals[slots > 3]),
    }
    for table, (build, events) in tables.items():
        with (data / f"{table}.jsonl").open("w") as out:
            for start in range(0, len(events), CHUNK):
                out.writelines(json_lines(build(source, events[start : start + CHUNK])))
