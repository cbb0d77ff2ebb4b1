"""What the soak measures of each process, and the rule by which that is flat."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import bench_path  # noqa: F401
from nodes import Node

# How far the last third of a run may be above the middle third, on top of a gauge's slack.
TOLERANCE = 0.05


def disk_mib(node: Node) -> float:
    """The blocks in use, its log included."""
    blocks = 0
    # Unlike `rglob`, this passes over a folder that is deleted meanwhile.
    files = (Path(folder, name) for folder, _, names in os.walk(node.home) for name in names)
    for path in [node.log, *files]:
        with suppress(FileNotFoundError):
            blocks += path.stat().st_blocks
    return blocks / 2048


@dataclass
class Gauge:
    name: str
    read: Callable[[Node], float]
    # What stands for a third of the run.
    level: Callable[[Sequence[float]], float]
    slack: float

    def levels(self, samples: Sequence[float]) -> tuple[float, float]:
        """Those of the middle third and of the last. The first is the warm-up."""
        third = len(samples) // 3
        return self.level(samples[third : 2 * third]), self.level(samples[2 * third :])

    def is_flat(self, samples: Sequence[float]) -> bool:
        middle, last = self.levels(samples)
        return last <= middle * (1 + TOLERANCE) + self.slack


GAUGES = [
    Gauge("memory, MiB", Node.resident_mib, median, slack=2),
    # Segments and journals fill and go, so it is the teeth of the saw that must not grow.
    Gauge("disk, MiB", disk_mib, max, slack=4),
    Gauge("handles", lambda node: node.process.num_fds(), median, slack=2),
    Gauge("threads", lambda node: node.process.num_threads(), median, slack=2),
]
