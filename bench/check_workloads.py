"""Checks each workload against DuckDB: through `trift run`, and through topics while a processor is killed."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from fleet import UNLIMITED, processors
from nodes import wait_until
from server import BenchmarkError, build_release, run_or_explain, without_settings
from text import write_text
from topics import Topic
from workload_jobs import LAST_EVENT, catch_up, fault_of_job, job_script
from workloads import catalog
from workloads.answers import Answer
from workloads.auction import write_auction

PARTITIONS = 2
SHARDS = 2
JOBS_AT_ONCE = 6

# The workload, the way in which it ran, and what was wrong.
Verdict = tuple[str, str, str | None]


def check_runs(binary: Path, data: Path, answers: dict[str, Answer]) -> Iterator[Verdict]:
    for name, expected in answers.items():
        script, rows = data / f"{name}.sql", data / "rows"
        script.write_text(catalog.file_script(name, data))
        for mode in ["streaming", "batch"]:
            command = [str(binary), "run", str(script), "--mode", mode, "--output", "jsonl"]
            with rows.open("w") as out:
                ran = subprocess.run(command, env=without_settings(), stdout=out, stderr=subprocess.PIPE, text=True)
            yield name, mode, f"it failed: {ran.stderr}" if ran.returncode else expected.difference(rows)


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
                fleet.nodes[0].request("PUT", f"/v1/jobs/{name}", job_script(name, expected, SHARDS))
                running.append(name)
            except BenchmarkError as error:
                yield name, "topics", str(error)
        for name in running:
            catch_up(fleet.nodes[0], name)

        shards = fleet.shards_of_each()
        victim = fleet.nodes[shards.index(max(shards))]
        send(1)
        victim.kill()
        send(2)
        victim.start()
        wait_until("the killed processor is back", victim.is_ready)
        for name in running:
            catch_up(fleet.nodes[0], name)
            yield name, "topics", fault_of_job(fleet.nodes[0], name, answers[name], data / "rows")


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
            answers = {name: Answer(name, data) for name in args.names[start : start + JOBS_AT_ONCE]}
            yield from ((name, "oracle", "it gives no rows") for name, it in answers.items() if not it.rows)
            if args.only != "topics":
                yield from check_runs(binary, data, answers)
            if args.only != "run":
                yield from check_jobs(binary, data, answers)

    failures = 0
    with tempfile.TemporaryDirectory(prefix="trift-bench-") as folder:
        data = Path(folder)
        write_auction(data, args.events, args.seed)
        write_text(data / "words.txt", args.events // 10, args.seed)
        for name, way, wrong in verdicts(data):
            print(f"{name:17} {way:10} {wrong or 'right'}", flush=True)
            failures += wrong is not None
    if failures:
        sys.exit(f"error: {failures} results are wrong")


if __name__ == "__main__":
    run_or_explain(main)
