"""A bridge with a network namespace for each machine. The clients are in the bridge's own namespace."""

import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .system import run

CLIENTS = "10.77.0.1"

# Packets are dropped where they arrive, so their sender learns nothing.
FILTER = """
table ip lab {
    set unheard { type ipv4_addr; }
    chain input { type filter hook input priority 0; ip saddr @unheard drop; }
}
"""

# A sender's address and a receiver's.
Link = tuple[str, str]


def links(senders: Iterable[str], receivers: Iterable[str]) -> list[Link]:
    receivers = list(receivers)
    return [(sender, receiver) for sender in senders for receiver in receivers if sender != receiver]


def both_ways(some: list[str], others: list[str]) -> list[Link]:
    return links(some, others) + links(others, some)


class Network:
    def __init__(self, folder: Path) -> None:
        self.folder, self.lock = folder, threading.Lock()
        self.cuts: Counter[Link] = Counter()
        # For each address, what runs a command in its namespace.
        self.entrances: dict[str, list[str]] = {CLIENTS: []}
        run("ip", "link", "add", "name", "hub", "type", "bridge")
        self.bring_up(CLIENTS, "hub")

    def add_host(self, number: int) -> str:
        address, port, namespace = f"10.77.0.{number}", f"port{number}", self.folder / f"network-{number}"
        namespace.touch()
        run("unshare", f"--net={namespace}", "true")
        run("ip", "link", "add", "name", port, "type", "veth", "peer", "name", "eth0", "netns", namespace)
        run("ip", "link", "set", port, "master", "hub", "up")
        self.entrances[address] = ["nsenter", f"--net={namespace}"]
        self.bring_up(address, "eth0")
        return address

    def bring_up(self, address: str, device: str) -> None:
        script = f"link set lo up\naddress add {address}/24 dev {device}\nlink set {device} up\n"
        run(*self.entrances[address], "ip", "-batch", "-", stdin=script)
        run(*self.entrances[address], "nft", "-f", "-", stdin=FILTER)

    def around(self, addresses: list[str]) -> list[Link]:
        return both_ways(addresses, list(self.entrances))

    @contextmanager
    def cut(self, broken: list[Link]) -> Iterator[None]:
        """Cuts may overlap. A link works again when the last one that has it ends."""
        self.change(broken, 1)
        try:
            yield
        finally:
            self.change(broken, -1)

    def change(self, changed: list[Link], by: int) -> None:
        with self.lock:
            for link in changed:
                self.cuts[link] += by
            for receiver in dict.fromkeys(receiver for _, receiver in changed):
                unheard = [sender for sender, to in +self.cuts if to == receiver]
                script = ["flush set ip lab unheard", *(f"add element ip lab unheard {{ {it} }}" for it in unheard)]
                run(*self.entrances[receiver], "nft", "-f", "-", stdin="\n".join(script))
