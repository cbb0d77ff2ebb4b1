"""A member of a group that consumes, transforms and produces: it copies the committed orders exactly once."""

import threading
from concurrent.futures import Future

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Message, Producer, TopicPartition

from ..history import Recorder
from ..topics import COPIES, ORDERS
from .client import TIMEOUT_S, Client
from .writers import TRANSACTION_TIMEOUT_S, TRANSACTIONAL, persist


class Copier(Client):
    producer: Producer

    def __init__(self, name: str, servers: str, recorder: Recorder, seed: int) -> None:
        super().__init__(name, servers, recorder, seed)
        own = {"group.id": "copiers", "enable.auto.commit": False, "auto.offset.reset": "earliest"}
        classic = {"session.timeout.ms": 4000, "heartbeat.interval.ms": 500, "max.poll.interval.ms": 20_000}
        self.consumer = Consumer(self.settings | own | (classic if seed % 2 else {"group.protocol": "consumer"}))
        self.consumer.subscribe([ORDERS], on_revoke=self.forget, on_lost=self.forget)
        self.batch: list[Message] = []
        self.is_usable = self.must_rewind = False

    def forget(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        gone = {partition.partition for partition in partitions}
        self.batch = [message for message in self.batch if message.partition() not in gone]

    def step(self) -> bool:
        self.batch = []
        while (message := self.consumer.poll(0)) is not None:
            if message.error() is None:
                self.batch.append(message)
        if not self.is_usable:
            self.producer = Producer(self.settings | {"transactional.id": self.name, **TRANSACTIONAL})
            self.must_rewind = True
            persist(self.producer.init_transactions)
            self.is_usable = True
        if self.must_rewind:
            self.rewind()
        elif self.batch:
            self.copy()
        return True

    def rewind(self) -> None:
        if assigned := self.consumer.assignment():
            for it in self.consumer.committed(assigned, TIMEOUT_S):
                if it.error:
                    raise KafkaException(it.error)
                offset = it.offset if it.offset >= 0 else OFFSET_BEGINNING
                self.consumer.seek(TopicPartition(it.topic, it.partition, offset))
        self.must_rewind = False

    def copy(self) -> None:
        self.is_usable = False
        self.producer.begin_transaction()
        positions = {}
        for message in self.batch:
            self.producer.produce(COPIES, message.value(), partition=message.partition() or 0)
            positions[message.partition() or 0] = (message.offset() or 0) + 1
        if not self.send_offsets([TopicPartition(ORDERS, index, offset) for index, offset in positions.items()]):
            self.recorder.note(f"{self.name} gives up a producer that hangs")
            return
        self.must_rewind = self.random.random() < 0.05
        persist(self.producer.abort_transaction if self.must_rewind else self.producer.commit_transaction)
        self.is_usable = True

    def send_offsets(self, offsets: list[TopicPartition]) -> bool:
        """On a thread of its own, as librdkafka can hang in this call. See docs/transactions.md."""
        producer, member = self.producer, self.consumer.consumer_group_metadata()
        sent: Future[None] = Future()

        def send() -> None:
            try:
                producer.send_offsets_to_transaction(offsets, member, TRANSACTION_TIMEOUT_S / 2)
                sent.set_result(None)
            except KafkaException as error:
                sent.set_exception(error)

        threading.Thread(target=send, daemon=True).start()
        try:
            sent.result(TRANSACTION_TIMEOUT_S / 2 + 1)
        except TimeoutError:
            return False
        return True
