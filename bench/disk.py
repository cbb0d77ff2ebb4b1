"""The disk by itself, as the baseline of a durable log."""

import os
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def append_and_sync(folder: Path, block_bytes: int, blocks: int, pause_s: float = 0) -> list[float]:
    """Gives the time of each append with its sync."""
    block, times = random.randbytes(block_bytes), []
    with tempfile.NamedTemporaryFile(dir=folder, buffering=0, delete=False) as file:
        for _ in range(blocks):
            started = time.perf_counter()
            file.write(block)
            os.fdatasync(file.fileno())
            times.append(time.perf_counter() - started)
            time.sleep(pause_s)
    return times


def append_rate(parent: Path, total_bytes: int, block_bytes: int, writers: int) -> tuple[float, float]:
    """Bytes a second and CPU seconds for a gigabyte, with a file for each writer."""
    blocks = max(1, total_bytes // block_bytes // writers)
    with tempfile.TemporaryDirectory(dir=parent) as folder, ThreadPoolExecutor(writers) as threads:
        os.sync()
        before, written = time.process_time(), blocks * block_bytes * writers
        times = threads.map(lambda _: sum(append_and_sync(Path(folder), block_bytes, blocks)), range(writers))
        return written / max(times), (time.process_time() - before) / written * 1e9
