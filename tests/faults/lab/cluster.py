"""The brokers and processors of a round, as an operator handles them."""

import subprocess
from itertools import count
from pathlib import Path

from ..history import Recorder
from .network import CLIENTS, Network
from .node import Machine, Node, build_clock_library
from .proxy import Proxy
from .system import mount_memory, require_isolation

KAFKA_PORT, PROXIED_PORT, RAFT_PORT = 9092, 9093, 9192
FIRST_PROXY_PORT = 19_000
SPARE_BROKER_MACHINES, SPARE_PROCESSOR_MACHINES = 2, 1


class Cluster:
    def __init__(self, trift: Path, folder: Path, recorder: Recorder, sizes: tuple[int, int]) -> None:
        require_isolation()
        mount_memory(folder / "lab")
        clock = build_clock_library(folder / "lab")
        self.trift, self.folder, self.recorder = str(trift), folder, recorder
        self.network = Network(folder / "lab")
        self.least_brokers, self.least_processors = sizes
        self.broker_machines = [
            Machine(self.network, 11 + index, clock) for index in range(self.least_brokers + SPARE_BROKER_MACHINES)
        ]
        self.processor_machines = [
            Machine(self.network, 101 + index, clock)
            for index in range(self.least_processors + SPARE_PROCESSOR_MACHINES)
        ]
        self.servers = ",".join(f"{machine.address}:{KAFKA_PORT}" for machine in self.broker_machines)
        self.proxy = Proxy({FIRST_PROXY_PORT + it.number: (it.address, PROXIED_PORT) for it in self.broker_machines})
        self.broker_ids, self.processor_numbers = count(1), count(1)
        self.brokers: list[Node] = []
        self.processors: list[Node] = []

        self.founders = [self.new_broker() for _ in range(self.least_brokers)]
        self.peers = "--peers=" + ",".join(f"{id_of(node)}={node.address}:{RAFT_PORT}" for node in self.founders)
        for node in self.founders:
            self.introduce(node)
            node.start()

    def nodes(self) -> list[Node]:
        return self.brokers + self.processors

    def vacant(self, machines: list[Machine]) -> list[Machine]:
        return [machine for machine in machines if all(node.machine is not machine for node in self.nodes())]

    def new_broker(self) -> Node:
        """It may get the address of one that was removed, but never its id."""
        machine, number = self.vacant(self.broker_machines)[0], next(self.broker_ids)
        command = [self.trift, "broker", f"--node-id={number}", "--auto-create-topics=false"]
        command += [f"--kafka-addr={machine.address}:{KAFKA_PORT}", f"--raft-addr={machine.address}:{RAFT_PORT}"]
        proxy = f"{CLIENTS}:{FIRST_PROXY_PORT + machine.number}"
        command += [f"--listener=proxied={machine.address}:{PROXIED_PORT},advertise={proxy}"]
        self.brokers.append(Node(f"broker-{number}", machine, command, self.folder, self.recorder))
        return self.brokers[-1]

    def new_processor(self) -> Node:
        machine, name = self.vacant(self.processor_machines)[0], f"processor-{next(self.processor_numbers)}"
        command = [self.trift, "processor", f"--brokers={self.servers}", "--memory-mib=256"]
        self.processors.append(Node(name, machine, command, self.folder, self.recorder))
        return self.processors[-1]

    def introduce(self, broker: Node) -> None:
        """Sets the flags for a start with an empty folder. A founder keeps its own while they name another member."""
        others = [node for node in self.brokers if node is not broker]
        if broker in self.founders and any(node in self.founders for node in others):
            broker.introduction = [self.peers]
        else:
            broker.introduction = [f"--join={others[0].address}:{RAFT_PORT}"]

    def wipe(self, node: Node) -> None:
        node.machine.disk.replace()
        node.is_damaged = False
        if node in self.brokers:
            self.introduce(node)

    def retire(self, node: Node) -> None:
        node.kill()
        node.machine.disk.replace()
        (self.brokers if node in self.brokers else self.processors).remove(node)

    def administer(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        command = [self.trift, "cluster", *arguments, f"--brokers={self.servers}"]
        return subprocess.run(command, capture_output=True, text=True)

    def unready(self) -> list[str]:
        for node in self.nodes():
            if node.is_damaged and not node.is_running() and not node.has_crashed:
                self.recorder.note(f"{node.name} refused its damaged folder, and gets an empty one")
                self.wipe(node)
                node.start()
        return [reason for node in self.nodes() if (reason := node.why_unready())]

    def has_crashed(self) -> bool:
        return any(node.has_crashed for node in self.nodes())


def id_of(broker: Node) -> str:
    return broker.name.removeprefix("broker-")
