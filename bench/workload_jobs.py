"""A workload as a deployed job over topics."""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from server import PATIENCE_S, BenchmarkError, Server
from topics import Topic
from workloads import catalog
from workloads.answers import Answer

# A topic has no end, so this closes its windows. It has no id, by which the jobs leave it out.
LAST_EVENT = b'{"ts":"2026-03-01 00:00:00"}\n'


def job_script(name: str, expected: Answer, shards: int) -> bytes:
    def topic(topic: str, format: str) -> str:
        return f"WITH ('connector' = 'kafka', 'topic' = '{topic}', 'format' = '{format}')"

    statements = [f"SET 'trift.shards' = '{shards}'", "SET 'trift.idle-timeout' = '0 s'"]
    for table in catalog.inputs(name):
        statements.append(f"CREATE TABLE {table.name}_topic {table.schema} {topic(table.name, table.format)}")
        condition = "" if table.is_text else "WHERE id IS NOT NULL"
        statements.append(f"CREATE VIEW {table.name} AS SELECT * FROM {table.name}_topic {condition}")
    # A fresh read of any view waits for the whole job.
    statements.append(f"CREATE MATERIALIZED VIEW seen AS SELECT COUNT(*) AS n FROM {catalog.inputs(name)[0].name}")
    if name in catalog.UPDATING:
        into = "CREATE MATERIALIZED VIEW answer AS\n"
    else:
        into = catalog.insert_into_answer(expected.columns, topic(f"{name}.answer", "json"))
    return ";\n".join([*statements, into + catalog.query(name)]).encode()


def read_view(server: Server, name: str, view_and_query: str) -> Any:
    """Asks again while shards move or catch up."""
    deadline = time.monotonic() + PATIENCE_S
    while True:
        try:
            return server.request("GET", f"/v1/jobs/{name}/views/{view_and_query}")
        except BenchmarkError as error:
            if "answered 503" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def catch_up(server: Server, name: str) -> None:
    read_view(server, name, "seen?fresh=true")


def results(server: Server, name: str) -> Iterator[bytes]:
    if name not in catalog.UPDATING:
        written = Topic(server.kafka, "", 0, exists=True).sibling(f"{name}.answer")
        yield from (record.value() or b"" for record in written.committed_records())
        return
    cursor = ""
    while cursor is not None:
        page = read_view(server, name, f"answer?limit=10000&cursor={quote(cursor)}")
        yield from (json.dumps(row).encode() for row in page["rows"])
        cursor = page["next"]


def fault_of_job(server: Server, name: str, expected: Answer, scratch: Path) -> str | None:
    """What is wrong with its output, once it has caught up."""
    if letters := server.request("GET", f"/v1/jobs/{name}")["dead_letters"]:
        return f"{letters} dead letters"
    with scratch.open("wb") as lines:
        lines.writelines(row + b"\n" for row in results(server, name))
    return expected.difference(scratch)
