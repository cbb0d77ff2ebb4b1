"""More keys than fit in a processor's memory."""

import random
import signal
import time
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path

import psutil

from cgroups import memory_limit
from figures import Figure
from fleet import UNLIMITED, Fleet, processors
from nodes import Node
from server import PATIENCE_S, BenchmarkError
from sizes import Size

LIMIT_MIB = 512
ROUTE = "/v1/jobs/keys"
# Once every key has had a row, each key at this distance gets a second.
STRIDE = 100
# An odd factor permutes the 32-bit numbers. Keys that came in order would flatter the store.
FACTOR, MODULUS = 2_654_435_761, 1 << 32

JOB = """
CREATE TABLE events (id BIGINT) WITH (
  'connector' = 'datagen', 'rows-per-second' = '1000000000',
  'fields.id.kind' = 'sequence', 'fields.id.start' = '0', 'fields.id.end' = '{last}');
CREATE VIEW numbered AS SELECT id, IF(id < {keys}, id, (id - {keys}) * {stride}) AS n FROM events;
CREATE VIEW named AS SELECT id, 'user-' || CAST(MOD(n * {factor}, {modulus}) AS STRING) AS name FROM numbered;
CREATE MATERIALIZED VIEW totals AS SELECT name, COUNT(*) AS hits, SUM(id) AS ids FROM named GROUP BY name;
CREATE MATERIALIZED VIEW histogram AS SELECT hits, COUNT(*) AS names FROM totals GROUP BY hits;
"""


def was_killed(node: Node) -> bool:
    with suppress(psutil.TimeoutExpired):
        return bool(node.process.wait(5) == -signal.SIGKILL)
    return False


def check_sample(fleet: Fleet, keys: int, samples: int) -> None:
    rng = random.Random(1)
    for number in rng.choices(range(keys), k=samples) + rng.choices(range(0, keys, STRIDE), k=samples):
        ids = [number] if number % STRIDE else [number, keys + number // STRIDE]
        expected = {"name": f"user-{number * FACTOR % MODULUS}", "hits": len(ids), "ids": sum(ids)}
        if (row := fleet.get(f"{ROUTE}/views/totals/{expected['name']}")) != expected:
            raise BenchmarkError(f"the view has {row}, not {expected}")


def run(fleet: Fleet, keys: int, samples: int) -> str:
    node, twice = fleet.nodes[0], len(range(0, keys, STRIDE))
    script = JOB.format(keys=keys, last=keys + twice - 1, stride=STRIDE, factor=FACTOR, modulus=MODULUS)
    expected, histogram, peak = {1: keys - twice, 2: twice}, dict[int, int](), 0.0
    started = changed_at = time.perf_counter()
    try:
        node.request("PUT", ROUTE, script.encode())
        while histogram != expected:
            time.sleep(0.25)
            peak = max(peak, node.peak_resident_mib())
            latest = {row["hits"]: row["names"] for row in fleet.get(f"{ROUTE}/views/histogram")["rows"]}
            if latest != histogram:
                histogram, changed_at = latest, time.perf_counter()
            elif time.perf_counter() - changed_at > PATIENCE_S:
                raise BenchmarkError(f"the keys by their hits stay at {histogram}, not {expected}: {fleet.get(ROUTE)}")
        check_sample(fleet, keys, samples)
    except OSError:
        if not was_killed(node):
            raise
        return f"killed after {changed_at - started:.1f} s and {sum(histogram.values()):,} keys, at {peak:.0f} MiB"
    return f"survived: {changed_at - started:.1f} s, at most {node.peak_resident_mib():.0f} MiB resident"


def memory(binary: Path, size: Size) -> Iterator[Figure]:
    limit = memory_limit(LIMIT_MIB) if size.is_real else nullcontext(UNLIMITED)
    with limit as launcher, processors(binary, [launcher]) as fleet:
        yield f"{size.keys:,} keys in a processor limited to {LIMIT_MIB} MiB", run(fleet, size.keys, size.samples)
