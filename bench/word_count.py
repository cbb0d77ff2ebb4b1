"""Times exactly-once word count from topic to topic in `trift dev`, beside DuckDB over the same text as a file."""

import argparse
import json
import os
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import duckdb

from server import PATIENCE_S, REPOSITORY, BenchmarkError, Server, build_release, progress, run_or_explain, trift_dev
from text import WORDS_PER_LINE, Counts, write_text
from topics import Topic

JOB = REPOSITORY / "examples/jobs/word_count.sql"
JOB_ROUTE = "/v1/jobs/word_count"
SAMPLE_EVERY_S = 0.02
# With no lag and no output for this long, the job is taken to be done. Checking the counts then proves it.
QUIET_S = 5


@dataclass
class Result:
    engine: str
    seconds: float
    cpu_seconds: float
    counts: Counts


@dataclass
class Sample:
    """A moment at which more output was found committed. Both times count from the deployment."""

    seconds: float
    cpu_seconds: float
    stable_offsets: list[int]


def deploy_and_watch(server: Server, output: Topic) -> list[Sample]:
    """Watches offsets and not records, since a consumer would take a core from the job."""
    samples = [Sample(0, 0, output.stable_offsets())]
    started, cpu_before = time.perf_counter(), server.cpu_seconds()
    server.request("PUT", JOB_ROUTE, JOB.read_bytes())
    while True:
        offsets = output.stable_offsets()
        seconds = time.perf_counter() - started
        silence = seconds - samples[-1].seconds
        if offsets != samples[-1].stable_offsets:
            samples.append(Sample(seconds, server.cpu_seconds() - cpu_before, offsets))
        elif silence > PATIENCE_S:
            raise BenchmarkError(f"the job has stalled: {server.request('GET', JOB_ROUTE)}")
        elif silence > QUIET_S and len(samples) > 1 and server.request("GET", JOB_ROUTE)["lag"] == 0:
            return samples
        time.sleep(SAMPLE_EVERY_S)


def run_trift(binary: Path, text: Path, partitions: int) -> Result:
    with trift_dev(binary, text.parent) as server:
        progress("Filling the topic")
        Topic(server.kafka, "lines", partitions).fill(text)
        output = Topic(server.kafka, "word-counts", partitions)
        progress("Running the job")
        samples = deploy_and_watch(server, output)
        progress("Reading its output")
        values, last_offsets = output.read_committed()
    for sample in samples:
        if all(stable > last for stable, last in zip(sample.stable_offsets, last_offsets, strict=True)):
            counts = {key.decode(): json.loads(value)["occurrences"] for key, value in values.items() if key and value}
            return Result("Trift: topic to topic, exactly once", sample.seconds, sample.cpu_seconds, counts)
    raise BenchmarkError(f"the job wrote more after {QUIET_S} s of silence, so its end was not timed")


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
    wrong = sorted({word for word, _ in expected.items() ^ result.counts.items()})
    if wrong:
        example = f"{wrong[0]!r} is {result.counts.get(wrong[0])}, not {expected.get(wrong[0])}"
        raise BenchmarkError(f"{result.engine}: {len(wrong)} counts are wrong. For one, {example}")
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
