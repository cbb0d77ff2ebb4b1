"""Writes and reads a topic as fast as its brokers allow.

A client library would take more of the shared cores than the broker. So each partition has a connection that sends one
prepared request again and again, and another that compares what it fetches with that.
"""

import random
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import frames
from nodes import wait_until
from server import PATIENCE_S, BenchmarkError
from topics import Topic

RECORD_BYTES = 1000
# The defaults of Java's client.
IN_FLIGHT, FETCH_BYTES = 5, 1 << 20
# A broker sets a batch's offset and epoch, which lie before this.
CHECKED_FROM = 16


class Load:
    def __init__(self, topic: Topic, records_a_batch: int, total_bytes: int) -> None:
        self.topic, self.records_a_batch = topic, records_a_batch
        self.batch = frames.batch(*(random.randbytes(RECORD_BYTES) for _ in range(records_a_batch)))
        self.batches = max(1, total_bytes // len(self.batch) // len(topic.partitions))
        self.bytes = self.batches * len(self.batch) * len(topic.partitions)
        self.leaders: dict[int, tuple[str, int]] = {}
        wait_until("every partition has a leader that answers", self.find_leaders)

    def find_leaders(self) -> bool:
        cluster = self.topic.admin.list_topics(self.topic.name, PATIENCE_S)
        partitions = cluster.topics[self.topic.name].partitions
        leaders = {index: cluster.brokers[it.leader] for index, it in partitions.items() if it.leader >= 0}
        self.leaders = {index: (str(broker.host), broker.port) for index, broker in leaders.items()}
        return len(leaders) == len(self.topic.partitions) and not any(self.topic.stable_offsets())

    def on_each_partition(self, work: Callable[[socket.socket, int], None]) -> None:
        def connected(partition: int) -> None:
            with socket.create_connection(self.leaders[partition], PATIENCE_S) as connection:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                work(connection, partition)

        with ThreadPoolExecutor(len(self.leaders)) as threads:
            list(threads.map(connected, self.leaders))

    def write(self, connection: socket.socket, partition: int) -> None:
        request = frames.produce(self.topic.name, self.batch, partition)
        for number in range(-IN_FLIGHT, self.batches):
            if number >= 0:
                response = frames.receive(connection)
                _, _, error, offset = frames.fields("iihq", response, frames.text_at(response, 4)[1])
                if (error, offset) != (0, number * self.records_a_batch):
                    raise BenchmarkError(f"batch {number} was answered with error {error} and offset {offset}")
            if number + IN_FLIGHT < self.batches:
                connection.sendall(request)

    def read(self, connection: socket.socket, partition: int) -> None:
        response, checked, number = bytearray(2 * FETCH_BYTES), self.batch[CHECKED_FROM:], 0
        # After the size, the header, the throttle, the topic, and the partition's index.
        error_at = 4 + 4 + 4 + 4 + len(frames.string(self.topic.name)) + 4 + 4
        records_at = error_at + 2 + 8 + 8 + 4 + 4
        while number < self.batches:
            offset = number * self.records_a_batch
            connection.sendall(frames.fetch(self.topic.name, 1, partition, offset, FETCH_BYTES))
            size = receive_into(connection, response)
            if error := int.from_bytes(response[error_at : error_at + 2]):
                raise BenchmarkError(f"a fetch at offset {offset} was answered with error {error}")
            # Kafka may end with a part of a batch.
            for at in range(records_at, size - len(self.batch) + 1, len(self.batch)):
                is_in_place = response.startswith(frames.i64(number * self.records_a_batch), at)
                if not (is_in_place and response.startswith(checked, at + CHECKED_FROM)):
                    raise BenchmarkError(f"batch {number} of partition {partition} is not what was written")
                number += 1


def receive_into(connection: socket.socket, buffer: bytearray) -> int:
    received = 0
    while received < 4 or received < 4 + int.from_bytes(buffer[:4]):
        if not (more := connection.recv_into(memoryview(buffer)[received:])):
            raise BenchmarkError("the broker closed the connection")
        received += more
    return received
