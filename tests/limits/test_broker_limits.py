"""The limits of requests, batches, groups and transactions."""

import socket
from collections.abc import Callable
from dataclasses import dataclass

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import NewPartitions, NewTopic

import bench_path  # noqa: F401
from capped import KIB, MIB, Capped, new_name
from frames import (
    Api,
    array,
    ask,
    batch,
    blob,
    connect,
    fetch,
    fields,
    frame,
    i32,
    i64,
    init_producer_id,
    partition_error,
    produce,
    receive,
    string,
)
from nodes import wait_until

MOST = (1 << 31) - 1


def join(connection: socket.socket, group: str = "", session_ms: int = 60_000, protocols: int = 1) -> int:
    offered = array(*(string(f"p{number}") + blob(b"") for number in range(protocols)))
    body = string(group or new_name()) + i32(session_ms) + string("") + string("other") + offered
    return int(fields("h", ask(connection, frame(Api.JOIN_GROUP, 0, body)))[0])


def commit(connection: socket.socket, group: str = "g", metadata: str = "") -> int:
    offsets = array(string("others") + array(i32(0) + i64(0) + string(metadata)))
    body = string(group) + i32(-1) + string("") + i64(-1) + offsets
    return partition_error(ask(connection, frame(Api.OFFSET_COMMIT, 2, body)))


def begin(connection: socket.socket, name: str = "t", timeout_ms: int = 60_000) -> int:
    return int(fields("ih", ask(connection, init_producer_id(name, timeout_ms)))[1])


@dataclass
class Coded:
    """A limit that is answered with an error code."""

    attempt: Callable[[socket.socket, int], int]
    inside: int
    outside: list[int]
    error: str


CODED = {
    "shortest session": Coded(lambda to, n: join(to, session_ms=n), 2000, [1999, -MOST], "INVALID_SESSION_TIMEOUT"),
    "longest session": Coded(
        lambda to, n: join(to, session_ms=n), 1_800_000, [1_800_001, MOST], "INVALID_SESSION_TIMEOUT"
    ),
    "assignors": Coded(lambda to, n: join(to, protocols=n), 32, [33, 150_000], "INVALID_REQUEST"),
    "a joined group's id": Coded(lambda to, n: join(to, "g" * n), 4096, [4097, 32_767], "INVALID_GROUP_ID"),
    "a committing group's id": Coded(lambda to, n: commit(to, "g" * n), 4096, [4097, 32_767], "INVALID_GROUP_ID"),
    "an offset's metadata": Coded(
        lambda to, n: commit(to, metadata="m" * n), 4096, [4097, 32_767], "OFFSET_METADATA_TOO_LARGE"
    ),
    "a transactional id": Coded(lambda to, n: begin(to, "t" * n), 4096, [4097, 32_767], "INVALID_REQUEST"),
    "a transaction's timeout": Coded(
        lambda to, n: begin(to, timeout_ms=n), 3_600_000, [3_600_001, MOST, -1], "INVALID_TRANSACTION_TIMEOUT"
    ),
}


@pytest.mark.parametrize("limit", CODED.values(), ids=CODED)
def test_a_limit_with_a_code(broker: Capped, limit: Coded) -> None:
    with connect(broker.kafka) as connection:
        assert limit.attempt(connection, limit.inside) == 0
        for size in limit.outside:
            with broker.quickly():
                assert KafkaError(limit.attempt(connection, size)).name() == limit.error


def offset_fetch(partitions: int) -> bytes:
    return frame(Api.OFFSET_FETCH, 1, string("g") + array(string("others") + array(*map(i32, range(partitions)))))


CLOSING = {
    "a size of 2 GiB": (i32(MOST), "over the limit of 104857600"),
    "a size of 100 MiB and a byte": (i32(100 * MIB + 1), "over the limit of 104857600"),
    "a count with nothing behind it": (frame(Api.METADATA, 1, i32(MOST)), "closed a connection"),
    "200,001 elements": (offset_fetch(200_000), "elements"),
    "ten million elements": (frame(Api.METADATA, 1, i32(10**7) + string("") * 10**7), "elements"),
}


@pytest.mark.parametrize("case", CLOSING)
def test_a_request_that_is_too_large_closes_its_connection(broker: Capped, case: str) -> None:
    request, logged = CLOSING[case]
    with connect(broker.kafka) as connection, broker.quickly(), pytest.raises(ConnectionError):
        ask(connection, request)
    wait_until("the log names the limit", lambda: logged in broker.log.read_text())


