"""Parquet files pass between Trift and DuckDB."""

import random
import subprocess

import duckdb
import pytest
from conftest import TRIFT

COLUMNS = """id BIGINT, name STRING, price DECIMAL(10, 2), ratio DOUBLE, yes BOOLEAN, `day` DATE, seen TIMESTAMP(6),
  tags ARRAY<INT>, owner ROW<age INT, town STRING>, scores MAP<STRING, INT>, kind INT"""
ROWS = """SELECT n::INT AS ID, CASE WHEN n % 7 > 0 THEN 'é' || n END AS name, (n / 4)::DECIMAL(10, 2) AS price,
  n / 3 AS ratio, n % 2 = 0 AS yes, DATE '2026-01-01' + (n % 400)::INT AS day,
  TIMESTAMP '1969-12-31 23:59:59' + to_microseconds(n * 1001) AS seen, [n, NULL, 1]::INT[] AS tags,
  {'town': 't' || n, 'age': n::INT} AS owner, MAP {'a': n::INT} AS scores, (n % 3)::INT AS kind FROM range(3000) t(n)"""


def table(name, partitions=""):
    options = f"'connector' = 'filesystem', 'path' = '{name}', 'format' = 'parquet'"
    return f"CREATE TABLE {name} ({COLUMNS}) {partitions} WITH ({options});"


@pytest.mark.parametrize("codec", ["snappy", "zstd", "gzip", "lz4", "uncompressed"])
def test_every_value_survives_a_way_there_and_back(run, tmp_path, codec):
    duckdb.sql(f"COPY ({ROWS}) TO '{tmp_path}/theirs' (FORMAT parquet, COMPRESSION {codec}, PARTITION_BY kind)")
    by_kind = "PARTITIONED BY (kind)"
    run(f"{table('theirs', by_kind)} {table('ours', by_kind)} INSERT INTO ours SELECT * FROM theirs")
    ours = duckdb.sql(f"SELECT * FROM read_parquet('{tmp_path}/ours/*/*', hive_partitioning = true) ORDER BY id")
    assert ours.fetchall() == duckdb.sql(ROWS).fetchall()


def test_a_damaged_file_never_crashes_a_run(tmp_path):
    duckdb.sql(f"COPY ({ROWS} LIMIT 20) TO '{tmp_path}/t' (FORMAT parquet, COMPRESSION uncompressed)")
    (tmp_path / "job.sql").write_text(f"{table('t')} SELECT * FROM t")
    whole, rng, refused = (tmp_path / "t").read_bytes(), random.Random(0), 0
    for _ in range(100):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        (tmp_path / "t").write_bytes(damaged)
        done = subprocess.run([TRIFT, "run", "job.sql"], cwd=tmp_path, capture_output=True, timeout=60)
        assert done.returncode in (0, 1) and b"panicked" not in done.stderr, done.stderr
        refused += done.returncode
    assert refused > 10
