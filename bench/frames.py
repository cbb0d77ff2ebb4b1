"""Kafka requests written out by hand, for what no client library would send, or not cheaply enough.

All are of versions without tags.
"""

import socket
import struct
import time
from enum import IntEnum
from typing import Any

from kafka.record.default_records import DefaultRecordBatchBuilder  # type: ignore[import-untyped]

from server import PATIENCE_S


class Api(IntEnum):
    PRODUCE = 0
    FETCH = 1
    METADATA = 3
    OFFSET_COMMIT = 8
    OFFSET_FETCH = 9
    FIND_COORDINATOR = 10
    JOIN_GROUP = 11
    SYNC_GROUP = 14
    INIT_PRODUCER_ID = 22


def i16(number: int) -> bytes:
    return struct.pack(">h", number)


def i32(number: int) -> bytes:
    return struct.pack(">i", number)


def i64(number: int) -> bytes:
    return struct.pack(">q", number)


def string(text: str | None) -> bytes:
    return i16(-1) if text is None else i16(len(text)) + text.encode()


def blob(content: bytes) -> bytes:
    return i32(len(content)) + content


def array(*items: bytes) -> bytes:
    return i32(len(items)) + b"".join(items)


def frame(api: Api, version: int, body: bytes) -> bytes:
    return blob(i16(api) + i16(version) + i32(0) + string("frames") + body)


def batch(*values: bytes, producer: int = -1, sequence: int = 0) -> bytes:
    epoch, sequence = (-1, -1) if producer < 0 else (0, sequence)
    builder = DefaultRecordBatchBuilder(2, 0, False, producer, epoch, sequence, 1 << 30)
    for offset, value in enumerate(values):
        builder.append(offset, int(time.time() * 1000), None, value, [])
    return bytes(builder.build())


def produce(topic: str, records: bytes, partition: int = 0) -> bytes:
    partitions = array(i32(partition) + blob(records))
    return frame(Api.PRODUCE, 3, string(None) + i16(-1) + i32(PATIENCE_S * 1000) + array(string(topic) + partitions))


def fetch(topic: str, repeats: int = 1, partition: int = 0, offset: int = 0, max_bytes: int = (1 << 31) - 1) -> bytes:
    partitions = array(*[i32(partition) + i64(offset) + i32(max_bytes)] * repeats)
    return frame(Api.FETCH, 4, i32(-1) + i32(0) + i32(0) + i32(max_bytes) + b"\0" + array(string(topic) + partitions))


def init_producer_id(transactional_id: str | None = None, timeout_ms: int = 60_000) -> bytes:
    return frame(Api.INIT_PRODUCER_ID, 0, string(transactional_id) + i32(timeout_ms))


def connect(address: str, source: str = "127.0.0.1") -> socket.socket:
    """Any address of 127.0.0.0/8 can be the source, which lets one test be several clients."""
    host, port = address.split(":")
    return socket.create_connection((host, int(port)), PATIENCE_S, (source, 0))


def receive(connection: socket.socket) -> bytes:
    """The next response after its header. It raises `ConnectionError` if the broker has closed the connection."""

    def exactly(count: int) -> bytes:
        content = bytearray()
        while len(content) < count:
            if not (more := connection.recv(min(count - len(content), 1 << 20))):
                raise ConnectionResetError("the broker closed the connection")
            content += more
        return bytes(content)

    return exactly(int.from_bytes(exactly(4)))[4:]


def ask(connection: socket.socket, request: bytes) -> bytes:
    connection.sendall(request)
    return receive(connection)


def fields(layout: str, response: bytes, at: int = 0) -> tuple[Any, ...]:
    return struct.unpack_from(f">{layout}", response, at)


def text_at(response: bytes, at: int) -> tuple[str, int]:
    """A string, and where the next field begins."""
    end = at + 2 + fields("h", response, at)[0]
    return response[at + 2 : end].decode(), end


def partition_error(response: bytes) -> int:
    """Of the first partition, in a response that starts with its topics."""
    return int(fields("iih", response, text_at(response, 4)[1])[2])
