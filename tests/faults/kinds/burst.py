"""A burst is a few faults that overlap. Each ends by itself, and together they stay within what Trift promises."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from confluent_kafka import KafkaException

from ..history import Awaited, now
from ..lab.cluster import Cluster
from ..lab.node import Node
from ..workload.ensemble import Ensemble


@dataclass
class Scene:
    cluster: Cluster
    clients: Ensemble
    patience_s: float
    has_stalled: bool = False

    def wait(self, occasion: str, missing: Callable[[], list[str]], patience_s: float | None = None) -> bool:
        """Asks until nothing is missing, and records how that went."""
        began = now()
        while True:
            try:
                left = missing()
            except KafkaException as error:
                left = [str(error)]
            if not left or now() - began > (patience_s or self.patience_s) or self.cluster.has_crashed():
                break
            time.sleep(0.2)
        self.cluster.recorder.add(Awaited(occasion, left, began, now()))
        self.has_stalled |= bool(left)
        return not left


# It does the harm and undoes it, and says what it did. It gives None if other faults kept it from doing anything.
Fault = Callable[[], str | None]


class Burst:
    def __init__(self, scene: Scene, random: Random) -> None:
        self.scene, self.cluster, self.random = scene, scene.cluster, random
        self.nodes = scene.cluster.nodes()
        # Nodes, and other things that only one fault at a time may have.
        self.taken: set[object] = set()
        self.is_empty, self.is_closed = True, False

    def take(self, *things: object) -> bool:
        if self.taken.intersection(things):
            return False
        self.taken.update(things)
        return True

    def take_one(self, nodes: list[Node]) -> Node | None:
        free = [node for node in nodes if node not in self.taken]
        node = self.random.choice(free) if free else None
        return node if node and self.take(node) else None

    def expendable_brokers(self) -> list[Node]:
        """Damage counts as a lost disk until the disk is replaced, and only a minority may be lost."""
        return [node for node in self.cluster.brokers if node.is_damaged] or self.cluster.brokers

    def take_broker_with_its_data(self) -> Node | None:
        if "replicas" in self.taken or not (node := self.take_one(self.expendable_brokers())):
            return None
        self.take("replicas")
        return node

    def duration(self) -> float:
        """From less than any timeout to more than the sessions and the clients' timeouts."""
        return self.random.choice([0.1, 0.5, 1, 1.5, 2, 3, 4, 5]) * self.random.uniform(0.8, 1.2)


# It makes all its choices at once, so that a seed repeats them. It gives None if the burst has no room for it.
Planner = Callable[[Burst], Fault | None]


def names(nodes: list[Node]) -> str:
    return ", ".join(node.name for node in nodes)
