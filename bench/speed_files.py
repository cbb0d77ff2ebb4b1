"""The workloads through `trift run --mode streaming`: beside the peers, and as their input changes."""

import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean

from cost import Cost
from jvm_peers import time_spark_word_count
from report import Chart, Table
from server import REPOSITORY, BenchmarkError, without_settings
from setting import Setting
from workloads import catalog
from workloads.answers import Answer


def timed(setting: Setting, run_command: Sequence[str | Path], folder: Path | None = None) -> tuple[Cost, str]:
    """Its rows go to the file `rows`. Also gives its standard error."""
    command: list[str | Path] = [sys.executable, "-S", REPOSITORY / "bench/cost.py", setting.folder / "rows"]
    command += [*run_command, "--output", "jsonl"]
    ran = subprocess.run(command, cwd=folder, env=without_settings(), capture_output=True, text=True)
    if ran.returncode:
        raise BenchmarkError(f"trift run failed: {ran.stderr}")
    return Cost(*json.loads(ran.stdout)), ran.stderr


def run(setting: Setting, script: str) -> Cost:
    (path := setting.folder / "job.sql").write_text(script)
    return timed(setting, [setting.binary, "run", path, "--mode", "streaming"])[0]


def measure(setting: Setting, name: str, data: Path, expected: Answer, repeats: int) -> tuple[Cost, Cost]:
    """The median of the runs that discard their output, as Flink does, and a run whose output is checked."""
    written = run(setting, catalog.file_script(name, data))
    if wrong := expected.difference(setting.folder / "rows"):
        raise BenchmarkError(f"{name} over {data.name}: {wrong}")
    discarding = catalog.insert_into_answer(expected.columns, "WITH ('connector' = 'blackhole')")
    runs = sorted(run(setting, catalog.file_script(name, data, discarding)) for _ in range(repeats))
    return runs[len(runs) // 2], written


def beside_flink(setting: Setting, seconds: dict[str, float]) -> dict[str, list[str]]:
    """Flink's time and the ratio to it: for each workload, and under "" as geometric means."""
    if not setting.flink:
        return {name: ["", ""] for name in [*seconds, ""]}
    pairs = {name: (setting.flink[name].seconds, ours) for name, ours in seconds.items()}
    pairs[""] = geometric_mean(theirs for theirs, _ in pairs.values()), geometric_mean(seconds.values())
    return {name: [f"{theirs:.2f}", f"{theirs / ours:.1f}"] for name, (theirs, ours) in pairs.items()}


def files(setting: Setting) -> Iterator[Table | Chart]:
    rows, duckdb = {}, {}
    for name in setting.workloads:
        expected = Answer(name, setting.data)
        timed, written = measure(setting, name, setting.data, expected, setting.size.repeats)
        setting.over_files[name], duckdb[name] = timed, expected.seconds
        peak_mib = max(timed.peak_mib, written.peak_mib)
        rows[name] = [f"{timed.seconds:.2f}", f"{written.seconds:.2f}", f"{peak_mib:.0f}", f"{expected.seconds:.2f}"]
    seconds = {name: cost.seconds for name, cost in setting.over_files.items()}
    means = [f"{geometric_mean(seconds.values()):.2f}", "", "", f"{geometric_mean(duckdb.values()):.2f}"]
    flink = beside_flink(setting, seconds)
    header = ["Workload", "Trift, s", "With output, s", "Peak MiB", "DuckDB, s", "Flink, s", "Times Flink's speed"]
    cells = [[f"`{name}`", *row, *flink[name]] for name, row in rows.items()]
    yield Table("files", header, [*cells, ["**Geometric mean**", *means, *flink[""]]])
    if setting.has_jvm and "word_count" in rows:
        spark, peak_mib = time_spark_word_count(setting.data), max(it.peak_mib for it in setting.flink.values())
        figures = [["Spark's `word_count`", f"{spark.seconds:.2f} s"], ["Flink's peak memory", f"{peak_mib:,.0f} MiB"]]
        yield Table("peers", ["Figure", "Result"], figures)


def growth(setting: Setting) -> Iterator[Table | Chart]:
    def once(name: str, data: Path) -> Cost:
        return measure(setting, name, data, Answer(name, data), 1)[0]

    rows = []
    for name in setting.workloads:
        usual = setting.over_files.get(name) or once(name, setting.data)
        costs = [once(name, setting.tenth), usual, once(name, setting.one_key)]
        cells = [f"{it.seconds:.2f} s, {it.cpu_seconds:.2f} CPU s, {it.peak_mib:.0f} MiB" for it in costs]
        rows.append([f"`{name}`", *cells])
    yield Table("growth", ["Workload", "A tenth of the input and the keys", "All", "All, with one key"], rows)
