"""Records that are too large or too deep, and rows that a job multiplies."""

import gzip
import json
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

import bench_path  # noqa: F401
from capped import CAP_MIB, KIB, MIB, Capped, table
from cgroups import memory_limit
from nodes import wait_until
from server import PATIENCE_S

COLUMNS = "n INT, s STRING, xs ARRAY<INT>, ts TIMESTAMP(3), WATERMARK FOR ts AS ts"


def record(**fields: object) -> bytes:
    return json.dumps({"ts": "2026-01-01 00:00:00", **fields}).encode()


def counted(query: str) -> str:
    return f"CREATE MATERIALIZED VIEW v AS SELECT COUNT(*) AS n FROM ({query});"


@dataclass
class RowLimit:
    """The record of the size inside gives `rows`, and each of those outside a dead letter."""

    statements: str
    make: Callable[[int], bytes]
    inside: int
    outside: list[int]
    named: str
    rows: int = 1


def sized(size: int) -> bytes:
    return record(n=size)


def nested(depth: int) -> str:
    return "[" * depth + "]" * depth


ROWS = {
    "JSON's levels": RowLimit(
        counted("SELECT s FROM t WHERE s <> ''"),
        lambda n: record(s="@").replace(b'"@"', nested(n).encode()),
        255,
        [257, 10_000_000],
        "256",
    ),
    "levels that are searched": RowLimit(
        counted("SELECT s FROM t WHERE JSON_QUERY(s, 'strict $' ERROR ON ERROR) <> ''"),
        lambda n: record(s=nested(n)),
        128,
        [130, 1_000_000],
        "128",
    ),
    "a built string": RowLimit(
        counted("SELECT n FROM t WHERE REPEAT('x', n) <> ''"), sized, 8 * MIB, [8 * MIB + 1, 2_000_000_000], "8 MiB"
    ),
    "a pattern from a column": RowLimit(
        counted("SELECT n FROM t WHERE NOT REGEXP('a', '(?x)b' || REPEAT(' ', n - 5))"),
        sized,
        64 * KIB,
        [64 * KIB + 1, 8 * MIB],
        "64 KiB",
    ),
    "a key": RowLimit(counted("SELECT DISTINCT REPEAT('x', n) FROM t"), sized, 59 * KIB, [61 * KIB, 8 * MIB], "61440"),
    "what a row is ordered by": RowLimit(
        counted("SELECT n FROM t ORDER BY REPEAT('x', n) LIMIT 5"), sized, 1900, [2100, MIB], "2048"
    ),
    "a row in state": RowLimit(
        "CREATE MATERIALIZED VIEW w AS SELECT s FROM t;" + counted("SELECT n FROM t WHERE n < 8388608"),
        lambda n: record(n=n, s="x" * n),
        8 * MIB - 100,
        [8 * MIB + 100, 50 * MIB],
        "8388608",
    ),
    "what UNNEST copies": RowLimit(
        counted("SELECT x FROM t CROSS JOIN UNNEST(xs) AS u (x) WHERE CHAR_LENGTH(s) > x"),
        lambda n: record(s="x" * 64 * KIB, xs=[0] * n),
        1000,
        [1100, 1_000_000],
        "67108864",
        rows=1000,
    ),
    "a sink's record": RowLimit(
        table("sink", "s STRING", "sink") + "INSERT INTO sink SELECT REPEAT('x', n) FROM t;"
        "CREATE MATERIALIZED VIEW v AS SELECT COUNT(s) AS n FROM sink;",
        sized,
        1_000_000,
        [MIB + 100, 8 * MIB],
        "max.message.bytes",
    ),
}


def check_letters(dev: Capped, job: str, count: int, named: str) -> None:
    reasons = [letter["reason"] for letter in dev.request("GET", f"/v1/jobs/{job}/dead-letters")["dead_letters"]]
    assert len(reasons) == count and all(named in reason for reason in reasons), reasons


