"""A proxy in front of each broker that can hold a request back, or lose its answer."""

import socket
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from .network import CLIENTS

PRODUCE, END_TXN = 0, 26
PATIENCE_S = 3


@dataclass
class Trap:
    """Catches a client's next request of one API, and hangs up on the client, which then sends it again."""

    api: int
    delivers_at_once: bool = False
    drops_retries: bool = False
    sprung: threading.Event = field(default_factory=threading.Event)
    held: tuple[socket.socket, bytes] | None = None

    def deliver(self) -> bool:
        """Sends the request on the connection that it was meant for, and waits until the broker has reacted."""
        if self.held is None:
            return False
        (broker, frame), self.held = self.held, None
        with broker:
            try:
                broker.sendall(frame)
            except OSError:
                return False
            with suppress(OSError):
                broker.settimeout(PATIENCE_S)
                broker.recv(1)
        return True


def read_frame(source: socket.socket) -> bytes:
    size = source.recv(4, socket.MSG_WAITALL)
    body = source.recv(int.from_bytes(size), socket.MSG_WAITALL) if len(size) == 4 else b""
    if not body or len(body) < int.from_bytes(size):
        raise ConnectionError
    return size + body


class Proxy:
    def __init__(self, brokers: dict[int, tuple[str, int]]) -> None:
        self.servers = ",".join(f"{CLIENTS}:{port}" for port in brokers)
        self.traps: dict[bytes, Trap] = {}
        for port, broker in brokers.items():
            listener = socket.create_server((CLIENTS, port))
            threading.Thread(target=self.accept, args=(listener, broker), daemon=True).start()

    @contextmanager
    def trapping(self, client_id: str, trap: Trap) -> Iterator[None]:
        self.traps[client_id.encode()] = trap
        try:
            yield
        finally:
            del self.traps[client_id.encode()]

    def accept(self, listener: socket.socket, broker: tuple[str, int]) -> None:
        while True:
            threading.Thread(target=self.serve, args=(listener.accept()[0], broker), daemon=True).start()

    def serve(self, client: socket.socket, address: tuple[str, int]) -> None:
        """Passes on one request at a time. Its clients are producers, all of whose requests have answers."""
        with client, suppress(OSError), socket.create_connection(address, PATIENCE_S) as broker:
            broker.settimeout(None)
            while True:
                frame = read_frame(client)
                _size, api, _version, _correlation, length = struct.unpack_from(">ihhih", frame)
                trap = self.traps.get(frame[14 : 14 + length])
                if trap and trap.api == api and not trap.sprung.is_set():
                    trap.held = broker.dup(), frame
                    if not trap.delivers_at_once or trap.deliver():
                        trap.sprung.set()
                    return
                if trap and trap.api == api and trap.drops_retries:
                    return
                broker.sendall(frame)
                client.sendall(read_frame(broker))
