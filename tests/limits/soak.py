"""Runs three brokers and two processors under steady traffic, and fails unless what they hold stays flat."""

import argparse
import csv
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, NewTopic, ResourceType

import bench_path  # noqa: F401
from brokers import Cluster, brokers
from fleet import Fleet
from nodes import Node, free_addresses, supervised, wait_until
from patience import patiently
from server import PATIENCE_S, BenchmarkError, build_release, progress, run_or_explain
from soak_gauges import GAUGES
from soak_orders import JOBS, ORDERS_A_TICK, PARTITIONS, Orders
from soak_visitors import PRODUCERS_A_VISIT, Visitors

SAMPLE_S = 5
# A budget that the warm-up fills. The default, half the machine, would take days at this rate.
MEMORY_MIB = 64

BY_SIZE = {"segment.bytes": str(1 << 20), "retention.bytes": str(4 << 20)}
BY_TIME = {"segment.ms": "30000", "retention.ms": "300000"}
# A changelog keeps a deletion for a day, and so with ever new keys it is flat only from the second day.
COMPACTED = {"cleanup.policy": "compact", "segment.ms": "60000", "delete.retention.ms": "120000"}


def prepare(cluster: Cluster, processor: Node) -> None:
    admin = AdminClient({"bootstrap.servers": cluster.servers, "log_level": 2})
    topics = [NewTopic(name, PARTITIONS, config=BY_SIZE) for name in ("orders", "payments")]
    topics += [NewTopic(name, 1, config=BY_TIME) for name in ("paid", "once")]
    topics += [NewTopic(name, 1, config=COMPACTED) for name in ("shop_totals", "notes")]
    for created in admin.create_topics(topics).values():
        created.result(PATIENCE_S)
    for name, script in JOBS.items():
        processor.request("PUT", f"/v1/jobs/{name}", script.encode())

    def jobs_run() -> bool:
        return all(job["status"] == "running" for job in processor.request("GET", "/v1/jobs")["jobs"])

    wait_until("the jobs run", jobs_run, every_s=0.5)
    entries = [ConfigEntry(*setting, incremental_operation=AlterConfigOpType.SET) for setting in COMPACTED.items()]
    for name in admin.list_topics(timeout=PATIENCE_S).topics:
        if name.endswith(".changelog"):
            resource = ConfigResource(ResourceType.TOPIC, name, incremental_configs=entries)
            admin.incremental_alter_configs([resource])[resource].result(PATIENCE_S)


def repeat(chores: Sequence[tuple[Callable[[int], None], float]], seconds: float) -> Counter[str]:
    """Does each chore at its interval, on a thread of its own, until the time is up or one fails. Counts them."""
    done, stop = Counter[str](), threading.Event()

    def keep_doing(chore: Callable[[int], None], every_s: float) -> None:
        due = time.monotonic()
        try:
            while not stop.wait(max(0.0, due - time.monotonic())):
                patiently(lambda: chore(done[chore.__name__]))
                done[chore.__name__] += 1
                # It makes up for a short stall only, so that a long one brings no burst.
                due = max(due + every_s, time.monotonic() - 10)
        finally:
            stop.set()

    with ThreadPoolExecutor(len(chores)) as pool:
        running = [pool.submit(keep_doing, *chore) for chore in chores]
        try:
            stop.wait(seconds)
        finally:
            stop.set()
    for chore in running:
        chore.result()
    return done


def soak(cluster: Cluster, processors: list[Node], minutes: float, record: Callable[[list[object]], object]) -> None:
    nodes, started = [*cluster.nodes, *processors], time.monotonic()
    orders, visitors = Orders(cluster.servers), Visitors(cluster, processors)
    samples = defaultdict[tuple[str, str], list[float]](list)

    def sample(_: int) -> None:
        for node in nodes:
            node.check_alive()
            values = [gauge.read(node) for gauge in GAUGES]
            record([round(time.monotonic() - started), node.home.name, *(round(value, 1) for value in values)])
            for gauge, value in zip(GAUGES, values, strict=True):
                samples[node.home.name, gauge.name].append(value)

    def trade(turn: int) -> None:
        orders.tick()
        if orders.ticks % 30 == 13:
            orders.check(processors[turn % len(processors)])

    while orders.ticks < 8:
        orders.tick()
    orders.check(processors[0])
    chores = [(sample, SAMPLE_S), (trade, 1), (visitors.producer_ids, 2), (visitors.reads, 1), (visitors.group, 5)]
    done = repeat([*chores, (visitors.follower, 5), (visitors.topic, 20), (visitors.query, 20)], minutes * 60)
    orders.paid.close()

    print(f"{orders.ticks * ORDERS_A_TICK:,} orders in {minutes:g} minutes, and {orders.checks} checks of the answers")
    print(f"{done['producer_ids'] * PRODUCERS_A_VISIT:,} producer ids, {done['group']} groups, {done['topic']} topics,")
    print(f"{done['reads']:,} reads, {done['follower']} followers and {done['query']} queries came and went")
    print(f"The servers used {sum(node.cpu_seconds() for node in nodes) / (time.monotonic() - started):.2f} cores\n")
    print(f"{'':12}" + "".join(f"{gauge.name:>20}" for gauge in GAUGES))
    for name in (node.home.name for node in nodes):
        cells = ("{:.1f} -> {:.1f}".format(*gauge.levels(samples[name, gauge.name])) for gauge in GAUGES)
        print(f"{name:12}" + "".join(f"{cell:>20}" for cell in cells))
    keys = [(node.home.name, gauge) for node in nodes for gauge in GAUGES]
    if grown := [f"{name}: {gauge.name}" for name, gauge in keys if not gauge.is_flat(samples[name, gauge.name])]:
        raise BenchmarkError("not flat: " + "; ".join(grown))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trift", type=Path, help="a binary to run (default: build the release binary)")
    parser.add_argument("--minutes", type=float, default=60, help="of which the first third is the warm-up")
    parser.add_argument("--samples", type=Path, default=Path("/dev/null"), help="a CSV file for every sample")
    args = parser.parse_args()
    binary = args.trift.resolve() if args.trift else build_release()
    with brokers(binary, 3) as cluster, tempfile.TemporaryDirectory(prefix="trift-soak-") as folder:
        wait_until("the brokers are ready", lambda: all(node.is_ready() for node in cluster.nodes))
        fleet, free = Fleet(cluster.servers), free_addresses()
        with supervised(fleet.nodes), args.samples.open("w", buffering=1) as file:
            command = [str(binary), "processor", "--brokers", cluster.servers, "--memory-mib", str(MEMORY_MIB)]
            for number in (1, 2):
                fleet.nodes.append(Node(command, Path(folder) / f"processor-{number}", cluster.servers, next(free)))
            wait_until("the processors know one another", fleet.is_acquainted, every_s=0.5)
            prepare(cluster, fleet.nodes[0])
            progress(f"Soaking for {args.minutes:g} minutes")
            table = csv.writer(file)
            table.writerow(["second", "process", *(gauge.name for gauge in GAUGES)])
            soak(cluster, fleet.nodes, args.minutes, table.writerow)


if __name__ == "__main__":
    run_or_explain(main)
