"""A `trift dev` process on free loopback ports, and what the benchmarks need to build, run and ask any server."""

import json
import os
import re
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

REPOSITORY = Path(__file__).resolve().parent.parent
PATIENCE_S = 120
CORES = len(os.sched_getaffinity(0))
WITHOUT_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class BenchmarkError(Exception):
    """The run cannot give a figure."""


def run_or_explain(main: Callable[[], None]) -> None:
    try:
        main()
    except BenchmarkError as error:
        sys.exit("\n".join([f"error: {error}", *getattr(error, "__notes__", [])]))


def progress(step: str) -> None:
    print(f"{step}...", file=sys.stderr, flush=True)


def without_settings() -> dict[str, str]:
    """The caller's environment, less whatever would change Trift's defaults."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("TRIFT_", "RUST_LOG"))}


def note_log(error: Exception, log: Path) -> None:
    error.add_note(f"The end of {log.name}:\n" + "\n".join(log.read_text().splitlines()[-30:]))


def build_release() -> Path:
    command = ["cargo", "build", "--release", "--locked", "--message-format=json-render-diagnostics"]
    command += ["--bin", "trift", "--example", "word_count"]
    output = subprocess.run(command, cwd=REPOSITORY, check=True, stdout=subprocess.PIPE, text=True).stdout
    built = [Path(path) for line in output.splitlines() if (path := json.loads(line).get("executable"))]
    return next(path for path in built if path.name == "trift")


@dataclass
class Server:
    process: psutil.Process
    kafka: str
    http: str

    def cpu_seconds(self) -> float:
        times = self.process.cpu_times()
        return times.user + times.system

    def resident_mib(self) -> float:
        return float(self.process.memory_info().rss / (1 << 20))

    def peak_resident_mib(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        # A process that has just died has no such line.
        return max(map(int, re.findall(r"VmHWM:\s+(\d+) kB", status)), default=0) / 1024

    def is_ready(self) -> bool:
        with suppress(OSError, BenchmarkError):
            self.request_text("GET", "/readyz")
            return True
        return False

    def request(self, method: str, path: str, body: bytes | None = None) -> Any:
        return json.loads(self.request_text(method, path, body))

    def request_text(self, method: str, path: str, body: bytes | None = None) -> str:
        request = urllib.request.Request(f"http://{self.http}{path}", body, method=method)
        try:
            with WITHOUT_PROXY.open(request, timeout=PATIENCE_S) as reply:
                return str(reply.read().decode())
        except urllib.error.HTTPError as error:
            raise BenchmarkError(f"{method} {path} answered {error.code}: {error.read().decode()}") from error


@contextmanager
def trift_dev(binary: Path, folder: Path, *flags: str) -> Iterator[Server]:
    log = folder / "trift.log"
    command = [str(binary), "dev", "--data-dir", str(folder / "data"), *flags]
    command += ["--kafka-addr", "127.0.0.1:0", "--http-addr", "127.0.0.1:0"]
    with log.open("w") as sink, subprocess.Popen(command, env=without_settings(), stdout=sink, stderr=sink) as process:
        try:
            deadline = time.monotonic() + PATIENCE_S
            while not (found := re.search(r"Kafka on (\S+)\s.*REST on http://(\S+)\s", log.read_text(), re.DOTALL)):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise BenchmarkError("trift dev did not start")
                time.sleep(0.05)
            yield Server(psutil.Process(process.pid), kafka=found[1], http=found[2])
        except Exception as error:
            note_log(error, log)
            raise
        finally:
            process.kill()
