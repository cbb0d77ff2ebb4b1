"""A server under a cap on memory, and what every test of a limit asks of it."""

import http.client
import socket
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from confluent_kafka import KafkaError, Producer
from confluent_kafka.admin import AdminClient, NewTopic

import bench_path  # noqa: F401
import frames
from cgroups import memory_limit
from nodes import Node, free_addresses, supervised, wait_until
from patience import patiently
from server import PATIENCE_S

KIB, MIB = 1 << 10, 1 << 20
CAP_MIB = 1024
# Of the server's own CPU time, which does not depend on what else the machine does.
QUICK_S = 3
NUMBERS = count()


def new_name() -> str:
    return f"n{next(NUMBERS)}"


class Capped(Node):
    raft: str

    def admin(self) -> AdminClient:
        return AdminClient({"bootstrap.servers": self.kafka, "log_level": 2})

    def topic(self, partitions: int = 1, name: str | None = None) -> str:
        """Makes one that takes the largest batches."""
        name, admin = name or new_name(), self.admin()
        admin.create_topics([NewTopic(name, partitions, config={"max.message.bytes": str(1 << 30)})])[name].result()
        return name

    def produce(self, topic: str, values: Iterable[bytes], codec: str = "none") -> list[int]:
        """Gives the codes of the errors."""
        errors: list[KafkaError | None] = []
        sizes = {"message.max.bytes": 1_000_000_000, "queue.buffering.max.kbytes": 2_000_000}
        reports = {"delivery.report.only.error": True, "on_delivery": lambda error, _: errors.append(error)}
        settings = {"compression.type": codec, "queue.buffering.max.messages": 0, "enable.idempotence": True}
        producer = Producer({"bootstrap.servers": self.kafka, "log_level": 2, **sizes, **reports, **settings})
        for value in values:
            producer.produce(topic, value)
            if len(value) > MIB:
                producer.flush(PATIENCE_S)
        assert producer.flush(PATIENCE_S) == 0
        return [error.code() for error in errors if error]

    def call(self, method: str, path: str, body: str = "") -> tuple[int, str]:
        """The status and the text, also of an answer that comes before the whole request is sent."""
        connection = http.client.HTTPConnection(self.http, timeout=PATIENCE_S)
        try:
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, path, body.encode())
            answer = connection.getresponse()
            return answer.status, answer.read().decode()
        finally:
            connection.close()

    def rows(self, job: str) -> Any:
        """Once the job has read all its input."""
        return patiently(lambda: self.request("GET", f"/v1/jobs/{job}/views/v?fresh=true"))["rows"]

    @contextmanager
    def job(self, script: str) -> Iterator[str]:
        name = new_name()
        self.request("PUT", f"/v1/jobs/{name}", f"SET 'trift.shards' = '1'; {script}".encode())
        try:
            yield name
        finally:
            if self.process.poll() is None:
                self.call("DELETE", f"/v1/jobs/{name}")

    @contextmanager
    def quickly(self) -> Iterator[None]:
        before = self.cpu_seconds()
        yield
        assert self.cpu_seconds() - before < QUICK_S

    def check_serves_others(self) -> None:
        self.check_alive()
        assert self.call("GET", "/healthz")[0] == 200
        with frames.connect(self.kafka, source="127.0.0.2") as other:
            assert frames.partition_error(frames.ask(other, frames.produce("others", frames.batch(b"{}")))) == 0


def table(topic: str, columns: str, name: str = "t", format_: str = "json") -> str:
    return f"CREATE TABLE {name} ({columns}) WITH ('connector' = 'kafka', 'topic' = '{topic}', 'format' = '{format_}');"


@contextmanager
def flood(address: str, connections: int, request: bytes = b"") -> Iterator[list[socket.socket]]:
    """Each sends as much of the request as the server and the kernel will take, and reads nothing."""
    host, port = address.split(":")
    sockets = []
    try:
        for _ in range(connections):
            sockets.append(client := socket.socket())
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 * KIB)
            client.settimeout(PATIENCE_S)
            client.connect((host, int(port)))
            client.settimeout(0.02)
            with suppress(TimeoutError, ConnectionError):
                client.sendall(request)
        yield sockets
    finally:
        for client in sockets:
            client.close()


@contextmanager
def capped(binary: Path, role: str) -> Iterator[Capped]:
    """A `broker` is a cluster of one, so that it has a Raft port."""
    free = free_addresses()
    kafka, http, raft = next(free), next(free), next(free)
    flags = ["--raft-addr", raft, "--peers", f"1={raft}"] if role == "broker" else []
    with memory_limit(CAP_MIB) as launcher, tempfile.TemporaryDirectory(prefix="trift-limits-") as folder:
        server = Capped([*launcher, str(binary), role, "--kafka-addr", kafka, *flags], Path(folder) / role, kafka, http)
        server.raft = raft
        with supervised([server]):
            wait_until("the server is ready", server.is_ready)
            server.topic(name="others")
            yield server
