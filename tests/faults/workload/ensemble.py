"""Sets the topics and jobs up, runs all clients, and reads what is there at the end."""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from confluent_kafka import IsolationLevel, KafkaError, KafkaException
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewTopic,
    OffsetSpec,
    ResourceType,
)

from ..history import Event, FinalEnds, FinalLog, FinalView, Records
from ..lab.cluster import Cluster
from ..lab.node import request
from ..topics import PARTITION_COUNTS, PAYMENTS, TOTALS, partitions_of
from .client import Client, partition_of, place, record_of, settings
from .copier import Copier
from .readers import Committer, EndWatcher, Reader, Rereader, ViewReader, consumer
from .writers import IdempotentWriter, TransactionalWriter

JOBS = ["sums", "joins"]
VIEWS = ["per_key", "per_remainder"]
# Small, so that a round seals, compacts and transfers segments.
SEGMENT_BYTES = str(32 << 10)
PATIENCE_S = 15


class Ensemble:
    def __init__(self, cluster: Cluster, seed: int, slowdown: float) -> None:
        self.cluster, self.seed, self.slowdown = cluster, seed, slowdown
        self.admin = AdminClient(settings(cluster.servers, "admin"))
        self.writers: list[Client] = []
        self.others: list[Client] = []
        self.view_readers: list[ViewReader] = []

    def create_topics(self) -> list[str]:
        """Like the other steps of the set-up, it gives what is left to do, and may be repeated."""
        topics = []
        for name, count in PARTITION_COUNTS.items():
            policy = "compact" if name == TOTALS else "delete"
            config = {"segment.bytes": SEGMENT_BYTES, "retention.ms": "-1", "cleanup.policy": policy}
            topics.append(NewTopic(name, count, 3, config=config))
        errors = [it.exception() for it in self.admin.create_topics(topics, request_timeout=PATIENCE_S).values()]
        return [str(error) for error in errors if error and error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS]

    def deploy_jobs(self) -> list[str]:
        address, scripts = self.cluster.processors[0].address, Path(__file__).parent
        answers = [
            request(address, "PUT", f"/v1/jobs/{job}", (scripts / f"{job}.sql").read_text(), PATIENCE_S) for job in JOBS
        ]
        return [text for status, text in answers if status not in (200, 201)]

    def shrink_segments_of_jobs(self) -> list[str]:
        change = [ConfigEntry("segment.bytes", SEGMENT_BYTES, incremental_operation=AlterConfigOpType.SET)]
        names = [name for name in self.admin.list_topics(timeout=PATIENCE_S).topics if name.startswith("_trift.")]
        topics = [ConfigResource(ResourceType.TOPIC, name, incremental_configs=change) for name in names]
        changed = self.admin.incremental_alter_configs(topics, request_timeout=PATIENCE_S)
        return [str(error) for it in changed.values() if (error := it.exception())]

    def start(self) -> None:
        recorder = self.cluster.recorder
        common = self.cluster.servers, recorder, self.seed
        self.writers += [IdempotentWriter(f"payer{number}", *common) for number in (1, 2)]
        self.writers += [TransactionalWriter(f"buyer{number}", *common) for number in (1, 2)]
        self.others += [Copier(f"copier{number}", *common) for number in (1, 2)]
        self.others += [Committer(f"committer{number}", *common) for number in (1, 2)]
        self.others += [Reader("committed", *common, True), Reader("uncommitted", *common, False)]
        self.others += [Rereader("rereader", *common, True), EndWatcher("ends", *common)]
        for machine in self.cluster.processor_machines:
            self.view_readers.append(ViewReader(f"rest-{machine.address}", machine.address, recorder, self.seed))
        for client in [*self.writers, *self.others, *self.view_readers]:
            client.pause_s *= self.slowdown
            client.start()

    def behind(self, since: float, without_address: str = "") -> list[str]:
        """Who has not yet done, or seen the effect of, something that began at that time or later."""
        serving = {node.address for node in self.cluster.processors} - {without_address}
        clients = [*self.writers, *self.others, *(it for it in self.view_readers if it.address in serving)]
        return [reason for client in clients for reason in client.behind(since)]

    def stop_writers(self) -> list[str]:
        for writer in self.writers:
            writer.stopping.set()
        return [f"{writer.name} has not finished" for writer in self.writers if writer.is_alive()]

    def close_windows(self) -> None:
        closer = IdempotentWriter("closer", self.cluster.servers, self.cluster.recorder, self.seed)
        for partition in partitions_of(PAYMENTS):
            closer.send(partition, ahead_ms=10_000)
        closer.producer.flush(PATIENCE_S)

    def final_state(self) -> list[Event]:
        """Raises KafkaException if some of it cannot be read."""
        return [*self.final_views(), *self.final_logs(True), *self.final_logs(False), *self.final_ends()]

    def final_views(self) -> Iterator[FinalView]:
        for view in VIEWS:
            path = f"/v1/jobs/sums/views/{view}?fresh=true"
            status, text = request(self.cluster.processors[0].address, "GET", path, timeout_s=PATIENCE_S)
            if status == 200:
                yield FinalView(view, json.loads(text)["rows"])

    def final_logs(self, only_committed: bool) -> list[FinalLog]:
        logs: dict[str, Records] = {partition: [] for partition in partitions_of(*PARTITION_COUNTS)}
        reader = consumer(settings(self.cluster.servers, "final") | {"enable.partition.eof": True}, only_committed)
        try:
            reader.assign([place(partition) for partition in logs])
            unread, last_heard = set(logs), time.monotonic()
            while unread:
                if time.monotonic() - last_heard > PATIENCE_S:
                    raise KafkaException(f"cannot read {sorted(unread)} to the end")
                for message in reader.consume(10_000, 0.1):
                    if (error := message.error()) is None:
                        logs[partition_of(message)].append(record_of(message))
                        last_heard = time.monotonic()
                    elif error.code() == KafkaError._PARTITION_EOF:
                        unread.discard(partition_of(message))
        finally:
            reader.close()
        return [FinalLog(partition, only_committed, records) for partition, records in logs.items()]

    def final_ends(self) -> list[FinalEnds]:
        """Of the jobs' internal topics too."""
        replicas = {
            f"{name}/{index}": [f"broker-{node}" for node in partition.replicas]
            for name, topic in self.admin.list_topics(timeout=PATIENCE_S).topics.items()
            for index, partition in topic.partitions.items()
        }

        def ends(isolation: Any) -> dict[str, int]:
            asked = {place(partition): OffsetSpec.latest() for partition in replicas}
            answers = self.admin.list_offsets(asked, isolation_level=isolation, request_timeout=PATIENCE_S)
            return {f"{it.topic}/{it.partition}": answer.result().offset for it, answer in answers.items()}

        end, stable = ends(IsolationLevel.READ_UNCOMMITTED), ends(IsolationLevel.READ_COMMITTED)
        return [FinalEnds(partition, stable[partition], end[partition], nodes) for partition, nodes in replicas.items()]
