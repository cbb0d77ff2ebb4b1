"""A producer of numbered records, which notes when each is acknowledged."""

import time
from itertools import pairwise

from confluent_kafka import KafkaError, Message, Producer

from server import PATIENCE_S, BenchmarkError
from topics import Topic

PACE_S = 0.005


def idempotent_producer(servers: str, linger_ms: int = 0) -> Producer:
    """Its retry and reconnection times are librdkafka's defaults, as most users' are."""
    return Producer({"bootstrap.servers": servers, "enable.idempotence": True, "linger.ms": linger_ms, "log_level": 2})


class Writer:
    def __init__(self, topic: Topic) -> None:
        self.topic, self.producer, self.sent = topic, idempotent_producer(topic.servers), 0
        self.acknowledged_at: list[list[float]] = [[] for _ in topic.partitions]
        self.errors: list[KafkaError] = []
        self.send_to_each()
        self.flush()

    def on_delivery(self, error: KafkaError | None, message: Message) -> None:
        if error is None:
            self.acknowledged_at[message.partition() or 0].append(time.perf_counter())
        else:
            self.errors.append(error)

    def send_to_each(self) -> None:
        for partition in self.topic.partitions:
            self.producer.produce(
                self.topic.name, key=str(self.sent), partition=partition, on_delivery=self.on_delivery
            )
            self.sent += 1

    def flush(self) -> None:
        if self.producer.flush(PATIENCE_S) or self.errors:
            raise BenchmarkError(f"could not write to {self.topic.name}: {self.errors[:1] or 'timed out'}")

    def write_for(self, seconds: float) -> None:
        end = time.perf_counter() + seconds
        while (now := time.perf_counter()) < end:
            self.send_to_each()
            while (left := now + PACE_S - time.perf_counter()) > 0:
                self.producer.poll(max(left, 0.001))

    def take_longest_pause(self) -> float:
        """The longest time between two acknowledgements of one partition, since the last call."""
        self.flush()
        pauses = [later - earlier for times in self.acknowledged_at for earlier, later in pairwise(times)]
        self.acknowledged_at = [[] for _ in self.topic.partitions]
        return max(pauses, default=0)

    def check(self) -> None:
        """Fails unless the topic has every record once."""
        self.flush()
        values, last_offsets = self.topic.read_committed()
        stored = sum(offset + 1 for offset in last_offsets)
        if stored != self.sent or values.keys() != {str(number).encode() for number in range(self.sent)}:
            raise BenchmarkError(f"{self.sent} records were acknowledged, and {len(values)} are stored as {stored}")
