"""Times Flink and Spark, each in a process and an environment of its own."""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any

from cost import Cost
from environments import python_with
from server import CORES, BenchmarkError, note_log, progress
from workloads import catalog
from workloads.answers import Answer

PEERS = Path(__file__).parent / "peers"


class Peer:
    def __init__(self, process: subprocess.Popen[str], scratch: Path) -> None:
        self.process, self.scratch = process, scratch

    def run(self, **job: Any) -> Cost:
        assert self.process.stdin and self.process.stdout
        print(json.dumps(job), file=self.process.stdin, flush=True)
        for line in self.process.stdout:
            if line.startswith("cost "):
                return Cost(*json.loads(line.removeprefix("cost ")))
        raise BenchmarkError("the peer has exited")


@contextmanager
def peer(name: str) -> Iterator[Peer]:
    if not shutil.which("java"):
        raise BenchmarkError(f"{name} needs Java 17. Install it, or pass --no-jvm")
    python = python_with(PEERS / "requirements.txt", "peers-venv")
    with tempfile.TemporaryDirectory(prefix="trift-bench-") as folder, (log := Path(folder) / name).open("w") as sink:
        command = [str(python), "-m", f"peers.{name}", str(CORES), folder]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, cwd=PEERS.parent, stdin=pipe, stdout=pipe, stderr=sink, text=True) as process:
            try:
                yield Peer(process, Path(folder))
            except BenchmarkError as error:
                note_log(error, log)
                raise


def dealt(table: catalog.Table, data: Path) -> Path:
    """A folder with the lines dealt into a file for each core, as Flink does not split a local file."""
    if not (folder := data / f"{table.name}.dealt").exists():
        folder.mkdir()
        with table.path(data).open("rb") as lines, ExitStack() as stack:
            files = [stack.enter_context((folder / str(number)).open("wb")) for number in range(CORES)]
            for line, file in zip(lines, cycle(files)):
                file.write(line)
    return folder


def time_flink(names: list[str], small: Path, data: Path) -> dict[str, Cost]:
    """Every workload first runs over `small`, which warms the JVM and has its answer checked."""

    def run(name: str, data: Path, sink: dict[str, str]) -> Cost:
        tables = [table.over_files(dealt(table, data)) for table in catalog.inputs(name)]
        # A mini-batch folds little unless it is much larger than the dictionary.
        mini_batch = 1_000_000 if name == "word_count" else 50_000
        return flink.run(tables=tables, query=catalog.query(name), sink=sink, mini_batch=mini_batch)

    with peer("flink") as flink:
        progress("Warming Flink")
        for name in names:
            changes = flink.scratch / name
            run(name, small, {"connector": "filesystem", "path": str(changes), "format": "debezium-json"})
            if wrong := Answer(name, small).difference_of_changes(changes / "part-*"):
                raise BenchmarkError(f"Flink, {name}: {wrong}")
        progress("Timing Flink")
        return {name: run(name, data, {"connector": "blackhole"}) for name in names}


def time_spark_word_count(data: Path) -> Cost:
    """A first run warms the JVM, and has its answer checked."""
    with peer("spark") as spark:
        text, counts = str(data / "words.txt"), spark.scratch / "counts"
        spark.run(text=text, sink="json", path=str(counts))
        if wrong := Answer("word_count", data).difference(counts / "part-*"):
            raise BenchmarkError(f"Spark: {wrong}")
        return spark.run(text=text, sink="noop", path=None)
