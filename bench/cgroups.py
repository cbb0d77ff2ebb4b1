"""Linux control groups, of either version, that hold a process to a share of a core or to some memory."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from server import BenchmarkError

ROOT = Path("/sys/fs/cgroup")
IS_V2 = (ROOT / "cgroup.controllers").exists()
# The kernel's default, and so that of containers.
PERIOD_US = 100_000

# The words to put before a command so that it runs in a group.
Launcher = list[str]


@contextmanager
def group(controller: str, limits: dict[str, object], swap_limit: dict[str, object]) -> Iterator[Launcher]:
    """Its processes must have ended before it is left."""
    refusal = f"cannot limit a process's {controller}, which takes root and a writable {ROOT}"
    try:
        folder = Path(tempfile.mkdtemp(prefix="trift-bench-", dir=ROOT if IS_V2 else ROOT / controller))
    except OSError as error:
        raise BenchmarkError(f"{refusal}: {error}") from error
    try:
        # A kernel that does not account for swap has no such file.
        limits = limits | {name: value for name, value in swap_limit.items() if (folder / name).exists()}
        for name, value in limits.items():
            if not (folder / name).exists():
                raise BenchmarkError(f"a new group has no {name}: is {controller} in {ROOT}/cgroup.subtree_control?")
            (folder / name).write_text(str(value))
        # It joins before the exec, because a processor reads its limits once, at its start.
        yield ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(folder / "cgroup.procs")]
    finally:
        folder.rmdir()


@contextmanager
def cpu_limit(cores: float) -> Iterator[Launcher]:
    quota = round(cores * PERIOD_US)
    v1: dict[str, object] = {"cpu.cfs_period_us": PERIOD_US, "cpu.cfs_quota_us": quota}
    with group("cpu", {"cpu.max": f"{quota} {PERIOD_US}"} if IS_V2 else v1, {}) as launcher:
        yield launcher


@contextmanager
def memory_limit(mib: int) -> Iterator[Launcher]:
    """It allows no swap."""
    limit = "memory.max" if IS_V2 else "memory.limit_in_bytes"
    swap: dict[str, object] = {"memory.swap.max": 0} if IS_V2 else {"memory.memsw.limit_in_bytes": mib << 20}
    with group("memory", {limit: mib << 20}, swap) as launcher:
        yield launcher
