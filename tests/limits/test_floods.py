"""Clients that come in thousands, never finish a request, or never read an answer."""

import json
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest

import bench_path  # noqa: F401
import frames
from capped import KIB, MIB, Capped, flood, table
from nodes import accepts, free_addresses, wait_until
from rest_events import events, first_rows
from server import Server

# The server's own files, and the connections of a processor to its broker.
OTHER_HANDLES = 200


def has_caught_up(server: Capped) -> bool:
    """Whether it has done all that it will do for its clients."""
    before = server.cpu_seconds()
    time.sleep(1)
    server.check_alive()
    return server.cpu_seconds() - before < 0.1


def get(path: str) -> bytes:
    return f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()


def unfinished_post(path: str, size: int) -> bytes:
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {size}\r\n\r\n".encode() + bytes(size - 1)


# The port, how many connect, what each sends, and how many the port may keep.
FLOODS = {
    "silent, Kafka": ("kafka", 12_000, b"", 10_000),
    "silent, Raft": ("raft", 3_000, b"", 256),
    "silent, HTTP": ("http", 9_000, b"", 4096),
    "half a request, Kafka": ("kafka", 1_000, frames.i32(2 * MIB) + bytes(2 * MIB - 1), 1_000),
    "half a large request, Kafka": ("kafka", 100, frames.i32(100 * MIB) + bytes(20 * MIB), 100),
    "half a greeting, Raft": ("raft", 1_000, frames.i32(100 * MIB) + bytes(2 * MIB), 256),
    "half a head, HTTP": ("http", 4_000, b"GET / HTTP/1.1\r\nLong: " + b"a" * 60 * KIB, 4096),
    "an endless head, HTTP": ("http", 4_000, b"GET / HTTP/1.1\r\nLong: " + b"a" * 400 * KIB, 0),
    "half a body, HTTP": ("http", 1_000, unfinished_post("/subjects/s/versions", 2 * MIB), 100),
}


@pytest.mark.parametrize("case", FLOODS)
def test_a_flood_keeps_nobody_out(broker: Capped, case: str) -> None:
    port, connections, request, kept = FLOODS[case]
    with flood(getattr(broker, port), connections, request):
        wait_until("the flood is bounded", lambda: broker.process.num_fds() <= kept + OTHER_HANDLES, every_s=0.5)
        broker.check_serves_others()
    wait_until("the connections are closed", lambda: broker.process.num_fds() < OTHER_HANDLES, every_s=0.5)


def test_a_flood_keeps_nobody_out_of_a_gateway(dev: Capped, binary: Path) -> None:
    address = next(free_addresses())
    with subprocess.Popen([binary, "gateway", f"http://{dev.http}", "--http-addr", address]) as gateway:
        try:
            wait_until("the gateway listens", lambda: accepts(address))
            with flood(address, 6_000):
                assert Server(dev.process, dev.kafka, address).request("GET", "/v1/jobs") == {"jobs": []}
        finally:
            gateway.kill()


def test_fetchers_that_never_read_keep_nobody_from_fetching(broker: Capped) -> None:
    topic = broker.topic()
    assert broker.produce(topic, [bytes(900 * KIB)] * 70) == []
    with flood(broker.kafka, 200, frames.fetch(topic) * 100):
        wait_until("the broker rests", lambda: has_caught_up(broker))
        with frames.connect(broker.kafka, source="127.0.0.2") as other:
            assert len(frames.ask(other, frames.fetch(topic))) > 900 * KIB


@contextmanager
def wide_view(dev: Capped, rows: int) -> Iterator[tuple[str, str]]:
    """A job and its topic. Each of its view's rows has 100 kB, and changes with each record of its key."""
    topic = dev.topic()
    view = "CREATE MATERIALIZED VIEW v AS SELECT k, COUNT(*) AS n, REPEAT(CAST(k AS STRING), 100000 / "
    with dev.job(table(topic, "k INT") + view + "CHAR_LENGTH(CAST(k AS STRING))) AS text FROM t GROUP BY k") as job:
        change(dev, job, topic, rows)
        yield job, topic


def change(dev: Capped, job: str, topic: str, rows: int) -> None:
    assert dev.produce(topic, [json.dumps({"k": key}).encode() for key in range(rows)]) == []
    path = f"/v1/jobs/{job}/views/v/0?fresh=true"
    wait_until("the job has caught up", lambda: dev.call("GET", path)[0] == 200)


def test_pages_that_are_never_read_are_dropped(dev: Capped) -> None:
    with wide_view(dev, 200) as (job, _), flood(dev.http, 100, get(f"/v1/jobs/{job}/views/v")):
        wait_until("the node rests", lambda: has_caught_up(dev))
        page = dev.request("GET", f"/v1/jobs/{job}/views/v?limit=1000000")
        assert page["next"] and 8 * MIB < len(page["rows"]) * 100_000 < 17 * MIB


def test_followers_that_never_read_are_cut_off(dev: Capped) -> None:
    with wide_view(dev, 100) as (job, topic), ExitStack() as stack:
        path, followers = f"/v1/jobs/{job}/views/v?follow=true", list[socket.socket]()
        # Each falls behind by other changes than the one before it, so that they share none.
        for _ in range(16):
            followers += stack.enter_context(flood(dev.http, 2, get(path)))
            for _ in range(4):
                change(dev, job, topic, 100)
        assert {row["n"] for row in first_rows(dev, path)} == {65}
        crowded = dev.process.num_fds()
        wait_until("the followers are closed", lambda: dev.process.num_fds() <= crowded - 2, every_s=1)


def test_a_node_has_256_followers(dev: Capped) -> None:
    with wide_view(dev, 1) as (job, _), ExitStack() as stack:
        path = f"/v1/jobs/{job}/views/v?follow=true"
        for _ in range(256):
            assert next(stack.enter_context(closing(events(dev, path))))[0] == "row"
        status, text = dev.call("GET", path)
        assert status == 503 and "256 followers" in text
        stack.close()
        wait_until("they are gone", lambda: dev.process.num_fds() < OTHER_HANDLES)
        assert len(first_rows(dev, path)) == 1


def test_a_cluster_runs_16_queries(dev: Capped) -> None:
    sql = table("others", "k INT") + "SELECT COUNT(*) AS n FROM t"
    with ExitStack() as stack:
        for _ in range(16):
            assert next(stack.enter_context(closing(events(dev, "/v1/queries", sql))))[0] == "columns"
        status, text = dev.call("POST", "/v1/queries", sql)
        assert status == 429 and "16 queries" in text


def test_large_scripts_are_planned_a_few_at_a_time(dev: Capped) -> None:
    script = table("others", "k INT") + "CREATE MATERIALIZED VIEW v AS SELECT k FROM t WHERE k IN (0" + ",0" * 200_000
    head = f"PUT /v1/jobs/j?dry_run=true HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(script)}\r\n\r\n"
    with flood(dev.http, 60, (head + script).encode()):
        wait_until("the node rests", lambda: has_caught_up(dev))
