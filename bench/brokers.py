"""A cluster of `trift broker` processes on loopback, with default settings."""

import json
import random
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from server import PATIENCE_S, BenchmarkError, Server, note_log, without_settings

# Below the range of outgoing connections, one of which could take the port of a node that is down.
PORTS = range(19_000, 20_000)


def wait_until(what: str, holds: Callable[[], bool], every_s: float = 0.05) -> None:
    deadline = time.monotonic() + PATIENCE_S
    while not holds():
        if time.monotonic() > deadline:
            raise BenchmarkError(f"after {PATIENCE_S} s it is still not so that {what}")
        time.sleep(every_s)


def accepts(address: str) -> bool:
    host, port = address.split(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


class Node(Server):
    """It keeps its addresses and its folder across restarts."""

    process: psutil.Popen

    def __init__(self, binary: Path, home: Path, kafka: str, http: str, flags: list[str]) -> None:
        self.kafka, self.http, self.log = kafka, http, home.with_suffix(".log")
        self.command = [str(binary), "broker", "--data-dir", str(home), "--kafka-addr", kafka, "--http-addr", http]
        self.command += flags
        self.start()

    def start(self) -> None:
        with self.log.open("a") as sink:
            self.process = psutil.Popen(self.command, env=without_settings(), stdout=sink, stderr=sink)

    def is_listening(self) -> bool:
        if self.process.poll() is not None:
            raise BenchmarkError(f"the broker at {self.kafka} has exited")
        return accepts(self.kafka)

    def is_ready(self) -> bool:
        if self.is_listening():
            with suppress(OSError, BenchmarkError):
                self.request_text("GET", "/readyz")
                return True
        return False

    def resident_mib(self) -> float:
        return float(self.process.memory_info().rss / (1 << 20))

    def elections(self) -> int:
        return int(re.findall(r"^trift_broker_elections_total (\d+)$", self.request_text("GET", "/metrics"), re.M)[0])


class Cluster:
    def __init__(self, binary: Path) -> None:
        self.binary = binary
        self.nodes: list[Node] = []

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
    candidates = (f"127.0.0.1:{port}" for port in random.sample(PORTS, len(PORTS)))
    free = (address for address in candidates if not accepts(address))
    raft = {number: next(free) for number in range(1, count + 1)}
    peers = ",".join(f"{number}={address}" for number, address in raft.items())
    cluster = Cluster(binary)
    with tempfile.TemporaryDirectory(prefix="trift-bench-") as folder:
        try:
            for number, address in raft.items():
                flags = ["--node-id", str(number), "--raft-addr", address, "--peers", peers] if count > 1 else []
                cluster.nodes.append(Node(binary, Path(folder) / f"node-{number}", next(free), next(free), flags))
            yield cluster
        except Exception as error:
            for node in cluster.nodes:
                note_log(error, node.log)
            raise
        finally:
            for node in cluster.nodes:
                if node.process.poll() is None:
                    node.process.kill()
                    node.process.wait()
