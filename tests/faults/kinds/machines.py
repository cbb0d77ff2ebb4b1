"""Faults of processes, disks and clocks."""

import time
from collections.abc import Callable
from random import Random

from ..lab import files
from ..lab.node import Node
from .burst import Burst, Fault, names


def outlast(burst: Burst, nodes: list[Node], meanwhile: Callable[[Node], str | None] = lambda _: None) -> Fault:
    """Kills the nodes at the same moment, and starts them again later."""
    seconds = burst.duration()

    def fault() -> str:
        for node in nodes:
            node.pause()
        for node in nodes:
            node.kill()
        done = [text for node in nodes if (text := meanwhile(node))]
        time.sleep(seconds)
        for node in nodes:
            node.start()
        return "; ".join([names(nodes), *done])

    return fault


def kill(burst: Burst) -> Fault | None:
    node = burst.take_one(burst.nodes)
    return outlast(burst, [node]) if node else None


def kill_all(burst: Burst) -> Fault | None:
    return outlast(burst, burst.nodes) if burst.take(*burst.nodes) else None


def restart(burst: Burst) -> Fault | None:
    if not (node := burst.take_one(burst.nodes)):
        return None

    def fault() -> str:
        node.terminate(burst.scene.patience_s)
        node.start()
        return node.name

    return fault


def pause(burst: Burst) -> Fault | None:
    if not (node := burst.take_one(burst.nodes)):
        return None
    seconds = burst.duration()

    def fault() -> str:
        node.pause()
        time.sleep(seconds)
        node.resume()
        return node.name

    return fault


def without_power(burst: Burst, nodes: list[Node]) -> Fault:
    network, seconds = burst.cluster.network, burst.duration()

    def fault() -> str:
        # Stopped first, so that no node sees its disk fail, and cut off, so that no peer sees its connections close.
        for node in nodes:
            node.pause()
        for node in nodes:
            node.machine.disk.lose_power()
        with network.cut(network.around([node.address for node in nodes])):
            for node in nodes:
                node.kill()
                node.machine.disk.regain_power()
            time.sleep(seconds)
        for node in nodes:
            node.start()
        return names(nodes)

    return fault


def power_loss(burst: Burst) -> Fault | None:
    node = burst.take_one(burst.nodes)
    return without_power(burst, [node]) if node else None


def blackout(burst: Burst) -> Fault | None:
    return without_power(burst, burst.nodes) if burst.take(*burst.nodes) else None


def wipe_broker(burst: Burst) -> Fault | None:
    node = burst.take_broker_with_its_data()
    return outlast(burst, [node], burst.cluster.wipe) if node else None


def wipe_processors(burst: Burst) -> Fault | None:
    processors = burst.cluster.processors
    nodes = burst.random.sample(processors, burst.random.choice([1, len(processors)]))
    return outlast(burst, nodes, burst.cluster.wipe) if burst.take(*nodes) else None


def damaged(burst: Burst, victim: Node) -> Fault:
    random = Random(burst.random.random())

    def harm(node: Node) -> str:
        node.is_damaged = True
        done = [files.damage(node.data, random) for _ in range(random.randint(1, 3))]
        node.machine.disk.sync()
        return "; ".join(done)

    return outlast(burst, [victim], harm)


def damage_broker(burst: Burst) -> Fault | None:
    node = burst.take_broker_with_its_data()
    return damaged(burst, node) if node else None


def damage_processor(burst: Burst) -> Fault | None:
    node = burst.take_one(burst.cluster.processors)
    return damaged(burst, node) if node else None


def clock(burst: Burst) -> Fault | None:
    """It stays wrong until this fault next hits the machine. So it outlasts the burst, and must not stop progress."""
    node = burst.random.choice(burst.nodes)
    seconds = round(burst.random.choice([2, 20, 600, 7200, 172_800]) * burst.random.uniform(-1, 1))
    if not burst.take(node.machine.clock):
        return None

    def fault() -> str:
        node.machine.skew_clock(seconds)
        return f"{node.name} is off by {seconds:+} s"

    return fault
