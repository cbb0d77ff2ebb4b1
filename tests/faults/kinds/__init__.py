"""The kinds of fault, and how they are drawn."""

from random import Random

from . import links, machines, members, requests
from .burst import Burst, Fault, Planner, Scene

__all__ = ["KINDS", "Fault", "Scene", "draw_burst"]

# Each with its weight. Those that a burst often has no room for weigh more.
KINDS: dict[str, tuple[Planner, int]] = {
    "kill": (machines.kill, 5),
    "restart": (machines.restart, 2),
    "pause": (machines.pause, 4),
    "power-loss": (machines.power_loss, 4),
    "kill-all": (machines.kill_all, 3),
    "blackout": (machines.blackout, 4),
    "wipe-broker": (machines.wipe_broker, 4),
    "wipe-processors": (machines.wipe_processors, 3),
    "damage-broker": (machines.damage_broker, 4),
    "damage-processor": (machines.damage_processor, 2),
    "clock": (machines.clock, 3),
    "isolate": (links.isolate, 3),
    "split": (links.split, 3),
    "one-way": (links.one_way, 3),
    "bridge": (links.bridge, 3),
    "outage": (links.outage, 3),
    "brokers": (members.brokers, 4),
    "processors": (members.processors, 2),
    "rescale": (members.rescale, 1),
    "late-end": (requests.late_end, 2),
    "late-produce": (requests.late_produce, 2),
    "lost-answer": (requests.lost_answer, 1),
    "unanswered-abort": (requests.unanswered_abort, 1),
    "abandon": (requests.abandon, 1),
}
BURST_SIZES = range(2, 7)
DRAWS = 50


def draw_burst(scene: Scene, random: Random, kinds: list[str], at_most: int) -> list[tuple[str, Fault]]:
    burst, size = Burst(scene, random), min(at_most, random.choice(BURST_SIZES))
    faults: list[tuple[str, Fault]] = []
    for kind in random.choices(kinds, [KINDS[kind][1] for kind in kinds], k=DRAWS):
        if len(faults) < size and not burst.is_closed and (fault := KINDS[kind][0](burst)):
            faults.append((kind, fault))
            burst.is_empty = False
    return faults
