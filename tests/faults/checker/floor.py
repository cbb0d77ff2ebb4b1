from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate


class Floor:
    """Of a number that never falls: the most that it was known to be before a given time."""

    def __init__(self, sightings: Iterable[tuple[float, int]]) -> None:
        ordered = sorted(sightings)
        self.times = [time for time, _ in ordered]
        self.greatest = [0, *accumulate((value for _, value in ordered), max)]

    def before(self, time: float) -> int:
        return self.greatest[bisect_left(self.times, time)]
