"""Word count from topic to topic in `trift dev`, exactly once, beside DuckDB over the same text as a file."""

from collections.abc import Iterator

from backlog import INPUT, JOB, JOB_ROUTE, OUTPUT, outcome, watch
from report import Chart, Table
from server import CORES, trift_dev
from setting import SEED, Setting
from text import WORDS_PER_LINE, check_counts, write_text
from topics import Topic
from workloads.answers import Answer

SAMPLE_EVERY_S = 0.02


def words(setting: Setting) -> Iterator[Table | Chart]:
    (folder := setting.folder / "words").mkdir()
    text, count = folder / "words.txt", setting.size.words
    expected = write_text(text, count // WORDS_PER_LINE, SEED)
    with trift_dev(setting.binary, folder) as server:
        Topic(server.kafka, INPUT, CORES).fill(text)
        output = Topic(server.kafka, OUTPUT, CORES)

        def deploy() -> None:
            server.request("PUT", JOB_ROUTE, JOB.read_bytes())

        end, counts = outcome(watch([server], deploy, output, SAMPLE_EVERY_S, setting.size.quiet_s), output)
    check_counts("Trift", counts, expected)
    duckdb = Answer("word_count", folder)
    check_counts("DuckDB", dict(duckdb.db.table("answer").fetchall()), expected)
    times = {"Trift: topic to topic, exactly once": end.seconds, "DuckDB: one batch query over a file": duckdb.seconds}
    rows = [[engine, f"{count / seconds / 1e6:.1f}", f"{seconds:.2f}"] for engine, seconds in times.items()]
    yield Table("words", ["Engine", "Million words/s", "Seconds"], rows)
