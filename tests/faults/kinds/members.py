"""Nodes that come and go, and jobs that change their number of shards."""

import json
import time

from ..lab.cluster import id_of
from ..lab.node import Node, request
from ..workload.ensemble import JOBS
from .burst import Burst, Fault


def brokers(burst: Burst) -> Fault | None:
    cluster = burst.cluster
    has_room = bool(cluster.vacant(cluster.broker_machines))
    if len(cluster.brokers) > cluster.least_brokers and (not has_room or burst.random.random() < 0.7):
        node = burst.take_broker_with_its_data()
        return remove_broker(burst, node, is_dead=burst.random.random() < 0.5) if node else None
    if not burst.take("replicas"):
        return None

    def fault() -> str:
        node = cluster.new_broker()
        cluster.introduce(node)
        node.start()
        return f"{node.name} joins"

    return fault


def remove_broker(burst: Burst, node: Node, is_dead: bool) -> Fault:
    cluster = burst.cluster

    def is_still_a_member() -> list[str]:
        status = cluster.administer("status", "--output=jsonl")
        listed = json.loads(status.stdout)["nodes"] if status.stdout else []
        if any(str(it["id"]) == id_of(node) and it["state"] == "removed" for it in listed):
            return [f"{node.name} still runs"] if node.is_running() else []
        removal = cluster.administer("remove", id_of(node), "--no-wait")
        time.sleep(0.5)
        return [f"{node.name} is still a member: {status.stdout} {status.stderr} {removal.stderr}"]

    def fault() -> str:
        node.expected_exits.add(1)
        if is_dead:
            node.kill()
        if burst.scene.wait("removing a broker", is_still_a_member):
            cluster.retire(node)
        return f"{node.name} is removed {'dead' if is_dead else 'alive'}"

    return fault


def processors(burst: Burst) -> Fault | None:
    cluster = burst.cluster
    if not burst.take("processors"):
        return None

    def join() -> str:
        node = cluster.new_processor()
        node.start()
        return f"{node.name} joins"

    if len(cluster.processors) == cluster.least_processors:
        return join
    if not (node := burst.take_one(cluster.processors)):
        return None
    is_orderly = burst.random.random() < 0.5

    def leave() -> str:
        if is_orderly:
            node.terminate(burst.scene.patience_s)
        cluster.retire(node)
        return f"{node.name} {'leaves' if is_orderly else 'dies for good'}"

    return leave


def rescale(burst: Burst) -> Fault | None:
    job, node = burst.random.choice(JOBS), burst.random.choice(burst.cluster.processors)
    step = burst.random.randint(1, 2)
    if not burst.take(job):
        return None

    def fault() -> str | None:
        status, text = request(node.address, "GET", f"/v1/jobs/{job}")
        if status != 200:
            return None
        shards = (json.loads(text)["shards"] + step - 1) % 3 + 1
        status, _ = request(node.address, "POST", f"/v1/jobs/{job}/rescale?shards={shards}", timeout_s=15)
        return f"{job} to {shards} shards" if status in (200, 202) else None

    return fault
