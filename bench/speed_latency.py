"""From a line's sending to its committed output, through one shuffle."""

from collections.abc import Iterator

from backlog import INPUT, OUTPUT
from disk import wait_until_calm
from figures import PERCENTILES, percentiles
from fleet import UNLIMITED, processors
from report import Chart, Table
from server import BenchmarkError
from setting import Setting
from sizes import Size
from topics import Topic
from traffic import steady_traffic

SHARDS = 2
# librdkafka's default.
LINGER_MS = 5


def measure(source: Topic, output: Topic, size: Size) -> list[str]:
    with steady_traffic(source, output, size.lines_per_s, LINGER_MS) as traffic:
        traffic.latencies(size.quiet_s)
        return percentiles(traffic.latencies(size.latency_s))


def latency(setting: Setting) -> Iterator[Table | Chart]:
    size, rows = setting.size, []
    for count, brokers in [(1, "One broker"), (3, "Three brokers")]:
        with processors(setting.binary, [UNLIMITED], count) as fleet:
            source, output = Topic(fleet.servers, INPUT, SHARDS), Topic(fleet.servers, OUTPUT, SHARDS)
            fleet.deploy_word_count(SHARDS)
            fleet.settle(size, owners=1)
            if size.is_real:
                wait_until_calm(setting.folder)
            shuffle = source.sibling(".shuffle")
            before = shuffle.stable_offsets()
            rows.append([f"{brokers}, through the job", *measure(source, output, size)])
            if any(now == then for now, then in zip(shuffle.stable_offsets(), before, strict=True)):
                raise BenchmarkError("a shard got nothing through the shuffle")
            bare = Topic(fleet.servers, "bare", SHARDS)
            rows.append([f"{brokers}, producer to consumer with no job", *measure(bare, bare, size)])
    yield Table("latency", ["Path", *PERCENTILES], rows)
