"""The Kafka shell tools and Java programs that the suite calls, as far as it uses them, on confluent-kafka."""

import argparse
import shlex
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from confluent_kafka import Consumer, Producer
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    NewPartitions,
    NewTopic,
    ResourcePatternType,
    ResourceType,
)

PATIENCE_S = 60


def install(folder: Path) -> None:
    """Makes `folder` serve as both `KAFKA_PATH` and the tests' working directory."""
    # The suite builds its Java programs by `make java`.
    (folder / "Makefile").write_text(".PHONY: java\njava:\n")
    for path, program in [("bin/kafka-topics.sh", "topics"), ("bin/kafka-acls.sh", "acls"), ("java/run-class.sh", "")]:
        script = folder / path
        script.parent.mkdir(exist_ok=True)
        script.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, __file__])} {program} "$@"\n')
        script.chmod(0o755)


def acl(kind: ResourceType, name: str, user: str, operation: AclOperation, permission: AclPermissionType) -> AclBinding:
    return AclBinding(kind, name, ResourcePatternType.LITERAL, user, "*", operation, permission)


def parse(arguments: list[str], switches: str, options: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    for switch in switches.split():
        parser.add_argument(f"--{switch}", action="store_true")
    for option in ["bootstrap-server", "topic", *options.split()]:
        parser.add_argument(f"--{option}")
    parser.add_argument("--config", action="append", default=[])
    return parser.parse_args(arguments)


def wait(futures: Mapping[Any, Future[Any]]) -> None:
    for future in futures.values():
        future.result(PATIENCE_S)


def topics(arguments: list[str]) -> None:
    args = parse(arguments, "create alter delete", "partitions replication-factor")
    admin = AdminClient({"bootstrap.servers": args.bootstrap_server})
    if args.create:
        config = dict(setting.split("=", 1) for setting in args.config)
        topic = NewTopic(args.topic, int(args.partitions), int(args.replication_factor), config=config)
        wait(admin.create_topics([topic]))
    elif args.alter:
        wait(admin.create_partitions([NewPartitions(args.topic, int(args.partitions))]))
    else:
        wait(admin.delete_topics([args.topic]))


def acls(arguments: list[str]) -> None:
    args = parse(arguments, "add remove force", "operation allow-principal allow-host deny-principal deny-host")
    admin = AdminClient({"bootstrap.servers": args.bootstrap_server})
    user, operation = args.allow_principal or args.deny_principal, AclOperation[args.operation.upper()]
    permission = AclPermissionType.ALLOW if args.allow_principal else AclPermissionType.DENY
    if args.add:
        wait(admin.create_acls([acl(ResourceType.TOPIC, args.topic, user, operation, permission)]))
    else:
        exactly = ResourcePatternType.LITERAL
        doomed = AclBindingFilter(ResourceType.TOPIC, args.topic, exactly, user, "*", operation, permission)
        wait(admin.delete_acls([doomed]))


def transaction_producer(arguments: list[str]) -> None:
    servers, *commands = arguments
    given: dict[str, str] = {}
    producers: dict[str, Producer] = {}
    for command in commands:
        match [word.strip() for word in command.split(",")]:
            case ["topic" | "testid" as name, value]:
                given[name] = value
            case ["sleep", milliseconds]:
                time.sleep(int(milliseconds) / 1000)
            case ["exit", code]:
                sys.exit(int(code))
            case [name, partition, first_key, count, step, flush]:
                if name not in producers:
                    settings = {} if step == "None" else {"transactional.id": f"{given['testid']}-{name}"}
                    producers[name] = Producer({"bootstrap.servers": servers, "enable.idempotence": True, **settings})
                    if settings:
                        producers[name].init_transactions(PATIENCE_S)
                producer = producers[name]
                if step.startswith("Begin"):
                    producer.begin_transaction()
                for number in range(int(count)):
                    key = bytes([(int(first_key, 0) + number) % 256])
                    producer.produce(given["topic"], b"four", key, int(partition))
                if flush == "DoFlush":
                    producer.flush(PATIENCE_S)
                if step.endswith("Commit"):
                    producer.commit_transaction(PATIENCE_S)
                elif step.endswith("Abort"):
                    producer.abort_transaction(PATIENCE_S)
            case _:
                sys.exit(f"unknown command: {command}")
    for producer in producers.values():
        producer.flush(PATIENCE_S)


def cooperative_consumer(arguments: list[str]) -> None:
    """Stays until it has six partitions. Like the Java program, it speaks the classic protocol in every run."""
    _, servers, *names, group = arguments
    settings = {"bootstrap.servers": servers, "group.id": group, "partition.assignment.strategy": "cooperative-sticky"}
    consumer, deadline = Consumer({**settings}), time.monotonic() + 5 * PATIENCE_S
    consumer.subscribe(names)
    while len(consumer.assignment()) != 6 and time.monotonic() < deadline:
        consumer.poll(1)
    consumer.close()


PROGRAMS: dict[str, Callable[[list[str]], None]] = {
    "topics": topics,
    "acls": acls,
    "TransactionProducerCli": transaction_producer,
    "IncrementalRebalanceCli": cooperative_consumer,
}

if __name__ == "__main__":
    PROGRAMS[sys.argv[1]](sys.argv[2:])
