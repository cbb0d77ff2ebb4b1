"""The disk by itself, as the baseline of a durable log."""

import os
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from server import progress

# A disk is calm once no sync of this many seconds has taken longer than that.
CALM_FOR_S, STALL_S = 5, 0.02
CALM_TRIES = 36


def append_and_sync(folder: Path, block_bytes: int, blocks: int) -> list[float]:
    """Gives the time of each append with its sync."""
    block, times = random.randbytes(block_bytes), []
    with tempfile.NamedTemporaryFile(dir=folder, buffering=0, delete=False) as file:
        for _ in range(blocks):
            started = time.perf_counter()
            file.write(block)
            os.fdatasync(file.fileno())
            times.append(time.perf_counter() - started)
    return times


def paced_latencies(folder: Path, block_bytes: int, per_s: int, seconds: float) -> list[float]:
    """From when each block is due until it is synced. So a stall counts for every block that it holds up."""
    block, times = random.randbytes(block_bytes), list[float]()
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        started = time.perf_counter()
        while len(times) < seconds * per_s:
            time.sleep(max(0, started + len(times) / per_s - time.perf_counter()))
            due = range(len(times), max(len(times), int((time.perf_counter() - started) * per_s)) + 1)
            file.write(block * len(due))
            os.fdatasync(file.fileno())
            synced = time.perf_counter() - started
            times += [synced - number / per_s for number in due]
    return times


def wait_until_calm(folder: Path) -> None:
    """A virtual disk can keep stalling after gigabytes of files or memory were freed, whoever writes to it."""
    os.sync()
    if not any(max(paced_latencies(folder, 1000, 200, CALM_FOR_S)) < STALL_S for _ in range(CALM_TRIES)):
        progress("The disk keeps stalling, which the latencies will show")


def append_rate(parent: Path, total_bytes: int, block_bytes: int, writers: int) -> tuple[float, float]:
    """Bytes a second and CPU seconds for a gigabyte, with a file for each writer."""
    blocks = max(1, total_bytes // block_bytes // writers)
    with tempfile.TemporaryDirectory(dir=parent) as folder, ThreadPoolExecutor(writers) as threads:
        os.sync()
        before, written = time.process_time(), blocks * block_bytes * writers
        times = threads.map(lambda _: sum(append_and_sync(Path(folder), block_bytes, blocks)), range(writers))
        return written / max(times), (time.process_time() - before) / written * 1e9
