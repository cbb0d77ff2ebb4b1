"""The soak's clients that come and go. Each method is one visit, which should leave nothing behind."""

import json
from contextlib import closing

from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

import bench_path  # noqa: F401
import frames
from brokers import Cluster
from nodes import Node
from patience import administer
from rest_events import events, first_rows
from server import PATIENCE_S, BenchmarkError
from soak_orders import SHOPS

# Enough to fill a partition's memory of producers within ten minutes.
PRODUCERS_A_VISIT = 40
TRANSACTIONAL_IDS = 20


class Visitors:
    def __init__(self, cluster: Cluster, processors: list[Node]) -> None:
        self.cluster, self.processors = cluster, processors
        self.settings: dict[str, str | int | float | bool] = {"bootstrap.servers": cluster.servers, "log_level": 2}
        self.admin = AdminClient(self.settings)

    def processor(self, visit: int) -> Node:
        return self.processors[visit % len(self.processors)]

    def producer_ids(self, _visit: int) -> None:
        """Each new id writes one record."""
        metadata = self.admin.list_topics("once", PATIENCE_S)
        leader = metadata.brokers[metadata.topics["once"].partitions[0].leader]
        with frames.connect(f"{leader.host}:{leader.port}") as connection:
            connection.sendall(frames.init_producer_id() * PRODUCERS_A_VISIT)
            granted = [frames.fields("ihq", frames.receive(connection)) for _ in range(PRODUCERS_A_VISIT)]
            writes = [
                frames.produce("once", frames.batch(b"once", producer=id_)) for _, error, id_ in granted if not error
            ]
            connection.sendall(b"".join(writes))
            errors = [error for _, error, _ in granted]
            errors += [frames.partition_error(frames.receive(connection)) for _ in writes]
        # Leadership may move on a busy machine.
        if set(errors) - {0, KafkaError.NOT_LEADER_FOR_PARTITION, KafkaError.COORDINATOR_NOT_AVAILABLE}:
            raise BenchmarkError(f"new producers got the errors {set(errors)}")

    def group(self, visit: int) -> None:
        """A new group joins, reads, commits in a transaction, leaves and is deleted."""
        name, protocol = f"group-{visit}", ("classic", "consumer")[visit % 2]
        settings = {"group.id": name, "group.protocol": protocol, "enable.auto.commit": False}
        with closing(Consumer({**self.settings, **settings, "auto.offset.reset": "earliest"})) as consumer:
            consumer.subscribe(["shop_totals"])
            message = consumer.poll(PATIENCE_S)
            if message is None or json.loads(message.value() or "{}").get("shop") not in range(SHOPS):
                raise BenchmarkError(f"{name} read {message and (message.error() or message.value())!r}")
            producer = Producer({**self.settings, "transactional.id": f"visitor-{visit % TRANSACTIONAL_IDS}"})
            producer.init_transactions(PATIENCE_S)
            producer.begin_transaction()
            producer.produce("notes", name, f"note-{visit % 10}")
            offsets = [TopicPartition("shop_totals", 0, (message.offset() or 0) + 1)]
            producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata(), PATIENCE_S)
            producer.commit_transaction(PATIENCE_S)
        administer(lambda: self.admin.delete_consumer_groups([name])[name].result(), KafkaError.GROUP_ID_NOT_FOUND)

    def topic(self, visit: int) -> None:
        name = f"topic-{visit}"
        administer(
            lambda: self.admin.create_topics([NewTopic(name, 2)])[name].result(), KafkaError.TOPIC_ALREADY_EXISTS
        )
        producer = Producer(self.settings)
        producer.produce(name, "brief")
        if producer.flush(PATIENCE_S):
            raise BenchmarkError(f"could not write to {name}")
        administer(lambda: self.admin.delete_topics([name])[name].result(), KafkaError.UNKNOWN_TOPIC_OR_PART)

    def reads(self, visit: int) -> None:
        job = "/v1/jobs/sales"
        paths = [job, f"{job}/why", f"{job}/graph", f"{job}/dead-letters", f"{job}/views/shops/{visit % SHOPS}"]
        paths += ["/v1/jobs/visits/views/visits", "/v1/topics/orders/records?latest=true", "/v1/topics", "/metrics"]
        self.processor(visit).request_text("GET", paths[visit % len(paths)])
        self.cluster.nodes[visit % len(self.cluster.nodes)].request_text("GET", "/metrics")

    def follower(self, visit: int) -> None:
        """It hangs up at the first change."""
        with closing(events(self.processor(visit), "/v1/jobs/sales/views/shops?follow=true")) as stream:
            names = []
            for name, _ in stream:
                if name in ("update", "end"):
                    break
                names.append(name)
        if "ready" in names and names != ["row"] * SHOPS + ["ready"]:
            raise BenchmarkError(f"a follower got {names}")

    def query(self, visit: int) -> None:
        sql = """CREATE TABLE t (shop INT) WITH ('connector' = 'kafka', 'topic' = 'shop_totals', 'format' = 'json');
                 SELECT COUNT(DISTINCT shop) AS shops FROM t"""
        if (rows := first_rows(self.processor(visit), "/v1/queries?once=true", sql)) != [{"shops": SHOPS}]:
            raise BenchmarkError(f"a query gave {rows}")
