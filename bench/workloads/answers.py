"""A workload's final result, computed in one batch by DuckDB."""

import time
from pathlib import Path

import duckdb

from . import catalog

FLINK_TYPES = {"HUGEINT": "BIGINT", "VARCHAR": "STRING", "TIMESTAMP": "TIMESTAMP(3)"}
# Numbers are compared with more digits than any answer has, since reading one as its own type would round it.
NUMBER = "DECIMAL(38, 6)"

DIFFERENCE = """
WITH differing AS MATERIALIZED (
  SELECT record, sum(weight) AS surplus FROM (
    SELECT answer::{row} AS record, -1 AS weight FROM answer UNION ALL {found}
  ) GROUP BY record HAVING surplus <> 0
)
SELECT if(surplus < 0, 'missing', 'unexpected'), sum(abs(surplus)), min(record)::TEXT FROM differing GROUP BY ALL
"""


class Answer:
    def __init__(self, name: str, data: Path) -> None:
        self.db = duckdb.connect()
        self.db.execute("SET enable_progress_bar = false")
        for table in catalog.inputs(name):
            reader, options = ("read_csv", ", header = false") if table.is_text else ("read_json", "")
            scan = f"{reader}('{table.path(data)}', columns = {table.columns}{options})"
            self.db.execute(f"CREATE VIEW {table.name} AS FROM {scan}")
        started = time.perf_counter()
        self.db.execute("CREATE TABLE answer AS " + (catalog.ROOT / "oracle" / f"{name}.sql").read_text())
        self.seconds = time.perf_counter() - started
        result = self.db.table("answer")
        kinds = dict(zip(result.columns, map(str, result.types), strict=True))
        self.rows: int = result.shape[0]
        # Each one's type in Flink SQL.
        self.columns = {name: FLINK_TYPES.get(kind, kind) for name, kind in kinds.items()}
        self.compared_as = {
            name: NUMBER if "INT" in kind or "DECIMAL" in kind else kind for name, kind in kinds.items()
        }
        self.row = "STRUCT({})".format(", ".join(f'"{name}" {kind}' for name, kind in self.compared_as.items()))

    def difference(self, lines: Path) -> str | None:
        """How a file of JSON lines differs from it. None if it does not."""
        return self.compare(f"SELECT found, 1 FROM {scan(lines, self.compared_as)} AS found")

    def difference_of_changes(self, files: Path) -> str | None:
        """The same for the net effect of Debezium's events, in which an update is a deletion and an insertion."""
        columns = {"before": self.row, "after": self.row, "op": "TEXT"}
        return self.compare(f"SELECT coalesce(after, before), if(op = 'd', -1, 1) FROM {scan(files, columns)}")

    def compare(self, found: str) -> str | None:
        parts = self.db.execute(DIFFERENCE.format(row=self.row, found=found)).fetchall()
        wrong = [f"{count} {what}, such as {example}" for what, count, example in parts]
        return f"of {self.rows} rows, {' and '.join(wrong)}" if wrong else None


def scan(files: Path, columns: dict[str, str]) -> str:
    return f"read_json('{files}', columns = {columns}, format = 'newline_delimited')"
