"""A cluster of `trift broker` processes on loopback, with default settings."""

import json
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nodes import Node, accepts, free_addresses, supervised, wait_until
from server import BenchmarkError, without_settings


class Broker(Node):
    def __init__(self, binary: Path, home: Path, kafka: str, http: str, flags: list[str]) -> None:
        super().__init__([str(binary), "broker", "--kafka-addr", kafka, *flags], home, kafka, http)

    def is_listening(self) -> bool:
        self.check_alive()
        return accepts(self.kafka)

    def elections(self) -> int:
        return int(re.findall(r"^trift_broker_elections_total (\d+)$", self.request_text("GET", "/metrics"), re.M)[0])


class Cluster:
    def __init__(self, binary: Path) -> None:
        self.binary = binary
        self.nodes: list[Broker] = []

    @property
    def servers(self) -> str:
        return ",".join(node.kafka for node in self.nodes)

    def elections(self) -> int:
        return sum(node.elections() for node in self.nodes)

    def settle(self, quiet_s: float) -> None:
        """Waits until all is replicated, every node leads something, and no election has been called for a while."""

        def is_quiet() -> bool:
            before = self.elections()
            time.sleep(quiet_s)
            return self.is_whole() and self.elections() == before

        wait_until("every node is ready", lambda: all(node.is_ready() for node in self.nodes))
        wait_until("the leaders have settled", is_quiet)

    def is_whole(self) -> bool:
        command = [str(self.binary), "cluster", "status", "--brokers", self.servers, "--output", "jsonl"]
        answer = subprocess.run(command, env=without_settings(), capture_output=True, text=True)
        if answer.returncode:
            raise BenchmarkError(answer.stderr)
        status = json.loads(answer.stdout)
        is_replicated = not status["leaderless"] and not status["under_replicated"]
        return is_replicated and all(node["leaders"] for node in status["nodes"])


@contextmanager
def brokers(binary: Path, count: int) -> Iterator[Cluster]:
    """Starts them in empty folders, and does not wait for them. One alone has no Raft port."""
    free = free_addresses()
    raft = {number: next(free) for number in range(1, count + 1)}
    peers = ",".join(f"{number}={address}" for number, address in raft.items())
    cluster = Cluster(binary)
    with tempfile.TemporaryDirectory(prefix="trift-bench-") as folder, supervised(cluster.nodes):
        for number, address in raft.items():
            flags = ["--node-id", str(number), "--raft-addr", address, "--peers", peers] if count > 1 else []
            cluster.nodes.append(Broker(binary, Path(folder) / f"broker-{number}", next(free), next(free), flags))
        yield cluster
