"""Builds the suite from the source inside the `rdkafka-sys` crate, and lists its tests."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
CACHE = Path.home() / ".cache/trift"

# The release whose API versions the broker serves. The suite chooses its expectations by it.
KAFKA_VERSION = "4.0.0"

# Without one of these the suite builds, and then skips or fails tests that apply.
FEATURES = {"WITH_SSL": "libssl-dev", "WITH_ZLIB": "zlib1g-dev", "WITH_RAPIDJSON": "rapidjson-dev"}


@dataclass(frozen=True)
class Test:
    name: str
    scenario: str
    has_consumers: bool

    @property
    def number(self) -> str:
        return self.name[:4]


def crate_source() -> Path:
    host = subprocess.check_output(["rustc", "--print", "host-tuple"], text=True).strip()
    command = ["cargo", "metadata", "--locked", "--format-version=1", f"--filter-platform={host}"]
    packages = json.loads(subprocess.check_output(command, cwd=CHECKOUT))["packages"]
    return next(Path(it["manifest_path"]).parent for it in packages if it["name"] == "rdkafka-sys")


def build() -> Path:
    """Returns the root of the built copy."""
    source = crate_source()
    root = CACHE / source.name
    if (root / "tests/test-runner").exists():
        return root
    log = root / "build.log"
    print(f"Building librdkafka and its tests. The log is {log}", flush=True)
    shutil.rmtree(root, ignore_errors=True)
    shutil.copytree(source / "librdkafka", root)

    def step(*command: str) -> None:
        with log.open("a") as sink:
            if subprocess.run(command, cwd=root, stdout=sink, stderr=sink).returncode:
                sys.exit(f"`{' '.join(command)}` failed: see {log}")

    # The tests mostly wait, so optimising costs more time than it saves.
    step("./configure", "--disable-curl", "--disable-gssapi", "--disable-optimization", "--disable-debug-symbols")
    found = (root / "config.h").read_text()
    if missing := [package for feature, package in FEATURES.items() if f"#define {feature} 1" not in found]:
        sys.exit(f"The suite needs headers that are missing: apt-get install {' '.join(missing)}")
    step("make", f"-j{os.cpu_count()}", "libs")
    step("make", f"-j{os.cpu_count()}", "-C", "tests", "build")
    return root


def broker_tests(root: Path) -> list[Test]:
    """Those that talk to a broker. The others test the client alone, or against its own mock."""
    table = (root / "tests/test.c").read_text().split("struct test tests[] = {")[1].split("{NULL}};")[0]
    tests = []
    for entry in table.split("_TEST(")[1:]:
        name = entry.split(",")[0]
        if "TEST_F_LOCAL" in entry or "TEST_F_MANUAL" in entry or name.endswith("_mock"):
            continue
        scenario = re.search(r'\.scenario = "(\w+)', entry)
        source = next(root.glob(f"tests/{name[:4]}-*.c*")).read_text()
        tests.append(
            Test(
                name,
                scenario=scenario[1] if scenario else "default",
                has_consumers=bool(re.search(r"subscribe|group\.id|test_consume_msgs_easy|create_consumer", source)),
            )
        )
    return tests
