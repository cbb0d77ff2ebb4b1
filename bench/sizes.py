"""How much each part of the benchmarks of speed and of processors does."""

from dataclasses import dataclass


@dataclass
class Size:
    # Whether it uses control groups and waits for every node to own a shard. A busy machine can make a node seem weak.
    is_real: bool
    # How long a placement must stand to count as settled, and how long traffic flows before it is timed.
    quiet_s: float
    lines_per_s: int
    latency_s: float
    # Kills of the leader and of the other node, in turn.
    kills: int
    # The state beside the word counts, in each run of the failover.
    ballast_bytes: list[int]
    words: int
    keys: int
    # How many rows of a view are looked up.
    samples: int
    # The workloads' input.
    events: int
    text_lines: int
    # The log that is run with a cache.
    cached_bytes: int
    # Of the graph, which has a vertex for every five.
    edges: int
    # How often a short run is timed.
    repeats: int
    # What is written to a log or a disk in each round.
    log_bytes: int
    records_per_s: int


FULL = Size(
    is_real=True,
    quiet_s=2,
    lines_per_s=1000,
    latency_s=15,
    kills=4,
    ballast_bytes=[0, 10**9],
    words=80_000_000,
    keys=20_000_000,
    samples=200,
    events=2_000_000,
    text_lines=1_400_000,
    cached_bytes=1 << 30,
    edges=1_000_000,
    repeats=3,
    log_bytes=2 * 10**9,
    records_per_s=10_000,
)
TINY = Size(
    is_real=False,
    quiet_s=0.3,
    lines_per_s=100,
    latency_s=0.5,
    kills=1,
    ballast_bytes=[10**5],
    words=10_000,
    keys=10_000,
    samples=5,
    events=10_000,
    text_lines=1000,
    cached_bytes=1 << 18,
    edges=20_000,
    repeats=1,
    log_bytes=10**7,
    records_per_s=200,
)
