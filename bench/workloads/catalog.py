"""The workloads and the tables they read, as the SQL files describe them."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent
NAMES = sorted(path.stem for path in (ROOT / "queries").glob("*.sql"))
# Their rows change, so a plain topic cannot take them.
UPDATING = {"category_average", "dedup_last", "distinct_daily", "top_n", "word_count"}


@dataclass(frozen=True)
class Table:
    name: str
    # The columns and the watermark, in their parentheses.
    schema: str

    @property
    def columns(self) -> dict[str, str]:
        """Each column's type, without its precision."""
        return dict(re.findall(r"^  ([a-z_]+) ([A-Z]+)", self.schema, re.MULTILINE))

    @property
    def is_text(self) -> bool:
        return self.name == "words"

    @property
    def format(self) -> str:
        return "raw" if self.is_text else "json"

    def path(self, data: Path) -> Path:
        return data.resolve() / (self.name + (".txt" if self.is_text else ".jsonl"))

    def over_files(self, path: Path) -> str:
        options = f"'connector' = 'filesystem', 'path' = '{path}', 'format' = '{self.format}'"
        return f"CREATE TABLE {self.name} {self.schema}\nWITH ({options})"


def query(name: str) -> str:
    return (ROOT / "queries" / f"{name}.sql").read_text()


def inputs(name: str) -> list[Table]:
    """The tables that a workload reads."""
    read = re.findall(r"(?:FROM|JOIN|\(TABLE) (\w+)", query(name))
    declared = re.findall(r"CREATE TABLE (\w+) ([^;]+)", (ROOT / "tables.sql").read_text())
    return [Table(table, schema) for table, schema in declared if table in read]


def file_script(name: str, data: Path, before_query: str = "") -> str:
    """The workload as a script for `trift run`."""
    return "".join(f"{table.over_files(table.path(data))};\n" for table in inputs(name)) + before_query + query(name)


def insert_into_answer(columns: dict[str, str], options: str) -> str:
    """What stands before a query whose rows go to a table."""
    declared = ", ".join(f"`{column}` {kind}" for column, kind in columns.items())
    return f"CREATE TABLE answer ({declared}) {options};\nINSERT INTO answer\n"
