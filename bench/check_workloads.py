"""Checks each workload against DuckDB: through `trift run`, and through topics while a processor is killed."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import quote

from fleet import UNLIMITED, Fleet, processors
from nodes import wait_until
from server import PATIENCE_S, BenchmarkError, build_release, run_or_explain, without_settings
from text import write_text
from topics import Topic
from workloads import catalog
from workloads.answers import Answer, answer
from workloads.auction import EVENTS_PER_SECOND, write_auction

# A small run has fewer events a second, so that it still spans several windows.
MIN_SECONDS = 40
PARTITIONS = 2
SHARDS = 2
JOBS_AT_ONCE = 6
# A topic has no end, so this closes its windows. It has no id, by which the jobs leave it out.
LAST_EVENT = b'{"ts":"2026-03-01 00:00:00"}\n'

# The workload, the way in which it ran, and what was wrong.
Verdict = tuple[str, str, str | None]


def parse(text: str | bytes) -> Any:
    return json.loads(text, parse_float=Decimal)


def check_runs(binary: Path, data: Path, answers: dict[str, Answer]) -> Iterator[Verdict]:
    for name, expected in answers.items():
        script = data / f"{name}.sql"
        script.write_text(catalog.file_script(name, data))
        for mode in ["streaming", "batch"]:
            command = [str(binary), "run", str(script), "--mode", mode, "--output", "jsonl"]
            ran = subprocess.run(command, env=without_settings(), capture_output=True, text=True)
            rows = map(parse, ran.stdout.splitlines())
            yield name, mode, f"it failed: {ran.stderr}" if ran.returncode else expected.difference(rows)


def job_script(name: str, expected: Answer) -> str:
    def topic(topic: str, format: str) -> str:
        return f"WITH ('connector' = 'kafka', 'topic' = '{topic}', 'format' = '{format}')"

    statements = [f"SET 'trift.shards' = '{SHARDS}'", "SET 'trift.idle-timeout' = '0 s'"]
    for table in catalog.inputs(name):
        statements.append(f"CREATE TABLE {table.name}_topic {table.schema} {topic(table.name, table.format)}")
        condition = "" if table.is_text else "WHERE id IS NOT NULL"
        statements.append(f"CREATE VIEW {table.name} AS SELECT * FROM {table.name}_topic {condition}")
    # A fresh read of any view waits for the whole job.
    statements.append(f"CREATE MATERIALIZED VIEW seen AS SELECT COUNT(*) AS n FROM {catalog.inputs(name)[0].name}")
    if name in catalog.UPDATING:
        statements.append(f"CREATE MATERIALIZED VIEW answer AS\n{catalog.query(name)}")
    else:
        columns = ", ".join(f"`{column}` {kind}" for column, kind in expected.columns.items())
        statements.append(f"CREATE TABLE answer ({columns}) {topic(f'{name}.answer', 'json')}")
        statements.append(f"INSERT INTO answer\n{catalog.query(name)}")
    return ";\n".join(statements)


def read_view(fleet: Fleet, name: str, view_and_query: str) -> Any:
    """Asks again while shards move or catch up."""
    deadline = time.monotonic() + PATIENCE_S
    while True:
        try:
            return parse(fleet.nodes[0].request_text("GET", f"/v1/jobs/{name}/views/{view_and_query}"))
        except BenchmarkError as error:
            if "answered 503" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.2)


def catch_up(fleet: Fleet, name: str) -> None:
    read_view(fleet, name, "seen?fresh=true")


def results(fleet: Fleet, name: str) -> Iterator[Any]:
    if name not in catalog.UPDATING:
        written = Topic(fleet.servers, "", 0, exists=True).sibling(f"{name}.answer")
        yield from (parse(record.value() or b"") for record in written.committed_records())
        return
    cursor = ""
    while cursor is not None:
        page = read_view(fleet, name, f"answer?cursor={quote(cursor)}")
        yield from page["rows"]
        cursor = page["next"]


def check_jobs(binary: Path, data: Path, answers: dict[str, Answer]) -> Iterator[Verdict]:
    """The first third of the input makes state, the second is in flight at the kill, and the last follows it."""
    with processors(binary, [UNLIMITED, UNLIMITED]) as fleet:
        tables = {table for name in answers for table in catalog.inputs(name)}
        topics = {table: Topic(fleet.servers, table.name, PARTITIONS) for table in tables}

        def send(third: int) -> None:
            for table, topic in topics.items():
                lines = table.path(data).read_bytes().splitlines(keepends=True)
                lines = lines[len(lines) * third // 3 : len(lines) * (third + 1) // 3]
                ending = [LAST_EVENT] * PARTITIONS if third == 2 and not table.is_text else []
                (data / "third").write_bytes(b"".join(lines + ending))
                topic.fill(data / "third", turn_bytes=1)

        send(0)
        running = []
        for name, expected in answers.items():
            try:
                fleet.nodes[0].request("PUT", f"/v1/jobs/{name}", job_script(name, expected).encode())
                running.append(name)
            except BenchmarkError as error:
                yield name, "topics", str(error)
        for name in running:
            catch_up(fleet, name)

        shards = fleet.shards_of_each()
        victim = fleet.nodes[shards.index(max(shards))]
        send(1)
        victim.kill()
        send(2)
        victim.start()
        wait_until("the killed processor is back", victim.is_ready)
        for name in running:
            catch_up(fleet, name)
            letters = fleet.get(f"/v1/jobs/{name}")["dead_letters"]
            wrong = answers[name].difference(results(fleet, name))
            yield name, "topics", f"{letters} dead letters" if letters else wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", default=catalog.NAMES, help="workloads (default: all)")
    parser.add_argument("--trift", type=Path, help="a binary to check (default: build the release binary)")
    parser.add_argument("--events", type=int, default=100_000, help="auction events, and words (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", choices=["run", "topics"], help="one way to run them (default: both)")
    args = parser.parse_args()
    if unknown := set(args.names) - set(catalog.NAMES):
        parser.error(f"there is no workload {min(unknown)}. There are: {', '.join(catalog.NAMES)}")
    if args.events < 5000:
        parser.error("--events is at least 5000, or some workloads give no rows")
    binary = args.trift.resolve() if args.trift else build_release()

    def verdicts(data: Path) -> Iterator[Verdict]:
        for start in range(0, len(args.names), JOBS_AT_ONCE):
            answers = {name: answer(name, data) for name in args.names[start : start + JOBS_AT_ONCE]}
            yield from ((name, "oracle", "it gives no rows") for name, it in answers.items() if not it.rows)
            if args.only != "topics":
                yield from check_runs(binary, data, answers)
            if args.only != "run":
                yield from check_jobs(binary, data, answers)

    failures = 0
    with tempfile.TemporaryDirectory(prefix="trift-bench-") as folder:
        data = Path(folder)
        write_auction(data, args.events, args.seed, min(EVENTS_PER_SECOND, args.events // MIN_SECONDS))
        write_text(data / "words.txt", args.events // 10, args.seed)
        for name, way, wrong in verdicts(data):
            print(f"{name:17} {way:10} {wrong or 'right'}", flush=True)
            failures += wrong is not None
    if failures:
        sys.exit(f"error: {failures} results are wrong")


if __name__ == "__main__":
    run_or_explain(main)
