"""From a record's sending to its arrival at a consumer, with librdkafka on both sides."""

import multiprocessing
import struct
import time
from contextlib import closing

from server import PATIENCE_S, BenchmarkError
from sizes import Size
from topics import Topic
from writer import idempotent_producer

# Its number, and when it was sent. Every process reads the same monotonic clock.
RECORD = struct.Struct(">qd84x")
BURSTS_PER_S = 1000


def send(servers: str, topic: str, per_s: int, count: int) -> None:
    producer = idempotent_producer(servers)
    producer.list_topics(topic, PATIENCE_S)
    # The producer gets its id.
    producer.produce(topic, RECORD.pack(0, time.monotonic()))
    producer.flush(PATIENCE_S)
    started, burst = time.monotonic(), max(1, per_s // BURSTS_PER_S)
    for number in range(1, count):
        if number % burst == 0:
            producer.poll(0)
            time.sleep(max(0, started + number / per_s - time.monotonic()))
        producer.produce(topic, RECORD.pack(number, time.monotonic()))
    producer.flush(PATIENCE_S)


def latencies(topic: Topic, size: Size) -> list[float]:
    """The topic must have one partition."""
    warming, timed = (round(seconds * size.records_per_s) for seconds in (size.quiet_s, size.latency_s))
    arguments = (topic.servers, topic.name, size.records_per_s, warming + timed)
    sender = multiprocessing.get_context("spawn").Process(target=send, args=arguments, daemon=True)
    times = []
    with closing(topic.consumer(reports_end=False)) as consumer:
        sender.start()
        for expected in range(warming + timed):
            if (message := consumer.poll(PATIENCE_S)) is None or message.error():
                raise BenchmarkError(f"record {expected} did not arrive: {message and message.error()}")
            number, sent_at = RECORD.unpack(message.value() or b"")
            times.append(time.monotonic() - sent_at)
            if number != expected:
                raise BenchmarkError(f"record {number} came in place of {expected}")
    sender.join()
    return times[warming:]
