#!/usr/bin/env python3
"""Installs the requirements outside the checkout, then runs a benchmark.

Usage: run.py [speed | cluster | processors | check_workloads] [OPTIONS]
"""

import os
import sys
from pathlib import Path

from environments import python_with

HERE = Path(__file__).resolve().parent
BENCHMARKS = ["speed", "cluster", "processors", "check_workloads"]


def main() -> None:
    python, arguments = python_with(HERE / "requirements.txt", "bench-venv"), sys.argv[1:]
    name = arguments.pop(0) if arguments and arguments[0] in BENCHMARKS else BENCHMARKS[0]
    os.execv(python, [str(python), str(HERE / f"{name}.py"), *arguments])


if __name__ == "__main__":
    main()
