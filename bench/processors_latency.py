"""From a line's sending to its committed output, through one shuffle."""

from collections.abc import Iterator
from pathlib import Path

from backlog import INPUT, OUTPUT
from figures import Figure, percentiles
from fleet import UNLIMITED, processors
from server import BenchmarkError
from sizes import Size
from topics import Topic
from traffic import steady_traffic

SHARDS = 2
# librdkafka's default, and a request for each line.
LINGERS_MS = (5, 0)


def measure(source: Topic, output: Topic, size: Size, linger_ms: int) -> str:
    with steady_traffic(source, output, size.lines_per_s, linger_ms) as traffic:
        traffic.latencies(size.quiet_s)
        return percentiles(traffic.latencies(size.latency_s))


def latency(binary: Path, size: Size) -> Iterator[Figure]:
    for linger_ms in LINGERS_MS if size.is_real else LINGERS_MS[:1]:
        yield from latency_with(binary, size, linger_ms)


def latency_with(binary: Path, size: Size, linger_ms: int) -> Iterator[Figure]:
    name = f"Latency at {size.lines_per_s:,} lines/s, `linger.ms={linger_ms}`"
    for count, who in [(1, "one processor"), (2, "two processors")]:
        with processors(binary, [UNLIMITED] * count) as fleet:
            source, output = Topic(fleet.servers, INPUT, SHARDS), Topic(fleet.servers, OUTPUT, SHARDS)
            fleet.deploy_word_count(SHARDS)
            fleet.settle(size, owners=count)
            shuffle = source.sibling(".shuffle")
            before = shuffle.stable_offsets()
            result = measure(source, output, size, linger_ms)
            if any(now == then for now, then in zip(shuffle.stable_offsets(), before, strict=True)):
                raise BenchmarkError("a shard got nothing through the shuffle")
            yield f"{name}, {who}", result
    with processors(binary, []) as fleet:
        source = Topic(fleet.servers, INPUT, SHARDS)
        yield f"{name}, producer to consumer with no job", measure(source, source, size, linger_ms)
