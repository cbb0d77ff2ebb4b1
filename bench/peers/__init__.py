"""Engines on the JVM. Each is a program that takes jobs as JSON lines, and answers each with its cost."""

import json
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil


def family() -> list[psutil.Process]:
    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def cpu_seconds() -> float:
    return float(sum(sum(process.cpu_times()[:4]) for process in family()))


def peak_mib() -> float:
    statuses = "".join(Path(f"/proc/{process.pid}/status").read_text() for process in family())
    return sum(map(int, re.findall(r"VmHWM:\s+(\d+)", statuses))) / 1024


def serve(start: Callable[[dict[str, Any]], Callable[[], object]]) -> None:
    """`start` plans a job, which is not timed, and gives a call that lasts until its end."""
    for line in sys.stdin:
        finish = start(json.loads(line))
        started, cpu_before = time.perf_counter(), cpu_seconds()
        finish()
        print("\ncost", json.dumps([time.perf_counter() - started, cpu_seconds() - cpu_before, peak_mib()]), flush=True)
