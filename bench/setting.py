"""What the parts of one run of the speed benchmark share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from cost import Cost
from jvm_peers import time_flink
from server import progress
from sizes import Size
from text import DICTIONARY_SIZE, write_text
from workloads.auction import write_auction

SEED = 1


@dataclass
class Setting:
    find_binary: Callable[[], Path]
    size: Size
    folder: Path
    workloads: list[str]
    has_jvm: bool
    given_brokers: str | None
    given_pids: list[int]
    # Those of `trift run`, once they are measured.
    over_files: dict[str, Cost] = field(default_factory=dict)

    @cached_property
    def binary(self) -> Path:
        return self.find_binary()

    @cached_property
    def data(self) -> Path:
        return self.generate("data", 1)

    @cached_property
    def tenth(self) -> Path:
        """A tenth of the input, with a tenth of the keys."""
        return self.generate("tenth", 10)

    @cached_property
    def one_key(self) -> Path:
        return self.generate("one-key", 1, one_key=True)

    @cached_property
    def flink(self) -> dict[str, Cost]:
        return time_flink(self.workloads, self.tenth, self.data) if self.has_jvm else {}

    def generate(self, name: str, divisor: int, one_key: bool = False) -> Path:
        progress(f"Generating {name}")
        (folder := self.folder / name).mkdir()
        write_auction(folder, self.size.events // divisor, SEED, one_key)
        distinct = 1 if one_key else DICTIONARY_SIZE // divisor
        write_text(folder / "words.txt", self.size.text_lines // divisor, SEED, distinct)
        return folder
