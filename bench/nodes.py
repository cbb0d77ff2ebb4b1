"""A broker's or a processor's process on loopback, which can be killed and started again."""

import random
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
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


def free_addresses() -> Iterator[str]:
    candidates = (f"127.0.0.1:{port}" for port in random.sample(PORTS, len(PORTS)))
    return (address for address in candidates if not accepts(address))


class Node(Server):
    """It keeps its addresses and its folder across restarts."""

    process: psutil.Popen

    def __init__(self, command: list[str], home: Path, kafka: str, http: str) -> None:
        self.kafka, self.http, self.home, self.log = kafka, http, home, home.with_suffix(".log")
        self.command = [*command, "--data-dir", str(home), "--http-addr", http]
        self.start()

    def start(self) -> None:
        with self.log.open("a") as sink:
            self.process = psutil.Popen(self.command, env=without_settings(), stdout=sink, stderr=sink)

    def kill(self) -> None:
        if self.process.poll() is None:
            self.process.kill()
            self.process.wait()

    def check_alive(self) -> None:
        if (status := self.process.poll()) is not None:
            raise BenchmarkError(f"{self.home.name} has exited with status {status}")

    def is_ready(self) -> bool:
        self.check_alive()
        return super().is_ready()


@contextmanager
def supervised(nodes: Sequence[Node]) -> Iterator[None]:
    """Kills the nodes that the list has at the end, and adds their logs to an error."""
    try:
        yield
    except Exception as error:
        for node in nodes:
            note_log(error, node.log)
        raise
    finally:
        for node in nodes:
            node.kill()
