"""`trift run --cache` over a web server's log, before and after a hundredth of it changes."""

import json
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import duckdb

from report import Chart, Table
from server import BenchmarkError
from setting import Setting
from speed_files import timed

REQUESTS = """SELECT '10.' || hash(n, 1) % 256 || '.' || hash(n, 2) % 256 || '.' || hash(n, 3) % 256 AS client,
  strftime(TIMESTAMP '2026-01-01' + to_milliseconds(n * 10), '%Y-%m-%d %H:%M:%S.%g') AS ts,
  '/products/' || hash(n, 4) % 1000 AS path, [200, 200, 200, 304, 404][1 + (hash(n, 5) % 5)::INT] AS status,
  hash(n, 6) % 50000 AS size, 'Mozilla/5.0 (X11; Linux x86_64) Firefox/' || 100 + hash(n, 7) % 40 AS agent
FROM (SELECT unnest({numbers}) AS n)"""
TOTALS = "SELECT path, status, COUNT(*) AS hits, SUM(size) AS sent, MAX(size) AS largest FROM log GROUP BY path, status"


@dataclass
class Form:
    line: str
    bytes_per_line: int
    definitions: str


FORMS = {
    "JSON": Form(
        "to_json(r)::VARCHAR",
        166,
        "CREATE TABLE log (path STRING, status INT, size BIGINT) WITH ({file}, 'format' = 'json');",
    ),
    "Text": Form(
        """format('{} - - [{}] "GET {} HTTP/1.1" {} {} "{}"', client, ts, path, status, size, agent)""",
        127,
        """CREATE TABLE lines (line STRING) WITH ({file}, 'format' = 'raw');
CREATE VIEW log AS SELECT SPLIT_INDEX(line, ' ', 6) AS path, CAST(SPLIT_INDEX(line, ' ', 8) AS INT) AS status,
  CAST(SPLIT_INDEX(line, ' ', 9) AS BIGINT) AS size FROM lines;""",
    ),
}


def write_log(path: Path, form: Form, spans: list[range]) -> list[tuple[object, ...]]:
    """Writes the requests with these numbers, and gives their totals."""
    with duckdb.connect() as db, path.open("wb") as out:
        selects = [REQUESTS.format(numbers=f"range({span.start}, {span.stop})") for span in spans]
        for select in selects:
            lines = db.execute(f"SELECT {form.line} FROM ({select}) r")
            while batch := lines.fetchmany(100_000):
                out.write("".join(f"{line}\n" for (line,) in batch).encode())
        # Writing it back would take CPU from the runs.
        out.flush()
        os.fsync(out.fileno())
        return sorted(db.execute(f"WITH log AS ({' UNION ALL '.join(selects)}) {TOTALS}").fetchall())


def measure(setting: Setting, name: str, form: Form) -> Iterator[list[str]]:
    log, script, cache, kept = (setting.folder / it for it in ["log", "log.sql", "cache", "kept"])
    script.write_text(form.definitions.format(file=f"'connector' = 'filesystem', 'path' = '{log}'") + TOTALS)
    count = setting.size.cached_bytes // form.bytes_per_line
    middle, fresh = count // 2, range(count, count + count // 100)
    changes = {
        "First run": [range(count)],
        "1% appended": [range(count), fresh],
        "1% inserted in the middle": [range(middle), fresh, range(middle, count)],
        "1% in the middle replaced": [range(middle), fresh, range(middle + len(fresh), count)],
    }
    shutil.rmtree(kept, ignore_errors=True)
    kept.mkdir()
    for change, spans in changes.items():
        expected, report = write_log(log, form, spans), ""
        plain: list[float] = []
        cached: list[float] = []
        for _ in range(setting.size.repeats):
            shutil.rmtree(cache, ignore_errors=True)
            shutil.copytree(kept, cache)
            for times, flags in [(plain, []), (cached, ["--cache", str(cache)])]:
                cost, report = timed(setting, [setting.binary, "run", script, *flags])
                times.append(cost.seconds)
                rows = (setting.folder / "rows").read_text().splitlines()
                if sorted(tuple(json.loads(row).values()) for row in rows) != expected:
                    raise BenchmarkError(f"{name}, {change}, {flags}: the totals are wrong")
        if not any(kept.iterdir()):
            shutil.copytree(cache, kept, dirs_exist_ok=True)
        figures = [f"{it:.2f}" for it in [median(plain), median(cached), median(plain) / median(cached)]]
        reused = report.partition("reused ")[2].partition(" chunks")[0]
        yield [f"{name}, {log.stat().st_size >> 20:,} MiB", change, *figures, reused]
    log.unlink()


def cache(setting: Setting) -> Iterator[Table | Chart]:
    rows = [row for name, form in FORMS.items() for row in measure(setting, name, form)]
    yield Table("cache", ["Log", "Run", "Without, s", "With the cache, s", "Times as fast", "Chunks reused"], rows)
