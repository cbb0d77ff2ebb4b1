"""Each test gets a new server, which must still serve others when the test is over."""

import os
import resource
from collections.abc import Iterator
from pathlib import Path

import pytest

import bench_path  # noqa: F401
from capped import Capped, capped


@pytest.fixture(scope="session")
def binary() -> Path:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    return Path(os.environ["TRIFT"]).resolve()


def survivor(binary: Path, role: str) -> Iterator[Capped]:
    with capped(binary, role) as server:
        yield server
        server.check_serves_others()
        print(f"The server took {server.cpu_seconds():.1f} s of CPU and {server.peak_resident_mib():.0f} MiB")


@pytest.fixture
def broker(binary: Path) -> Iterator[Capped]:
    yield from survivor(binary, "broker")


@pytest.fixture
def dev(binary: Path) -> Iterator[Capped]:
    yield from survivor(binary, "dev")
