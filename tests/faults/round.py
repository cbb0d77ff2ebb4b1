"""One round, inside its namespaces: a new cluster, bursts of faults, and a last look at everything."""

import faulthandler
import logging
import os
import shutil
import signal
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random
from typing import NoReturn

from confluent_kafka import KafkaException

from .checker import check_settled
from .history import Awaited, Event, History, Injected, Recorder, now
from .kinds import Fault, Scene, draw_burst
from .lab import files
from .lab.cluster import Cluster
from .lab.system import LabError
from .plan import HISTORY, Plan
from .workload.ensemble import Ensemble

# The faults of a burst begin within this time.
SPREAD_S = 2
# So many bursts in a row may fail to do any harm.
IDLE_BURSTS = 20


def set_up(scene: Scene) -> bool:
    cluster, clients = scene.cluster, scene.clients
    if not (scene.wait("founding", cluster.unready) and scene.wait("creating topics", clients.create_topics)):
        return False
    for _ in range(cluster.least_processors):
        cluster.new_processor().start()
    if not (scene.wait("starting", cluster.unready) and scene.wait("deploying", clients.deploy_jobs)):
        return False
    clients.start()
    return recover(scene, "at the start") and scene.wait("changing topics", clients.shrink_segments_of_jobs)


def recover(scene: Scene, occasion: str) -> bool:
    since = now()
    return scene.wait(occasion, lambda: scene.cluster.unready() + scene.clients.behind(since))


def inject(scene: Scene, plan: Plan) -> None:
    def run(kind: str, fault: Fault, delay_s: float) -> bool:
        time.sleep(delay_s)
        began = now()
        if detail := fault():
            scene.cluster.recorder.add(Injected(kind, detail, began, now()))
            print(f"{began:7.1f} to {now():5.1f}  {kind}: {detail}", flush=True)
        return bool(detail)

    left, idle, number = plan.faults, 0, 0
    while left > 0 and not scene.has_stalled:
        # Its own stream of numbers, so that a fault that came to nothing does not change all later bursts.
        random = Random(f"{plan.seed} {(number := number + 1)}")
        faults = draw_burst(scene, random, plan.kinds, left)
        with ThreadPoolExecutor(max(1, len(faults))) as threads:
            running = [threads.submit(run, kind, fault, random.uniform(0, SPREAD_S)) for kind, fault in faults]
        done = sum(it.result() for it in running)
        left, idle = left - done, 0 if done else idle + 1
        if idle > IDLE_BURSTS:
            raise LabError("these kinds of fault have no effect")
        healed = now()
        if not scene.has_stalled and recover(scene, "after healing"):
            print(f"{healed:7.1f} to {now():5.1f}  recovering", flush=True)


def settle(scene: Scene) -> list[Event]:
    """Reads everything until the outputs are complete, or have stopped changing."""
    state: list[Event] = []
    began = changed = now()
    trouble: list[str] = []
    while now() - changed < scene.patience_s / (4 if scene.has_stalled else 2) and now() - began < 2 * scene.patience_s:
        try:
            latest, trouble = scene.clients.final_state(), []
        except KafkaException as error:
            trouble = [str(error)]
        else:
            state, changed = latest, changed if latest == state else now()
            if not check_settled(History(state)):
                break
        time.sleep(1)
    scene.cluster.recorder.add(Awaited("reading everything", trouble, began, now()))
    return state


def wind_up(scene: Scene) -> None:
    cluster, clients = scene.cluster, scene.clients
    brief_s = 5 if scene.has_stalled else None
    scene.wait("stopping the writers", clients.stop_writers, brief_s)
    clients.close_windows()
    state = settle(scene)
    # Those reads may have met damage, and then a replica is being fetched anew.
    scene.wait("at the end", cluster.unready, brief_s)
    for node in cluster.nodes():
        node.pause()
    for node in cluster.nodes():
        node.kill()
    for event in [*state, *(replica for node in cluster.brokers for replica in files.replicas_of(node))]:
        cluster.recorder.add(event)


def play(plan: Plan, folder: Path) -> None:
    recorder = Recorder(folder / HISTORY)
    cluster = Cluster(Path(plan.trift), folder, recorder, (plan.brokers, plan.processors))
    scene = Scene(cluster, Ensemble(cluster, plan.seed, plan.slowdown), plan.patience_s)
    if set_up(scene):
        inject(scene, plan)
        wind_up(scene)
    for node in cluster.nodes():
        node.kill()
        shutil.copytree(node.machine.disk.root, folder / node.name, ignore=shutil.ignore_patterns("ballast", "lost+*"))
    recorder.close()


def leave(error: BaseException | None) -> NoReturn:
    """Without waiting for clients whose brokers are gone. The namespaces end with this process."""
    if error:
        traceback.print_exception(error)
    os._exit(1 if error else 0)


def main() -> None:
    folder = Path(sys.argv[1])
    faulthandler.register(signal.SIGUSR1)
    logging.basicConfig(filename=folder / "clients.log", format="%(relativeCreated)9d %(name)s %(message)s")
    threading.excepthook = lambda failure: leave(failure.exc_value)
    try:
        play(Plan.load(folder), folder)
    except BaseException as error:
        leave(error)
    leave(None)


if __name__ == "__main__":
    main()
