"""Word count over a backlog, on processors that are held to parts of a core."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from backlog import INPUT, JOB_ROUTE, OUTPUT, outcome, watch
from cgroups import cpu_limit
from figures import Figure
from fleet import UNLIMITED, processors
from sizes import Size
from text import WORDS_PER_LINE, Counts, check_counts, write_text
from topics import Topic

SHARDS = 4
STRONG, WEAK = 0.5, 0.1
# Seldom, so that the driver and the broker leave the cores to the job.
SAMPLE_EVERY_S = 0.1
RUNS = {
    "one node at half a core": [STRONG],
    "two nodes at half a core each": [STRONG, STRONG],
    "those two and a third at a tenth of a core": [STRONG, STRONG, WEAK],
}


def run(binary: Path, size: Size, cores: list[float], text: Path, expected: Counts) -> tuple[float, str]:
    """Gives the seconds, and what would explain them."""
    with ExitStack() as stack:
        launchers = [stack.enter_context(cpu_limit(each)) if size.is_real else UNLIMITED for each in cores]
        fleet = stack.enter_context(processors(binary, launchers))
        source, output = Topic(fleet.servers, INPUT, SHARDS), Topic(fleet.servers, OUTPUT, SHARDS)
        first = fleet.nodes[0]
        fleet.deploy_word_count(SHARDS)
        first.request("POST", f"{JOB_ROUTE}/pause")
        fleet.settle(size, owners=cores.count(STRONG))
        source.fill(text)
        before = fleet.shards_of_each()
        samples = watch(
            fleet.nodes, lambda: first.request("POST", f"{JOB_ROUTE}/resume"), output, SAMPLE_EVERY_S, size.quiet_s
        )
        after = fleet.shards_of_each()
        end, counts = outcome(samples, output)
        check_counts(f"{len(cores)} processors", counts, expected)
    placements = ["+".join(map(str, shards)) for shards in ([before] if before == after else [before, after])]
    return end.seconds, f"{end.seconds:.1f} s, {end.cpu_seconds:.1f} CPU seconds, shards {' then '.join(placements)}"


def scaling(binary: Path, size: Size) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory(prefix="trift-bench-") as folder:
        text = Path(folder) / "words.txt"
        expected = write_text(text, size.words // WORDS_PER_LINE, seed=1)
        former_seconds = None
        for who, cores in RUNS.items():
            seconds, details = run(binary, size, cores, text, expected)
            gain = f", {former_seconds / seconds:.2f} times the row above" if former_seconds else ""
            yield f"Word count, {who}", f"{size.words / seconds:,.0f} words/s{gain} ({details})"
            former_seconds = seconds
