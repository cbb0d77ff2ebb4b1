"""A broker's rates and latency with `acks=all`, beside those of its disk."""

import os
import socket
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import psutil

from brokers import brokers
from disk import append_rate, paced_latencies, wait_until_calm
from figures import PERCENTILES, percentiles
from log_latency import BURSTS_PER_S, latencies
from log_load import IN_FLIGHT, RECORD_BYTES, Load
from nodes import wait_until
from report import Chart, Table
from server import CORES, PATIENCE_S
from setting import Setting
from topics import Topic

# Each has the records of a batch and the partitions. The second has the batches of Java's client.
SHAPES = [(1000, CORES), (16, CORES), (16, 10 * CORES), (1000, 1)]


@dataclass
class Subject:
    servers: str
    # Empty if they are not known.
    processes: list[psutil.Process]

    def cpu_seconds(self) -> float:
        return float(sum(sum(process.cpu_times()[:2]) for process in self.processes))

    @contextmanager
    def topic(self, partitions: int) -> Iterator[Topic]:
        topic = Topic(self.servers, f"trift-bench-{uuid.uuid4()}", partitions)
        try:
            yield topic
        finally:
            topic.admin.delete_topics([topic.name])[topic.name].result(PATIENCE_S)

    def time(self, load: Load, work: Callable[[socket.socket, int], None]) -> tuple[float, str]:
        """Bytes a second, and the brokers' CPU seconds for a gigabyte."""
        os.sync()
        started, before = time.perf_counter(), self.cpu_seconds()
        load.on_each_partition(work)
        rate, cpu = load.bytes / (time.perf_counter() - started), (self.cpu_seconds() - before) / load.bytes * 1e9
        return rate, f"{cpu:.2f}" if self.processes else ""


@contextmanager
def subject_of(setting: Setting, count: int) -> Iterator[Subject]:
    if setting.given_brokers:
        yield Subject(setting.given_brokers, [psutil.Process(pid) for pid in setting.given_pids])
        return
    with brokers(setting.binary, count) as cluster:
        wait_until("the brokers are ready", lambda: all(node.is_ready() for node in cluster.nodes))
        yield Subject(cluster.servers, [node.process for node in cluster.nodes])


def rates(setting: Setting, count: int, records_a_batch: int, partitions: int) -> list[str]:
    with subject_of(setting, count) as subject, subject.topic(partitions) as topic:
        replicas = len(topic.admin.list_topics(topic.name, PATIENCE_S).topics[topic.name].partitions[0].replicas)
        # Small batches are slower.
        total = setting.size.log_bytes // (1 if records_a_batch > 100 else 4) // replicas
        load = Load(topic, records_a_batch, total)
        # No broker can put more in one sync than its client has in flight.
        disk, disk_cpu = append_rate(setting.folder, total * replicas, IN_FLIGHT * len(load.batch), partitions)
        (written, write_cpu), (read, read_cpu) = subject.time(load, load.write), subject.time(load, load.read)
    shape = [str(replicas), str(partitions), f"{records_a_batch * RECORD_BYTES // 1000:,} kB"]
    disk_mb, written_mb, read_mb = (f"{rate / 1e6:,.0f}" for rate in (disk, written, read))
    return [
        *shape,
        disk_mb,
        f"{disk_cpu:.2f}",
        written_mb,
        f"{written * replicas / disk:.0%}",
        write_cpu,
        read_mb,
        read_cpu,
    ]


def log_latency(setting: Setting) -> Table:
    size = setting.size
    with subject_of(setting, 1) as subject, subject.topic(1) as topic:
        if size.is_real:
            wait_until_calm(setting.folder)
        rows = [[f"Producer to consumer at {size.records_per_s:,} records/s", *percentiles(latencies(topic, size))]]
    syncs = paced_latencies(setting.folder, 1000, BURSTS_PER_S, size.latency_s)
    return Table(
        "log-latency", ["Path", *PERCENTILES], [*rows, ["The disk: append 1 kB and sync", *percentiles(syncs)]]
    )


def log(setting: Setting) -> Iterator[Table | Chart]:
    yield log_latency(setting)
    cases = [(1, *shape) for shape in SHAPES] + ([] if setting.given_brokers else [(3, 1000, 3)])
    header = ["Replicas", "Partitions", "Batch", "Disk, MB/s", "CPU s/GB", "Produce, MB/s", "Of the disk's rate"]
    yield Table("log", [*header, "CPU s/GB", "Consume, MB/s", "CPU s/GB"], [rates(setting, *case) for case in cases])
