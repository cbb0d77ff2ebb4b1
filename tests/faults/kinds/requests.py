"""Requests that arrive late, answers that never do, and transactions that nobody ends. The producers are real ones."""

from collections.abc import Callable
from itertools import count
from typing import TypeVar

from confluent_kafka import KafkaException

from ..lab.proxy import END_TXN, PRODUCE, Trap
from ..topics import ORDERS, PAYMENTS, partitions_of
from ..workload.client import TIMEOUT_S
from ..workload.writers import IdempotentWriter, TransactionalWriter, Writer
from .burst import Burst, Fault

PATIENCE_S = 2 * TIMEOUT_S
NUMBERS = count(1)
SomeWriter = TypeVar("SomeWriter", bound=Writer)


def scripted(burst: Burst, kind: type[SomeWriter], script: Callable[[SomeWriter], str | None]) -> Fault:
    """Gives the script a producer of its own, behind the proxy."""
    cluster, name = burst.cluster, f"guest{next(NUMBERS)}"

    def fault() -> str | None:
        try:
            return script(kind(name, cluster.proxy.servers, cluster.recorder, burst.scene.clients.seed))
        except KafkaException as error:
            cluster.recorder.note(f"{name}: {error}")
            return None

    return fault


def open_and_write(writer: TransactionalWriter) -> None:
    writer.begin()
    writer.send_to_all()
    writer.producer.flush(PATIENCE_S)


def late_end(burst: Burst) -> Fault:
    """The first copy of an EndTxn arrives in the middle of the next transaction, which is to end the other way."""
    commits = burst.random.random() < 0.5

    def script(writer: TransactionalWriter) -> str | None:
        trap = Trap(END_TXN)
        open_and_write(writer)
        with burst.cluster.proxy.trapping(writer.name, trap):
            writer.end(commits)
        open_and_write(writer)
        is_delivered = trap.deliver()
        writer.send_to_all()
        writer.producer.flush(PATIENCE_S)
        writer.end(not commits)
        return f"{'a commit' if commits else 'an abort'} arrives in {writer.transaction}" if is_delivered else None

    return scripted(burst, TransactionalWriter, script)


def late_produce(burst: Burst) -> Fault:
    """A produce arrives after its transaction's abort marker: with nothing open, or in the next, which commits."""
    partition = burst.random.choice(partitions_of(ORDERS))
    drops_retries, arrives_in_next = burst.random.random() < 0.5, burst.random.random() < 0.5

    def script(writer: TransactionalWriter) -> str | None:
        trap = Trap(PRODUCE, drops_retries=drops_retries)
        open_and_write(writer)
        with burst.cluster.proxy.trapping(writer.name, trap):
            writer.send(partition)
            trap.sprung.wait(PATIENCE_S)
            writer.producer.flush(0 if drops_retries else PATIENCE_S)
            writer.end(commits=False)
        aborted = writer.transaction
        if arrives_in_next:
            open_and_write(writer)
        is_delivered = trap.deliver()
        if arrives_in_next:
            writer.end(commits=True)
        copy, when = "only" if drops_retries else "first", "in the next" if arrives_in_next else "after it"
        return f"the {copy} copy of a produce of {aborted} arrives {when}" if is_delivered else None

    return scripted(burst, TransactionalWriter, script)


def lost_answer(burst: Burst) -> Fault:
    partition = burst.random.choice(partitions_of(PAYMENTS))

    def script(writer: IdempotentWriter) -> str | None:
        trap = Trap(PRODUCE, delivers_at_once=True)
        with burst.cluster.proxy.trapping(writer.name, trap):
            writer.send(partition)
            writer.producer.flush(2 * PATIENCE_S)
        return f"{writer.name} must write to {partition} again" if trap.sprung.is_set() else None

    return scripted(burst, IdempotentWriter, script)


def unanswered_abort(burst: Burst) -> Fault:
    """A produce is stored, and aborted while it waits to be sent again. librdkafka then reuses its sequence."""
    partition = burst.random.choice(partitions_of(ORDERS))

    def script(writer: TransactionalWriter) -> str | None:
        trap = Trap(PRODUCE, delivers_at_once=True, drops_retries=True)
        open_and_write(writer)
        with burst.cluster.proxy.trapping(writer.name, trap):
            writer.send(partition)
            trap.sprung.wait(PATIENCE_S)
            writer.end(commits=False)
        open_and_write(writer)
        outcome = writer.end(commits=True)
        return f"the next transaction of {writer.name} is {outcome}" if trap.sprung.is_set() else None

    return scripted(burst, TransactionalWriter, script)


def abandon(burst: Burst) -> Fault:
    """Only its timeout ends the transaction, and until then no reader of committed records gets past it."""

    def script(writer: TransactionalWriter) -> str | None:
        writer.settings["transaction.timeout.ms"] = (TIMEOUT_S + 1) * 1000
        open_and_write(writer)
        return f"{writer.transaction} stays open" if writer.acknowledged else None

    return scripted(burst, TransactionalWriter, script)
