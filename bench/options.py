"""The command line of a benchmark that has parts."""

import argparse
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from server import build_release


@dataclass
class Options:
    given_binary: Path | None
    parts: list[str]
    is_tiny: bool

    def binary(self) -> Path:
        return self.given_binary.resolve() if self.given_binary else build_release()


def parser_of(description: str | None, parts: Collection[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--trift", type=Path, help="a binary to measure (default: build the release binary)")
    parser.add_argument("--only", choices=parts, action="append", help="a part to run (default: all)")
    parser.add_argument("--tiny", action="store_true", help="only show that the benchmark works")
    return parser


def read_options(description: str | None, parts: Collection[str]) -> Options:
    args = parser_of(description, parts).parse_args()
    return Options(args.trift, args.only or list(parts), args.tiny)
