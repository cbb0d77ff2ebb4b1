"""Faults of the network. Packets vanish, and no connection is closed."""

import time

from ..history import now
from ..lab.network import CLIENTS, Link, both_ways, links
from ..lab.node import Node
from .burst import Burst, Fault, names


def addresses(nodes: list[Node]) -> list[str]:
    return [node.address for node in nodes]


def cut(burst: Burst, broken: list[Link], detail: str) -> Fault:
    seconds = burst.duration() + 0.5

    def fault() -> str:
        with burst.cluster.network.cut(broken):
            time.sleep(seconds)
        return detail

    return fault


def isolate(burst: Burst) -> Fault:
    node = burst.random.choice(burst.nodes)
    return cut(burst, burst.cluster.network.around([node.address]), node.name)


def split(burst: Burst) -> Fault:
    """A minority of the brokers, perhaps with a processor, against the rest. The clients reach both sides."""
    brokers, random = burst.cluster.brokers, burst.random
    few = random.sample(brokers, random.randint(1, (len(brokers) - 1) // 2))
    few += random.sample(burst.cluster.processors, random.randint(0, 1))
    rest = [node for node in burst.nodes if node not in few]
    return cut(burst, both_ways(addresses(few), addresses(rest)), f"{names(few)} from the other nodes")


def one_way(burst: Burst) -> Fault:
    node, *others = burst.random.sample(burst.nodes, len(burst.nodes))
    candidates = [CLIENTS, *addresses(others)]
    far = burst.random.sample(candidates, burst.random.randint(1, len(candidates)))
    if burst.random.random() < 0.5:
        return cut(burst, links([node.address], far), f"{node.name} is not heard by {far}")
    return cut(burst, links(far, [node.address]), f"{node.name} does not hear {far}")


def bridge(burst: Burst) -> Fault:
    """Two sides that do not reach each other, and one broker that reaches both."""
    middle, *brokers = burst.random.sample(burst.cluster.brokers, len(burst.cluster.brokers))
    ends = brokers + burst.random.sample(burst.cluster.processors, len(burst.cluster.processors))
    left, right = ends[::2], ends[1::2]
    detail = f"only {middle.name} joins {names(left)} to {names(right)}"
    return cut(burst, both_ways(addresses(left), addresses(right)), detail)


def outage(burst: Burst) -> Fault | None:
    """One node falls silent, and stays so until every client and job has made progress without it."""
    if not burst.is_empty:
        return None
    burst.is_closed = True
    scene, network, random = burst.scene, burst.cluster.network, burst.random
    node = random.choice(burst.expendable_brokers() if random.random() < 0.75 else burst.cluster.processors)
    is_paused = random.random() < 0.5

    def fault() -> str:
        with network.cut([] if is_paused else network.around([node.address])):
            if is_paused:
                node.pause()
            since = now()
            scene.wait("during an outage", lambda: scene.clients.behind(since, without_address=node.address))
            node.resume()
        return f"{node.name} is {'paused' if is_paused else 'cut off'}"

    return fault