def test_a_request_of_the_most_elements_is_answered(broker: Capped) -> None:
    with connect(broker.kafka) as connection:
        assert len(ask(connection, offset_fetch(199_999))) > 199_999 * 16


def test_a_request_of_the_most_bytes_is_answered(broker: Capped) -> None:
    request = produce("others", bytes(100 * MIB + 4 - len(produce("others", b""))))
    with connect(broker.kafka) as connection:
        assert partition_error(ask(connection, request)) == KafkaError.MSG_SIZE_TOO_LARGE


def test_a_batch_has_a_default_limit_and_a_greatest(broker: Capped) -> None:
    admin = broker.admin()
    admin.create_topics([NewTopic("usual", 1)])["usual"].result()
    for topic, limit in [("usual", MIB), (broker.topic(), 64 * MIB)]:
        assert broker.produce(topic, [bytes(limit - 100)]) == []
        assert broker.produce(topic, [bytes(limit + 100)]) == [KafkaError.MSG_SIZE_TOO_LARGE]


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_a_compression_bomb_is_refused(broker: Capped, codec: str) -> None:
    topic = broker.topic()
    assert broker.produce(topic, [bytes(128 * MIB - 100)], codec) == []
    with broker.quickly():
        assert broker.produce(topic, [bytes(900 * MIB)], codec) == [KafkaError.MSG_SIZE_TOO_LARGE]


def test_a_fetch_is_bounded_whatever_it_asks_for(broker: Capped) -> None:
    """It gets at most a quarter of the pool for responses, which is an eighth of the cap."""
    topic = broker.topic()
    assert broker.produce(topic, [bytes(900 * KIB)] * 100) == []
    with connect(broker.kafka) as connection:
        assert 16 * MIB < len(ask(connection, fetch(topic))) <= 32 * MIB + KIB
        assert len(ask(connection, fetch(topic, repeats=100_000))) < 60 * MIB


@pytest.mark.parametrize("partitions", [10_001, 100_000])
def test_too_many_partitions_are_refused(broker: Capped, partitions: int) -> None:
    admin = broker.admin()
    admin.create_topics([NewTopic("inside", 9_900)], validate_only=True)["inside"].result()
    with broker.quickly():
        changes = admin.create_topics([NewTopic("outside", partitions)])
        changes |= admin.create_partitions([NewPartitions("others", partitions)])
        for change in changes.values():
            with pytest.raises(KafkaException, match=r"INVALID_PARTITIONS.*10,?000"):
                change.result()


def test_a_partition_forgets_its_longest_silent_producers(broker: Capped) -> None:
    topic = broker.topic()
    with connect(broker.kafka) as connection:
        for first in range(0, 12_000, 50):
            connection.sendall(b"".join(produce(topic, batch(b"", producer=id_)) for id_ in range(first, first + 50)))
            assert {partition_error(receive(connection)) for _ in range(50)} == {0}
        gap = [
            partition_error(ask(connection, produce(topic, batch(b"", producer=id_, sequence=7))))
            for id_ in (2000, 1999)
        ]
    assert gap == [KafkaError.OUT_OF_ORDER_SEQUENCE_NUMBER, 0]


SUBSCRIPTIONS = {
    "names": (["others"] + [f"t{n}" for n in range(9_999)], [f"t{n}" for n in range(30_000)], "Invalid request"),
    "an expression's text": (["^others|" + "a" * 8000], ["^" + "a" * 30_000], "regular expression"),
    "a compiled expression": (["^others|a{100}"], ["^((a{100}){100}){100}"], "regular expression"),
}


@pytest.mark.parametrize("case", SUBSCRIPTIONS)
def test_a_subscription_is_bounded(broker: Capped, case: str) -> None:
    def first_news(topics: list[str]) -> str:
        settings = {"group.id": new_name(), "group.protocol": "consumer", "log_level": 0}
        consumer, news = Consumer({"bootstrap.servers": broker.kafka, **settings}), list[str]()

        def has_news() -> bool:
            error = (message := consumer.poll(0.1)) and message.error()
            if error and error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                news.append(error.str())
            elif consumer.assignment() == [TopicPartition("others", 0)]:
                news.append("assigned")
            return bool(news)

        consumer.subscribe(topics)
        try:
            wait_until("the member hears something", has_news, every_s=0)
        finally:
            consumer.close()
        return news[0]

    inside, outside, named = SUBSCRIPTIONS[case]
    assert first_news(inside) == "assigned"
    with broker.quickly():
        assert named in first_news(outside)
