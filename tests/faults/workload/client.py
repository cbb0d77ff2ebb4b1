"""What all clients have in common."""

import logging
import threading
from random import Random
from typing import Any

from confluent_kafka import KafkaException, Message, TopicPartition

from ..history import Recorder, now
from ..topics import index_of, topic_of

# Shorter than most faults, so that requests are given up and sent again.
TIMEOUT_S = 3


def settings(servers: str, name: str) -> dict[str, Any]:
    return {
        "bootstrap.servers": servers,
        "client.id": name,
        "socket.timeout.ms": TIMEOUT_S * 1000,
        "socket.connection.setup.timeout.ms": TIMEOUT_S * 1000,
        "reconnect.backoff.max.ms": 500,
        "retry.backoff.max.ms": 300,
        "topic.metadata.refresh.interval.ms": 5000,
        # See the known limits in docs/transactions.md.
        "metadata.recovery.strategy": "none",
        "enable.metrics.push": False,
        "logger": logging.getLogger(name),
    }


def place(partition: str, offset: int = 0, leader_epoch: int = -1) -> TopicPartition:
    return TopicPartition(topic_of(partition), index_of(partition), offset, "", leader_epoch)


def partition_of(message: Message) -> str:
    return f"{message.topic()}/{message.partition()}"


def record_of(message: Message) -> tuple[int, str]:
    return message.offset() or 0, (message.value() or b"").decode(errors="replace")


class Client(threading.Thread):
    """Repeats a step until it is stopped."""

    pause_s = 0.4

    def __init__(self, name: str, servers: str, recorder: Recorder, seed: int) -> None:
        super().__init__(name=name, daemon=True)
        self.settings, self.recorder, self.random = settings(servers, name), recorder, Random(f"{seed} {name}")
        self.stopping = threading.Event()
        # When the latest step that succeeded began.
        self.succeeded = 0.0

    def step(self) -> bool:
        raise NotImplementedError

    def finish(self) -> None:
        pass

    def behind(self, since: float) -> list[str]:
        return [] if self.succeeded >= since else [f"{self.name} has had no success"]

    def run(self) -> None:
        while not self.stopping.wait(self.pause_s * self.random.uniform(0.5, 1.5)):
            began = now()
            try:
                if self.step():
                    self.succeeded = began
            except KafkaException as error:
                self.recorder.note(f"{self.name}: {error}")
            except SystemError as error:
                self.note_fatal(error)
        try:
            self.finish()
        except (KafkaException, SystemError) as error:
            self.note_fatal(error)

    def note_fatal(self, error: Exception) -> None:
        """The library wraps a fatal error that it raises amid its callbacks."""
        if not isinstance(error, KafkaException) and not isinstance(error.__cause__, KafkaException):
            raise error
        self.recorder.note(f"{self.name}: {error.__cause__ or error}")
