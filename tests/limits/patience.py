"""Asks again where a server says to, as one on a busy machine may."""

import time
from collections.abc import Callable
from typing import TypeVar
from urllib.error import HTTPError

from confluent_kafka import KafkaError, KafkaException

import bench_path  # noqa: F401
from server import PATIENCE_S, BenchmarkError

T = TypeVar("T")


def is_passing(error: BaseException | None) -> bool:
    if isinstance(error, KafkaException):
        return error.args[0].code() in (KafkaError.REQUEST_TIMED_OUT, KafkaError.NON_EMPTY_GROUP)
    if isinstance(error, HTTPError):
        return error.code == 503
    return error is not None and is_passing(error.__cause__)


def patiently(action: Callable[[], T]) -> T:
    deadline = time.monotonic() + PATIENCE_S
    while True:
        try:
            return action()
        except (BenchmarkError, HTTPError, KafkaException) as error:
            if not is_passing(error) or time.monotonic() > deadline:
                raise
        time.sleep(1)


def administer(change: Callable[[], object], done_already: int) -> None:
    """An attempt that timed out may have worked, and then the next gets the error `done_already`."""
    try:
        patiently(change)
    except KafkaException as error:
        if error.args[0].code() != done_already:
            raise
