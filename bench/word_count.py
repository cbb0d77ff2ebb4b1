"""Times exactly-once word count from topic to topic in `trift dev`, beside DuckDB over the same text as a file."""

import argparse
import os
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import duckdb

from backlog import INPUT, JOB, JOB_ROUTE, OUTPUT, outcome, watch
from server import build_release, progress, run_or_explain, trift_dev
from text import WORDS_PER_LINE, Counts, check_counts, write_text
from topics import Topic

SAMPLE_EVERY_S = 0.02
QUIET_S = 5


@dataclass
class Result:
    engine: str
    seconds: float
    cpu_seconds: float
    counts: Counts


def run_trift(binary: Path, text: Path, partitions: int) -> Result:
    with trift_dev(binary, text.parent) as server:
        progress("Filling the topic")
        Topic(server.kafka, INPUT, partitions).fill(text)
        output = Topic(server.kafka, OUTPUT, partitions)
        progress("Running the job")
        samples = watch(
            [server], lambda: server.request("PUT", JOB_ROUTE, JOB.read_bytes()), output, SAMPLE_EVERY_S, QUIET_S
        )
        progress("Reading its output")
        end, counts = outcome(samples, output)
    return Result("Trift: topic to topic, exactly once", end.seconds, end.cpu_seconds, counts)


def run_duckdb(text: Path) -> Result:
    progress("Running DuckDB")
    query = """
        SELECT word, count(*) FROM (
          SELECT unnest(string_split(line, ' ')) AS word
          FROM read_csv($path, columns = {'line': 'VARCHAR'}, header = false, auto_detect = false)
        ) GROUP BY word
    """
    with duckdb.connect() as database:
        database.execute("SET enable_progress_bar = false")
        started, cpu_before = time.perf_counter(), time.process_time()
        rows = database.execute(query, {"path": str(text)}).fetchall()
        seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_before
    return Result(f"DuckDB {duckdb.__version__}: one batch query over a file", seconds, cpu_seconds, dict(rows))


def check(result: Result, expected: Counts) -> Result:
    check_counts(result.engine, result.counts, expected)
    return result


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return number


def main() -> None:
    cores = os.cpu_count() or 1
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trift", type=Path, help="a binary to measure (default: build the release binary)")
    parser.add_argument("--words", type=positive, default=50_000_000, help="how many to count (default: %(default)s)")
    parser.add_argument("--partitions", type=positive, default=cores, help="of each topic (default: one for each core)")
    parser.add_argument("--seed", type=int, default=1, help="of the text (default: %(default)s)")
    args = parser.parse_args()

    binary = args.trift.resolve() if args.trift else build_release()
    with tempfile.TemporaryDirectory(prefix="trift-bench-") as folder:
        text = Path(folder) / "words.txt"
        progress("Generating the text")
        expected = write_text(text, -(-args.words // WORDS_PER_LINE), args.seed)
        mebibytes = text.stat().st_size / (1 << 20)
        results = [check(run_trift(binary, text, args.partitions), expected), check(run_duckdb(text), expected)]

    words = sum(expected.values())
    print(f"\n{words:,} words, {mebibytes:,.0f} MiB, {args.partitions} partitions, {cores} cores.")
    print(f"Both engines got all {len(expected):,} counts right.\n")
    print(f"{'Engine':<44}{'Words/s':>12}{'Seconds':>10}{'CPU seconds':>13}")
    for result in results:
        print(f"{result.engine:<44}{words / result.seconds:>12,.0f}{result.seconds:>10.2f}{result.cpu_seconds:>13.2f}")


if __name__ == "__main__":
    run_or_explain(main)
