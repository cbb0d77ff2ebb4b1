"""Idempotent and transactional producers."""

import json
from collections.abc import Callable
from itertools import count

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from ..history import Acknowledged, Ended, Outcome, Recorder, Sent, now
from ..topics import ORDERS, PAYMENTS, index_of, partitions_of, topic_of
from .client import TIMEOUT_S, Client

KEYS = 12
TRANSACTION_TIMEOUT_S = 10
TRANSACTIONAL = {"transaction.timeout.ms": TRANSACTION_TIMEOUT_S * 1000, "request.timeout.ms": TIMEOUT_S * 1000}


def persist(call: Callable[[float], None]) -> None:
    """Repeats a call of the transactional interface for as long as it can be resumed."""
    while True:
        try:
            return call(TIMEOUT_S)
        except KafkaException as error:
            if not error.args[0].retriable():
                raise


class Writer(Client):
    producer: Producer
    transaction: str | None = None

    def __init__(self, name: str, servers: str, recorder: Recorder, seed: int) -> None:
        super().__init__(name, servers, recorder, seed)
        self.numbers = count()
        self.acknowledged: dict[str, float] = {}

    def send(self, partition: str, ahead_ms: int = 0) -> None:
        sent = now()
        # Some are late for their window. None is on a window's edge or makes a watermark that is.
        lag_ms = self.random.randrange(3000) if self.random.random() < 0.05 else 0
        ts = (max(0, int(sent * 1000) - lag_ms) + ahead_ms) // 10 * 10 + 5
        fields = {"k": self.random.randrange(KEYS), "amount": self.random.randrange(1, 1000), "tick": ts // 1000}
        value = json.dumps({"id": f"{self.name}-{next(self.numbers)}", **fields, "ts": ts})

        def on_delivery(error: KafkaError | None, message: Message) -> None:
            if error is None:
                offset = message.offset()
                self.recorder.add(Acknowledged(value, offset if offset is not None and offset >= 0 else None, now()))
                self.acknowledged[partition] = sent

        self.recorder.add(Sent(value, self.name, partition, self.transaction))
        self.producer.produce(
            topic_of(partition), value.encode(), partition=index_of(partition), on_delivery=on_delivery
        )


class IdempotentWriter(Writer):
    """It never gives a record up, and nothing excuses a fatal error, after which it makes no more progress."""

    def __init__(self, name: str, servers: str, recorder: Recorder, seed: int) -> None:
        super().__init__(name, servers, recorder, seed)
        own = {"enable.idempotence": True, "message.timeout.ms": 0, "request.timeout.ms": TIMEOUT_S * 1000}
        self.producer = Producer(self.settings | own)

    def step(self) -> bool:
        for partition in partitions_of(PAYMENTS):
            for _ in range(self.random.randint(1, 2)):
                self.send(partition)
        self.producer.flush(0.1)
        return True

    def behind(self, since: float) -> list[str]:
        waiting = [it for it in partitions_of(PAYMENTS) if self.acknowledged.get(it, 0) < since]
        return [f"{self.name} has no acknowledgement from {partition}" for partition in waiting]

    def finish(self) -> None:
        self.producer.flush()


class TransactionalWriter(Writer):
    def __init__(self, name: str, servers: str, recorder: Recorder, seed: int) -> None:
        super().__init__(name, servers, recorder, seed)
        self.settings |= {"transactional.id": name, **TRANSACTIONAL}
        self.transactions = count()
        self.is_usable = False

    def begin(self) -> None:
        if not self.is_usable:
            self.producer = Producer(self.settings)
            # Or else the first record waits a second for the topic's metadata.
            self.producer.list_topics(ORDERS, TIMEOUT_S)
            persist(self.producer.init_transactions)
        # Until the transaction has ended well.
        self.is_usable = False
        self.producer.begin_transaction()
        self.transaction = f"{self.name}:{next(self.transactions)}"

    def send_to_all(self) -> None:
        for partition in partitions_of(ORDERS):
            self.send(partition)

    def end(self, commits: bool) -> Outcome:
        assert self.transaction
        asked = now()
        outcome: Outcome = "aborted"
        if commits:
            self.recorder.add(Ended(self.transaction, "unknown", asked, asked))
        if commits and self.try_to_commit():
            outcome = "committed"
        else:
            persist(self.producer.abort_transaction)
        self.recorder.add(Ended(self.transaction, outcome, asked, now()))
        self.is_usable = True
        return outcome

    def try_to_commit(self) -> bool:
        try:
            persist(self.producer.commit_transaction)
        except KafkaException as error:
            if not error.args[0].txn_requires_abort():
                raise
            self.recorder.note(f"{self.transaction} must abort: {error}")
            return False
        return True

    def step(self) -> bool:
        self.begin()
        self.send_to_all()
        if self.random.random() < 0.5:
            self.producer.flush(TIMEOUT_S)
            self.stopping.wait(self.random.uniform(0, 0.2))
            self.send_to_all()
        commits = self.random.random() < 0.8
        if not commits:
            # An abort would drop the records before they were sent.
            self.producer.flush(TIMEOUT_S)
        return self.end(commits) == "committed"
