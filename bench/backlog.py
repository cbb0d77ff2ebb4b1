"""Times the word count job over input that is already in its topic."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from server import PATIENCE_S, REPOSITORY, BenchmarkError, Server
from text import Counts
from topics import Topic

JOB = REPOSITORY / "examples/jobs/word_count.sql"
JOB_ROUTE = "/v1/jobs/word_count"
INPUT, OUTPUT = "lines", "word-counts"


@dataclass
class Sample:
    """A moment at which more output was found committed. Both times count from the start."""

    seconds: float
    cpu_seconds: float
    stable_offsets: list[int]


def watch(
    servers: Sequence[Server], start: Callable[[], object], output: Topic, every_s: float, quiet_s: float
) -> list[Sample]:
    """Watches offsets and not records, since a consumer would take a core from the job.

    With no lag and no output for `quiet_s`, the job is taken to be done. Checking the counts then proves it.
    """

    def cpu_seconds() -> float:
        return sum(server.cpu_seconds() for server in servers)

    samples = [Sample(0, 0, output.stable_offsets())]
    started, cpu_before = time.perf_counter(), cpu_seconds()
    start()
    is_drained = False
    while True:
        offsets = output.stable_offsets()
        seconds = time.perf_counter() - started
        silence = seconds - samples[-1].seconds
        if offsets != samples[-1].stable_offsets:
            samples.append(Sample(seconds, cpu_seconds() - cpu_before, offsets))
            is_drained = False
        elif is_drained:
            return samples
        elif silence > PATIENCE_S:
            raise BenchmarkError(f"the job has stalled: {servers[0].request('GET', JOB_ROUTE)}")
        elif silence > quiet_s and len(samples) > 1:
            # One more look at the offsets follows, as the last commit may have come since this one.
            is_drained = servers[0].request("GET", JOB_ROUTE)["lag"] == 0
        time.sleep(every_s)


def outcome(samples: list[Sample], output: Topic) -> tuple[Sample, Counts]:
    """The first sample at which all the output was committed, and each word's last count."""
    values, last_offsets = output.read_committed()
    for sample in samples:
        if all(stable > last for stable, last in zip(sample.stable_offsets, last_offsets, strict=True)):
            counts = {key.decode(): json.loads(value)["occurrences"] for key, value in values.items() if key and value}
            return sample, counts
    raise BenchmarkError("the job wrote more after it had fallen silent, so its end was not timed")