@pytest.mark.parametrize("case", ROWS)
def test_a_row_beyond_a_limit_is_a_dead_letter(dev: Capped, case: str) -> None:
    limit, topic = ROWS[case], dev.topic()
    assert dev.produce(topic, map(limit.make, [*limit.outside, limit.inside])) == []
    with dev.job(table(topic, COLUMNS) + limit.statements) as job:
        dev.rows(job)
        check_letters(dev, job, len(limit.outside), limit.named)
        assert dev.rows(job) == [{"n": limit.rows}]


def varint(number: int) -> bytes:
    """Avro's, of a number that is not negative."""
    rest = number << 1
    groups = [rest >> shift & 0x7F for shift in range(0, max(rest.bit_length(), 1), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


LINK = {"type": "record", "name": "link", "fields": [{"name": "next", "type": ["null", "link"]}]}
DECIMAL = {"type": "bytes", "logicalType": "decimal", "precision": 5}
# A field's type, its column's, its bytes for a size, the sizes inside and outside, and a word of the refusal.
AVRO: dict[str, tuple[object, str, Callable[[int], bytes], int, int, str]] = {
    "levels": (LINK, "", lambda n: b"\2" * n + b"\0", 100, 10_000_000, "256"),
    "items": (
        {"type": "array", "items": "null"},
        ", f ARRAY<INT>",
        lambda n: varint(n) + b"\0",
        1000,
        1 << 60,
        "far more values",
    ),
    "a decimal": (DECIMAL, ", f DECIMAL(5, 0)", lambda n: varint(n) + bytes(n), 512, 10_000_000, "512"),
}


@pytest.mark.parametrize("case", AVRO)
def test_an_avro_value_beyond_a_limit_is_a_dead_letter(dev: Capped, case: str) -> None:
    (kind, column, make, inside, outside, named), topic = AVRO[case], dev.topic()
    schema = {"type": "record", "name": "r", "fields": [{"name": "f", "type": kind}, {"name": "n", "type": "int"}]}
    id_ = dev.request("POST", "/subjects/s/versions", json.dumps({"schema": json.dumps(schema)}).encode())["id"]
    assert dev.produce(topic, [id_.to_bytes(5) + make(size) + varint(7) for size in (outside, inside)]) == []
    script = table(topic, f"n INT{column}", format_="avro-confluent") + "CREATE MATERIALIZED VIEW v AS SELECT * FROM t"
    with dev.job(script) as job:
        assert [row["n"] for row in dev.rows(job)] == [7]
        check_letters(dev, job, 1, named)


HOP = "TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '1' SECOND, INTERVAL '6' HOUR))"
# Each makes far more than the cap of its records, though little of any one. The answer is a count of rows.
MULTIPLIED: dict[str, tuple[str, Callable[[int], bytes], int, int]] = {
    "a function": (
        "SELECT n FROM t WHERE CHAR_LENGTH(REPEAT('xxxxxxxxxx', n)) > 0",
        lambda _: sized(50_000),
        3000,
        3000,
    ),
    "a literal": ("SELECT n FROM t WHERE COALESCE(s, REPEAT('x', 500000)) <> ''", lambda _: sized(1), 3000, 3000),
    "windows": (f"SELECT n FROM {HOP} WHERE window_start <> ts", lambda _: sized(1), 4000, 4000 * 21_599),
    "a join of wide rows": (
        "SELECT a.n FROM t a JOIN t b ON a.ts = b.ts WHERE a.s <> b.s",
        lambda n: record(s=str(n).ljust(30_000)),
        150,
        150 * 149,
    ),
}


@pytest.mark.parametrize("case", MULTIPLIED)
def test_rows_that_multiply_are_taken_a_few_at_a_time(dev: Capped, case: str) -> None:
    (query, make, records, rows), topic = MULTIPLIED[case], dev.topic()
    assert dev.produce(topic, map(make, range(records))) == []
    with dev.job(table(topic, COLUMNS) + counted(query)) as job:
        assert dev.rows(job) == [{"n": rows}]


def test_a_sink_takes_multiplied_rows_a_few_at_a_time(dev: Capped) -> None:
    topic, sink = dev.topic(), "CREATE TABLE sink (s STRING) WITH ('connector' = 'blackhole');"
    assert dev.produce(topic, [sized(50_000)] * 3000) == []
    script = table(topic, COLUMNS) + sink + "INSERT INTO sink SELECT REPEAT('xxxxxxxxxx', n) FROM t;"
    with dev.job(script + counted("SELECT n FROM t")) as job:
        assert dev.rows(job) == [{"n": 3000}]


def test_wide_generated_rows_come_a_few_at_a_time(dev: Capped) -> None:
    options = ", ".join(f"'fields.{name}.length' = '65536'" for name in "abcde")
    source = f"CREATE TABLE g ({', '.join(f'{name} STRING' for name in 'abcde')}) WITH ('connector' = 'datagen', "
    source += f"'number-of-rows' = '4096', 'rows-per-second' = '1000000', {options});"
    with dev.job(source + counted("SELECT a FROM g WHERE COALESCE(a, b, c, d, e) IS NOT NULL")) as job:
        wait_until("all are counted", lambda: dev.rows(job) == [{"n": 4096}], every_s=0.5)


@pytest.mark.parametrize("codec", ["gzip", "zstd"])
def test_a_job_reads_batches_that_inflate(dev: Capped, codec: str) -> None:
    topic = dev.topic()
    assert dev.produce(topic, [record(s="x" * 2 * MIB)] * 600, codec) == []
    with dev.job(table(topic, COLUMNS) + counted("SELECT ts FROM t")) as job:
        assert dev.rows(job) == [{"n": 600}]


# Each needs all the rows of one key at once. The answer for the size inside is that size.
AT_ONCE: dict[str, tuple[str, Callable[[int], list[bytes]], int, int]] = {
    "one row's partners": (
        "SELECT a.n FROM (SELECT * FROM t WHERE s IS NULL) a JOIN (SELECT * FROM t WHERE s IS NOT NULL) b "
        "ON a.ts = b.ts GROUP BY a.n HAVING MAX(SUBSTRING(b.s, a.n + 1, 1)) = 'x'",
        lambda n: [*(record(n=number) for number in range(n)), record(s="x" * 100_000)],
        600,
        50_000,
    ),
    "a partition of OVER": (
        "SELECT * FROM (SELECT x, RANK() OVER (ORDER BY x) AS r FROM t CROSS JOIN UNNEST(xs) AS u (x)) WHERE r + x > 0",
        lambda n: [record(xs=list(range(start, start + 50_000))) for start in range(0, n, 50_000)],
        200_000,
        5_000_000,
    ),
}


@pytest.mark.parametrize("case", AT_ONCE)
def test_a_job_that_needs_too_much_at_once_fails_alone(dev: Capped, case: str) -> None:
    query, make, inside, outside = AT_ONCE[case]

    @contextmanager
    def fed(size: int) -> Iterator[str]:
        """The last record comes once the job has had the others."""
        topic, (*others, last) = dev.topic(), make(size)
        assert dev.produce(topic, others) == []
        with dev.job(table(topic, COLUMNS) + counted(query)) as job:
            dev.call("GET", f"/v1/jobs/{job}/views/v?fresh=true")
            assert dev.produce(topic, [last]) == []
            yield job

    with fed(outside) as job:
        wait_until("it fails", lambda: "limit of 128 MiB" in dev.call("GET", f"/v1/jobs/{job}")[1], every_s=0.2)
    with fed(inside) as job:
        assert dev.rows(job) == [{"n": inside}]


@pytest.mark.parametrize(("mib", "said"), [(63, '{"n":1}'), (2000, "64 MiB")])
def test_a_compressed_file_has_records_of_64_mib(binary: Path, tmp_path: Path, mib: int, said: str) -> None:
    (tmp_path / "in.gz").write_bytes(gzip.compress(b"x" * MIB) * mib)
    source = "CREATE TABLE t (s STRING) WITH ('connector' = 'filesystem', 'path' = 'in.gz', 'format' = 'raw');"
    (tmp_path / "job.sql").write_text(source + "SELECT COUNT(s) AS n FROM t")
    with memory_limit(CAP_MIB) as launcher:
        command = [*launcher, str(binary), "run", "job.sql", "--output", "jsonl"]
        ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE_S)
    assert said in ran.stdout + ran.stderr and ran.returncode == (mib > 64)
