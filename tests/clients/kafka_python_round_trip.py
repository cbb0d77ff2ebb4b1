"""Writes a record with kafka-python, and prints what a group reads. Takes a broker, a topic and a Kafka release."""

import sys

import kafka

broker, topic, release = sys.argv[1:]
settings = {
    "bootstrap_servers": broker,
    "api_version": None if release == "any" else tuple(map(int, release.split("."))),
}
kafka.KafkaProducer(**settings).send(topic, b"hello").get(60)
reader = kafka.KafkaConsumer(topic, group_id=topic, auto_offset_reset="earliest", **settings)
print(next(reader).value.decode())
reader.commit()
reader.close()
