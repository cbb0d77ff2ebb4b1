"""A `trift dev` process on free loopback ports, and the means to build its binary."""

import json
import os
import re
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

REPOSITORY = Path(__file__).resolve().parent.parent
PATIENCE_S = 120


class BenchmarkError(Exception):
    """The run cannot give a figure."""


def build_release() -> Path:
    command = ["cargo", "build", "--release", "--locked", "--bin", "trift", "--message-format=json-render-diagnostics"]
    output = subprocess.run(command, cwd=REPOSITORY, check=True, stdout=subprocess.PIPE, text=True).stdout
    return Path(next(path for line in output.splitlines() if (path := json.loads(line).get("executable"))))


@dataclass
class Server:
    process: psutil.Process
    kafka: str
    http: str

    def cpu_seconds(self) -> float:
        times = self.process.cpu_times()
        return times.user + times.system

    def request(self, method: str, path: str, body: bytes | None = None) -> Any:
        request = urllib.request.Request(f"http://{self.http}{path}", body, method=method)
        without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with without_proxy.open(request, timeout=PATIENCE_S) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as error:
            raise BenchmarkError(f"{method} {path} answered {error.code}: {error.read().decode()}") from error


@contextmanager
def trift_dev(binary: Path, folder: Path) -> Iterator[Server]:
    """Runs with default settings, whatever the caller's environment holds."""
    log = folder / "trift.log"
    command = [str(binary), "dev", "--data-dir", str(folder / "data")]
    command += ["--kafka-addr", "127.0.0.1:0", "--http-addr", "127.0.0.1:0"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("TRIFT_", "RUST_LOG"))}
    with log.open("w") as sink, subprocess.Popen(command, env=environment, stdout=sink, stderr=sink) as process:
        try:
            deadline = time.monotonic() + PATIENCE_S
            while not (found := re.search(r"Kafka on (\S+)\s.*REST on http://(\S+)\s", log.read_text(), re.DOTALL)):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise BenchmarkError("trift dev did not start")
                time.sleep(0.05)
            yield Server(psutil.Process(process.pid), kafka=found[1], http=found[2])
        except Exception as error:
            error.add_note("The end of Trift's log:\n" + "\n".join(log.read_text().splitlines()[-30:]))
            raise
        finally:
            process.kill()
