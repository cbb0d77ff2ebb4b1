"""Runs one job at its usual size, and with ten times the records, keys, partitions and groups. It checks every answer,
and fails if CPU time or memory grows faster than the work."""

import argparse
import tempfile
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import bench_path  # noqa: F401
from brokers import brokers
from frames import Api, array, ask, blob, connect, fields, frame, i16, i32, i64, string, text_at
from nodes import Node, free_addresses, supervised, wait_until
from patience import patiently
from server import BenchmarkError, build_release, run_or_explain
from topics import Topic

RECORDS_A_WINDOW = 1000
JOB = """
SET 'trift.shards' = '2';
SET 'trift.idle-timeout' = '0';
CREATE TABLE events (k INT, n BIGINT, ts AS TO_TIMESTAMP_LTZ(n, 3), WATERMARK FOR ts AS ts)
  WITH ('connector' = 'kafka', 'topic' = 'events', 'format' = 'json');
CREATE MATERIALIZED VIEW totals AS SELECT k, COUNT(*) AS hits, SUM(n) AS total FROM events WHERE k >= 0 GROUP BY k;
CREATE MATERIALIZED VIEW windows AS SELECT COUNT(*) AS cells, SUM(total) AS total FROM (
  SELECT SUM(n) AS total FROM TABLE(TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '1' SECOND))
  GROUP BY MOD(k, 100), window_start, window_end);
"""


@dataclass
class Size:
    records: int = 300_000
    keys: int = 20_000
    partitions: int = 20
    groups: int = 100
    memory_mib: int = 128


USUAL = Size()
# Each with how many times the usual memory it may take. More records add no state, and only fill buffers.
LARGER = {
    "records": (replace(USUAL, records=10 * USUAL.records), 2),
    "keys": (replace(USUAL, keys=10 * USUAL.keys), 10),
    "partitions": (replace(USUAL, partitions=10 * USUAL.partitions), 10),
    "groups": (replace(USUAL, groups=10 * USUAL.groups), 10),
    "all": (Size(10 * USUAL.records, 10 * USUAL.keys, 10 * USUAL.partitions, 10 * USUAL.groups), 10),
    "all and memory": (Size(*(10 * value for value in astuple(USUAL))), 10),
}
# Ten times the work, and a fifth for the noise of a shared machine.
MOST_CPU_FACTOR = 12


def expect(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise BenchmarkError(f"{what}: {found!r:.300}, not {expected!r:.300}")


def write_events(servers: str, size: Size, text: Path) -> None:
    topic = Topic(servers, "events", size.partitions)
    with text.open("w") as file:
        file.writelines(f'{{"k":{n % size.keys},"n":{n}}}\n' for n in range(size.records))
    topic.fill(text, turn_bytes=16 << 10)
    # One in each partition closes the last window.
    text.write_text(f'{{"k":-1,"n":{2 * size.records}}}\n' * size.partitions)
    topic.fill(text, turn_bytes=1)


def form_group(broker: str, number: int) -> None:
    """One member joins, stays, commits offsets and reads them back. A client library would take a thread for each."""
    group, partitions = string(f"group-{number}"), range(USUAL.partitions)
    with connect(broker) as connection:
        found = ask(connection, frame(Api.FIND_COORDINATOR, 0, group))
    host, end = text_at(found, 6)
    with connect(f"{host}:{fields('i', found, end)[0]}") as connection:
        offer = string("") + string("scale") + array(string("only") + blob(b""))
        joined = ask(connection, frame(Api.JOIN_GROUP, 0, group + i32(1_800_000) + offer))
        expect("the error and generation of a join", fields("hi", joined), (0, 1))
        member = string(text_at(joined, text_at(joined, 6)[1])[0])
        synced = ask(connection, frame(Api.SYNC_GROUP, 0, group + i32(1) + member + array(member + blob(b"all"))))
        expect("an assignment", synced, i16(0) + blob(b"all"))
        offsets = [i32(partition) + i64(number + partition) + string("") for partition in partitions]
        commit = group + i32(1) + member + i64(-1) + array(string("events") + array(*offsets))
        ask(connection, frame(Api.OFFSET_COMMIT, 2, commit))
        asked = group + array(string("events") + array(*map(i32, partitions)))
        stored = array(string("events") + array(*(offset + i16(0) for offset in offsets)))
        expect("a group's offsets", ask(connection, frame(Api.OFFSET_FETCH, 1, asked)), stored)


def check_job(processor: Node, size: Size) -> None:
    views = "/v1/jobs/scale/views"
    processor.request("PUT", "/v1/jobs/scale", JOB.encode())
    windows = [{"cells": 100 * size.records // RECORDS_A_WINDOW, "total": sum(range(size.records))}]

    def are_windows_closed() -> bool:
        return bool(patiently(lambda: processor.request("GET", f"{views}/windows"))["rows"] == windows)

    wait_until(f"the windows add up to {windows}", are_windows_closed, every_s=1)
    rows, cursor = list[object](), ""
    while not rows or cursor:
        page = processor.request(
            "GET", f"{views}/totals?limit=20000&" + (f"cursor={cursor}" if cursor else "fresh=true")
        )
        rows, cursor = [*rows, *page["rows"]], page["next"]
    numbers = (range(key, size.records, size.keys) for key in range(size.keys))
    expect("the totals", rows, [{"k": own[0], "hits": len(own), "total": sum(own)} for own in numbers])


def measure(binary: Path, size: Size) -> dict[str, float]:
    with brokers(binary, 3) as cluster, tempfile.TemporaryDirectory(prefix="trift-scale-") as folder:
        wait_until("the brokers are ready", lambda: all(node.is_ready() for node in cluster.nodes))
        write_events(cluster.servers, size, Path(folder) / "events")
        cluster.settle(quiet_s=2)
        for number in range(size.groups):
            form_group(cluster.nodes[0].kafka, number)
        command = [str(binary), "processor", "--brokers", cluster.servers, "--memory-mib", str(size.memory_mib)]
        processor = Node(command, Path(folder) / "processor", cluster.servers, next(free_addresses()))
        with supervised([processor]):
            wait_until("the processor is ready", processor.is_ready)
            check_job(processor, size)
            return {
                "brokers' CPU s": sum(node.cpu_seconds() for node in cluster.nodes),
                "processor's CPU s": processor.cpu_seconds(),
                "a broker's MiB": max(node.peak_resident_mib() for node in cluster.nodes),
                "processor's MiB": processor.peak_resident_mib(),
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trift", type=Path, help="a binary to run (default: build the release binary)")
    args = parser.parse_args()
    binary = args.trift.resolve() if args.trift else build_release()
    usual, too_much = measure(binary, USUAL), []
    print(f"{'':20}" + "".join(f"{name:>20}" for name in usual))
    print(f"{'usual':20}" + "".join(f"{value:20.1f}" for value in usual.values()), flush=True)
    for case, (size, most_memory_factor) in LARGER.items():
        figures = measure(binary, size)
        print(f"{'10 x ' + case:20}" + "".join(f"{value:20.1f}" for value in figures.values()), flush=True)
        for name, value in figures.items():
            if value > usual[name] * (MOST_CPU_FACTOR if "CPU" in name else most_memory_factor):
                too_much.append(f"{name} with ten times {case}")
    if too_much:
        raise BenchmarkError("it grew faster than the work: " + "; ".join(too_much))


if __name__ == "__main__":
    run_or_explain(main)
