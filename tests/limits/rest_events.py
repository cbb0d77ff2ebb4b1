"""The server-sent events of a followed view or of a query."""

import json
import urllib.request
from collections.abc import Generator
from contextlib import closing
from typing import Any

import bench_path  # noqa: F401
from server import PATIENCE_S, WITHOUT_PROXY, BenchmarkError, Server


def events(server: Server, path: str, sql: str | None = None) -> Generator[tuple[str, Any], None, None]:
    request = urllib.request.Request(f"http://{server.http}{path}", sql.encode() if sql else None)
    with WITHOUT_PROXY.open(request, timeout=PATIENCE_S) as reply:
        name = ""
        for line in reply:
            if line.startswith(b"event: "):
                name = line[7:].decode().strip()
            elif line.startswith(b"data: "):
                yield name, json.loads(line[6:])


def first_rows(server: Server, path: str, sql: str | None = None) -> list[Any]:
    """Those before `ready`, at which it hangs up."""
    rows = []
    with closing(events(server, path, sql)) as stream:
        for name, content in stream:
            if name == "row":
                rows.append(content)
            elif name == "ready":
                return rows
            elif name == "end":
                raise BenchmarkError(f"{path} ended: {content}")
    raise BenchmarkError(f"{path} ended before its rows did")
