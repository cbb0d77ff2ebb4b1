"""From `kill -9` on one of two processors until every shard's output has resumed."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from backlog import INPUT, JOB_ROUTE, OUTPUT
from figures import Figure, spread
from fleet import UNLIMITED, Fleet, processors
from nodes import wait_until
from server import BenchmarkError
from sizes import Size
from topics import Topic
from traffic import Traffic, steady_traffic

SHARDS = 4
# The lines of this long have words for every shard, from every partition.
PROBE_S = 0.1
VALUE_BYTES = 2000
# The aggregate stores each value, and so does its view.
COPIES = 2

BALLAST = """
CREATE TABLE noise (id BIGINT, payload BYTES) WITH (
  'connector' = 'datagen', 'rows-per-second' = '1000000000', 'fields.payload.length' = '{width}',
  'fields.id.kind' = 'sequence', 'fields.id.start' = '1', 'fields.id.end' = '{rows}');
CREATE MATERIALIZED VIEW ballast AS SELECT id, MAX(payload) AS payload FROM noise GROUP BY id;
CREATE MATERIALIZED VIEW loaded AS SELECT COUNT(*) AS total FROM ballast;
"""


def sample_ballast(fleet: Fleet, rows: int, samples: int) -> list[Any]:
    keys = range(1, rows + 1, max(1, rows // samples))
    return [fleet.get(f"{JOB_ROUTE}/views/ballast/{key}") for key in keys]


def load_ballast(fleet: Fleet, rows: int) -> None:
    def loaded() -> int:
        return sum(row["total"] for row in fleet.get(f"{JOB_ROUTE}/views/loaded")["rows"])

    while (before := loaded()) < rows:
        wait_until("more state has been loaded", lambda: loaded() > before, every_s=0.5)


def state_bytes(changelog: Topic) -> int:
    """The live keys and values, which a folder's size would overstate by its journal and its old versions."""
    sizes = {}
    for message in changelog.committed_records():
        key, value = message.key() or b"", message.value()
        sizes[message.partition(), key] = 0 if value is None else len(key) + len(value)
    return sum(sizes.values())


def time_kill(fleet: Fleet, traffic: Traffic, of_leader: bool) -> float:
    members = fleet.members()
    victim = next(node for node in fleet.nodes if members[node.http]["is_leader"] == of_leader)
    killed_at = time.perf_counter()
    victim.process.kill()
    resumed_at = max(traffic.finish_times(traffic.next_lines(PROBE_S)))
    victim.process.wait()
    victim.start()
    return resumed_at - killed_at


def failover(binary: Path, size: Size) -> Iterator[Figure]:
    for ballast_bytes in size.ballast_bytes:
        rows = ballast_bytes // (COPIES * VALUE_BYTES)
        with processors(binary, [UNLIMITED] * 2) as fleet:
            source, output = Topic(fleet.servers, INPUT, SHARDS), Topic(fleet.servers, OUTPUT, SHARDS)
            fleet.deploy_word_count(SHARDS, BALLAST.format(rows=rows, width=VALUE_BYTES) if rows else "")
            fleet.settle(size, owners=2)
            if rows:
                load_ballast(fleet, rows)
                fleet.settle(size, owners=2)
            sample = sample_ballast(fleet, rows, size.samples)
            pauses: dict[bool, list[float]] = {}
            with steady_traffic(source, output, size.lines_per_s) as traffic:
                for number in range(size.kills):
                    traffic.latencies(size.quiet_s)
                    of_leader = number % 2 == 0
                    pauses.setdefault(of_leader, []).append(time_kill(fleet, traffic, of_leader))
                    fleet.settle(size, owners=2)
            if sample_ballast(fleet, rows, size.samples) != sample:
                raise BenchmarkError("rows of the view `ballast` changed in the failovers")
            state = f"{state_bytes(source.sibling('.changelog')) / 1e6:,.1f} MB of state"
        for of_leader, seconds in pauses.items():
            victim = "the leader" if of_leader else "the other node"
            yield f"All output resumes after `kill -9` of {victim}, {state}", spread(seconds)
