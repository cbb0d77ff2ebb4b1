"""`trift processor` processes around their brokers, with default settings and one job."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from backlog import JOB, JOB_ROUTE
from brokers import brokers
from cgroups import Launcher
from nodes import Node, free_addresses, supervised, wait_until
from server import BenchmarkError
from sizes import Size

UNLIMITED: Launcher = []


class Fleet:
    def __init__(self, servers: str) -> None:
        self.servers = servers
        self.nodes: list[Node] = []

    def get(self, path: str) -> Any:
        return self.nodes[0].request("GET", path)

    def members(self) -> dict[str, Any]:
        return {member["address"]: member for member in self.get("/v1/nodes")["nodes"]}

    def is_acquainted(self) -> bool:
        """A node that is alone never measures its speed."""
        if not all(node.is_ready() for node in self.nodes):
            return False
        members = self.members()
        is_measured = len(members) == 1 or all(member["speed"] is not None for member in members.values())
        return members.keys() == {node.http for node in self.nodes} and is_measured

    def deploy_word_count(self, shards: int, more_sql: str = "") -> None:
        script = f"SET 'trift.shards' = '{shards}';\n{JOB.read_text()}\n{more_sql}"
        self.nodes[0].request("PUT", JOB_ROUTE, script.encode())

    def shards_of_each(self) -> list[int]:
        members = self.members()
        return [members[node.http]["shards"] for node in self.nodes]

    def settle(self, size: Size, owners: int) -> None:
        """Waits until the first `owners` nodes have shards, the standbys are warm, and nothing moves."""
        last: Any = None
        since = time.monotonic()

        def is_settled() -> bool:
            nonlocal last, since
            job = self.get(JOB_ROUTE)
            shards = [shard for part in job["parts"] for shard in part["shards"]]
            if shards != last:
                last, since = shards, time.monotonic()
            is_warm = len(self.nodes) == 1 or all(shard["standbys"] for shard in shards)
            is_spread = {node.http for node in self.nodes[:owners]} <= {shard["node"] for shard in shards}
            is_still = job["status"] in ("running", "paused") and time.monotonic() - since > size.quiet_s
            return is_still and is_warm and (is_spread or not size.is_real)

        wait_until("the processors know one another's speeds", self.is_acquainted, every_s=0.1)
        try:
            wait_until("the placement has settled", is_settled, every_s=0.1)
        except BenchmarkError as error:
            error.add_note(f"The job: {self.get(JOB_ROUTE)}\nThe nodes: {self.members()}")
            raise


@contextmanager
def processors(binary: Path, launchers: list[Launcher], broker_count: int = 1) -> Iterator[Fleet]:
    """Starts the brokers, and a processor for each launcher, in empty folders."""
    with brokers(binary, broker_count) as cluster, tempfile.TemporaryDirectory(prefix="trift-bench-") as folder:
        wait_until("the brokers are ready", lambda: all(node.is_ready() for node in cluster.nodes))
        fleet, free = Fleet(cluster.servers), free_addresses()
        with supervised(fleet.nodes):
            for number, launcher in enumerate(launchers, 1):
                command = [*launcher, str(binary), "processor", "--brokers", cluster.servers]
                fleet.nodes.append(Node(command, Path(folder) / f"processor-{number}", cluster.servers, next(free)))
            if launchers:
                wait_until("the processors know one another's speeds", fleet.is_acquainted, every_s=0.1)
            yield fleet
