"""Measures how fast brokers start and fail over, whether load unseats their leaders, and what they cost when idle."""

import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from confluent_kafka import KafkaError, Producer

from brokers import brokers
from figures import Figure, spread
from nodes import wait_until
from options import read_options
from server import CORES, PATIENCE_S, BenchmarkError, progress, run_or_explain
from topics import Topic
from writer import Writer

NODES = 3
# Two for each node to lead.
PARTITIONS = 2 * NODES


@dataclass
class Size:
    rounds: int
    idle_partitions: int
    # How long a steady state is watched.
    watch_s: float
    # How long a cluster must be without an election to count as settled.
    quiet_s: float


FULL = Size(rounds=6, idle_partitions=1000, watch_s=30, quiet_s=3)
TINY = Size(rounds=1, idle_partitions=10, watch_s=1, quiet_s=0.5)


def time_first_acknowledgement(binary: Path, count: int) -> float:
    started = time.perf_counter()
    with brokers(binary, count) as cluster:
        # A client that is refused backs off, one that has not looked its topic up waits for a scan, and an idempotent
        # one sleeps before it asks for its id. All would be the client's time.
        wait_until("the ports are open", lambda: all(node.is_listening() for node in cluster.nodes), every_s=0.002)
        producer = Producer({"bootstrap.servers": cluster.servers, "acks": "all", "linger.ms": 0, "log_level": 2})
        producer.list_topics("first", PATIENCE_S)
        outcomes: list[KafkaError | None] = []
        producer.produce("first", b"1", on_delivery=lambda error, _: outcomes.append(error))
        while not outcomes and time.perf_counter() - started < PATIENCE_S:
            producer.poll(0.001)
        if outcomes != [None]:
            raise BenchmarkError(f"the first record was not acknowledged: {outcomes or 'timed out'}")
        return time.perf_counter() - started


def start(binary: Path, size: Size) -> Iterator[Figure]:
    for count, who in [(1, "one broker"), (NODES, "three founders")]:
        times = [time_first_acknowledgement(binary, count) for _ in range(size.rounds)]
        yield f"First acknowledgement after start, {who}", spread(times)


def failover(binary: Path, size: Size) -> Iterator[Figure]:
    with brokers(binary, NODES) as cluster:
        cluster.settle(size.quiet_s)
        writer = Writer(Topic(cluster.servers, "steady", PARTITIONS))
        for fault, name in [(signal.SIGKILL, "kill -9"), (signal.SIGTERM, "SIGTERM")]:
            pauses = []
            for number in range(size.rounds):
                cluster.settle(size.quiet_s)
                # The client has yet to learn where the leaders went after the last round.
                writer.write_for(size.quiet_s)
                writer.take_longest_pause()
                leaders = writer.producer.list_topics("steady", PATIENCE_S).topics["steady"].partitions
                victim = cluster.nodes[leaders[number % PARTITIONS].leader - 1]
                writer.write_for(0.5)
                victim.process.send_signal(fault)
                while victim.process.poll() is None:
                    writer.write_for(0.05)
                writer.write_for(size.quiet_s)
                pauses.append(writer.take_longest_pause())
                victim.start()
            yield f"Pause in writes at {name} of a leader", spread(pauses)
        writer.check()


def saturation(binary: Path, size: Size) -> Iterator[Figure]:
    with brokers(binary, NODES) as cluster:
        cluster.settle(size.quiet_s)
        writer = Writer(Topic(cluster.servers, "steady", PARTITIONS))
        cluster.settle(size.quiet_s)
        before = cluster.elections()
        with ExitStack() as spinners:
            for _ in range(2 * CORES):
                spinner = spinners.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
                spinners.callback(spinner.kill)
            writer.write_for(size.watch_s)
        yield f"Elections in {size.watch_s} s with every core saturated", str(cluster.elections() - before)
        writer.check()


def idle(binary: Path, size: Size) -> Iterator[Figure]:
    with brokers(binary, 1) as cluster:
        cluster.settle(size.quiet_s)
        yield "Memory of an idle broker", f"{cluster.nodes[0].resident_mib():.0f} MiB"
    with brokers(binary, NODES) as cluster:
        cluster.settle(size.quiet_s)
        topic = Topic(cluster.servers, "many", size.idle_partitions)
        cluster.settle(size.quiet_s)
        # Each partition gets one record, and then the clients go.
        Writer(topic).check()
        del topic
        cluster.settle(size.quiet_s)
        started, before = time.perf_counter(), [node.cpu_seconds() for node in cluster.nodes]
        time.sleep(size.watch_s)
        used = max(node.cpu_seconds() - earlier for node, earlier in zip(cluster.nodes, before, strict=True))
        name = f"{size.idle_partitions:,} idle partitions on each of three nodes"
        yield f"{name}: CPU", f"{used / (time.perf_counter() - started):.1%} of a core"
        yield f"{name}: memory", f"{max(node.resident_mib() for node in cluster.nodes):.0f} MiB"


def main() -> None:
    parts = {part.__name__: part for part in [start, failover, saturation, idle]}
    options = read_options(__doc__, parts)
    binary = options.binary()
    figures: list[Figure] = []
    for name in options.parts:
        progress(f"Measuring {name}")
        figures += parts[name](binary, TINY if options.is_tiny else FULL)
    print(f"\n{CORES} cores. No acknowledged record was lost or repeated.\n")
    for name, result in figures:
        print(f"{name:<56}{result}")


if __name__ == "__main__":
    run_or_explain(main)
