"""Word count of a file as a job in Rust, beside the same in SQL."""

from collections.abc import Iterator

from report import Chart, Table
from server import BenchmarkError
from setting import Setting
from speed_files import timed
from workloads import catalog
from workloads.answers import Answer


def rust(setting: Setting) -> Iterator[Table | Chart]:
    program, script = setting.binary.parent / "examples/word_count", setting.folder / "words.sql"
    if not program.exists():
        raise BenchmarkError(f"{program} is missing: build with `--example word_count` too")
    script.write_text(catalog.file_script("word_count", setting.data))
    expected, rows = Answer("word_count", setting.data), []
    for language, binary, job in [("SQL", setting.binary, str(script)), ("Rust", program, "word_count")]:
        runs = sorted(timed(setting, [binary, "run", job], setting.data)[0] for _ in range(setting.size.repeats))
        if wrong := expected.difference(setting.folder / "rows"):
            raise BenchmarkError(f"word count in {language}: {wrong}")
        cost = runs[len(runs) // 2]
        rows.append([language, f"{cost.seconds:.2f}", f"{cost.cpu_seconds:.2f}", f"{cost.peak_mib:.0f}"])
    yield Table("rust", ["Word count in", "Seconds", "CPU s", "Peak MiB"], rows)
