"""Clients that watch: readers of topics, of their ends, of a group's offsets and of a view."""

import json
import time
from collections import defaultdict
from contextlib import suppress
from itertools import count

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from ..history import EndSeen, OffsetCommitted, OffsetFetched, OutOfRange, Read, Recorder, Records, ViewRead, now
from ..lab.node import request
from ..topics import COPIES, MATCHES, ORDERS, PAYMENTS, TOTALS, WINDOWS, partitions_of
from .client import TIMEOUT_S, Client, partition_of, place, record_of


def consumer(settings: dict[str, object], only_committed: bool) -> Consumer:
    isolation = "read_committed" if only_committed else "read_uncommitted"
    own = {"group.id": settings["client.id"], "enable.auto.commit": False, "auto.offset.reset": "error"}
    return Consumer({**settings, **own, "isolation.level": isolation, "fetch.error.backoff.ms": 100})


class Reader(Client):
    """Follows partitions from their start. Each record has the time of its input, which shows how current they are."""

    pause_s = 0.1

    def __init__(self, name: str, servers: str, recorder: Recorder, seed: int, only_committed: bool) -> None:
        super().__init__(name, servers, recorder, seed)
        self.only_committed, self.consumer = only_committed, consumer(self.settings, only_committed)
        self.starts = count()
        self.read(partitions_of(PAYMENTS, ORDERS, COPIES, TOTALS, MATCHES, WINDOWS))

    def read(self, partitions: list[str]) -> None:
        self.reading, self.newest = f"{self.name}:{next(self.starts)}", dict.fromkeys(partitions, 0.0)
        self.positions = {partition: place(partition) for partition in partitions}
        # Where it was last told of a truncation.
        self.doubted: dict[str, int] = {}
        self.consumer.assign(list(self.positions.values()))

    def step(self) -> bool:
        arrived: dict[str, Records] = defaultdict(list)
        truncated = {}
        for message in self.consumer.consume(10_000, 0):
            if (error := message.error()) is None:
                partition, record = partition_of(message), record_of(message)
                arrived[partition].append(record)
                self.positions[partition] = place(partition, record[0] + 1, message.leader_epoch() or -1)
            elif error.code() in (KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION):
                if "truncation detected" in error.str():
                    truncated[partition_of(message)] = error.str()
                else:
                    self.recorder.add(OutOfRange(self.reading, f"{partition_of(message)}: {error.str()}"))
        for partition, detail in truncated.items():
            self.ask_again(partition, detail)
        for partition, records in arrived.items():
            self.recorder.add(Read(self.reading, self.only_committed, partition, records, now()))
            times = (json.loads(value)["ts"] / 1000 for _, value in records[-20:] if value)
            self.newest[partition] = max([self.newest[partition], *times])
        return True

    def ask_again(self, partition: str, detail: str) -> None:
        """librdkafka may hold the answer about one epoch against a position that has since moved into the next.

        A true truncation is reported again when the position itself is validated.
        """
        if self.doubted.get(partition) == (offset := self.positions[partition].offset):
            self.recorder.add(OutOfRange(self.reading, f"{partition}: {detail}"))
            return
        self.doubted[partition] = offset
        # The error has stopped the partition. Only a seek validates, and only once the partition has started again.
        self.consumer.assign(list(self.positions.values()))
        for _ in range(10 * TIMEOUT_S):
            with suppress(KafkaException):
                self.consumer.seek(self.positions[partition])
                return
            time.sleep(0.1)
        self.recorder.add(OutOfRange(self.reading, f"{partition}, which could not be asked again: {detail}"))

    def behind(self, since: float) -> list[str]:
        return [f"{self.name} has nothing new from {it}" for it, newest in self.newest.items() if newest < since]


class Rereader(Reader):
    """Reads one partition after another from its start, which brokers must serve from their disks."""

    pause_s = 2

    def step(self) -> bool:
        super().step()
        self.read([self.random.choice(partitions_of(PAYMENTS, ORDERS, COPIES, MATCHES, WINDOWS))])
        return True

    def behind(self, since: float) -> list[str]:
        return []


class EndWatcher(Client):
    pause_s = 0.2

    def __init__(self, name: str, servers: str, recorder: Recorder, seed: int) -> None:
        super().__init__(name, servers, recorder, seed)
        self.consumer = consumer(self.settings, only_committed=False)

    def step(self) -> bool:
        self.consumer.poll(0)
        partition, asked = self.random.choice(partitions_of(PAYMENTS, ORDERS)), now()
        if (marks := self.consumer.get_watermark_offsets(place(partition), 1)) is None:
            return False
        self.recorder.add(EndSeen(partition, marks[1], asked, now()))
        return True


class Committer(Client):
    """The only one to commit for its group. It counts upwards, and reads back what the group has."""

    def __init__(self, name: str, servers: str, recorder: Recorder, seed: int) -> None:
        super().__init__(name, servers, recorder, seed)
        own = {"session.timeout.ms": TIMEOUT_S * 1000, "heartbeat.interval.ms": 1000}
        self.consumer, self.offsets = consumer(self.settings | own, only_committed=True), count(1)

    def step(self) -> bool:
        self.consumer.poll(0)
        (found,) = self.consumer.committed([TopicPartition(PAYMENTS, 0)], TIMEOUT_S)
        if found.error:
            raise KafkaException(found.error)
        self.recorder.add(OffsetFetched(self.name, max(0, found.offset)))
        offset, asked, is_acknowledged = next(self.offsets), now(), False
        try:
            outcomes = self.consumer.commit(offsets=[TopicPartition(PAYMENTS, 0, offset)], asynchronous=False)
            is_acknowledged = outcomes[0].error is None
        finally:
            is_in_doubt = not is_acknowledged or now() - asked > TIMEOUT_S / 2
            self.recorder.add(OffsetCommitted(self.name, offset, is_acknowledged, is_in_doubt))
        return is_acknowledged


class ViewReader(Client):
    """Asks whichever processor is at one address."""

    def __init__(self, name: str, address: str, recorder: Recorder, seed: int) -> None:
        super().__init__(name, "", recorder, seed)
        self.address = address

    def step(self) -> bool:
        is_fresh, asked = self.random.random() < 0.3, now()
        path = f"/v1/jobs/sums/views/per_key?fresh={json.dumps(is_fresh)}"
        status, text = request(self.address, "GET", path, timeout_s=2 * TIMEOUT_S)
        if status == 200:
            counts = {str(row["k"]): row["n"] for row in json.loads(text)["rows"]}
            self.recorder.add(ViewRead(self.name, is_fresh, counts, asked, now()))
        elif status:
            self.recorder.note(f"{self.name}: {status} {text}")
        return status == 200
