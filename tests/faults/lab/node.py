"""A machine, and the broker or processor that runs on it."""

import http.client
import os
import signal
import subprocess
import threading
from mmap import mmap
from pathlib import Path

from ..history import Crashed, Recorder, now
from .disk import Disk
from .network import Network
from .system import run

HTTP_PORT = 8080


def build_clock_library(folder: Path) -> Path:
    library = folder / "skew.so"
    run("cc", "-shared", "-fPIC", "-O1", "-o", library, Path(__file__).with_name("skew.c"), "-ldl")
    return library


def request(address: str, method: str, path: str, body: str | None = None, timeout_s: float = 3) -> tuple[int, str]:
    """The status is 0 if no answer came."""
    connection = http.client.HTTPConnection(address, HTTP_PORT, timeout=timeout_s)
    try:
        connection.request(method, path, body)
        reply = connection.getresponse()
        return reply.status, reply.read().decode()
    except (OSError, http.client.HTTPException) as error:
        return 0, repr(error)
    finally:
        connection.close()


class Machine:
    def __init__(self, network: Network, number: int, clock_library: Path) -> None:
        self.number, self.address = number, network.add_host(number)
        self.disk = Disk(network.folder / f"disk-{number}")
        self.clock = network.folder / f"clock-{number}"
        self.clock.write_bytes(bytes(8))
        self.launcher = [*network.entrances[self.address], "env"]
        self.launcher += [f"LD_PRELOAD={clock_library}", f"SKEW_FILE={self.clock}"]

    def skew_clock(self, seconds: int) -> None:
        """Running processes see their wall clock jump at once."""
        with self.clock.open("r+b") as file, mmap(file.fileno(), 8) as shared, memoryview(shared).cast("q") as skew:
            skew[0] = seconds


class Node:
    def __init__(self, name: str, machine: Machine, command: list[str], logs: Path, recorder: Recorder) -> None:
        self.name, self.machine, self.address, self.recorder = name, machine, machine.address, recorder
        self.data, self.log = machine.disk.root / "data", logs / f"{name}.log"
        self.command = [*command, "--insecure", f"--data-dir={self.data}", f"--http-addr={self.address}:{HTTP_PORT}"]
        # How a broker finds its cluster.
        self.introduction: list[str] = []
        # Damage can lie unnoticed, so this holds until the disk is replaced.
        self.is_damaged = False
        self.expected_exits: set[int] = set()
        self.has_crashed = False

    def start(self) -> None:
        self.expected_exits = {1} if self.is_damaged else set()
        environment = {name: value for name, value in os.environ.items() if not name.startswith("TRIFT_")}
        command = [*self.machine.launcher, *self.command, *self.introduction]
        # In a session of its own, as on a machine of its own: the scheduler shares the CPU out by session.
        self.process = subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True
        )
        self.watcher = threading.Thread(target=self.watch, daemon=True)
        self.watcher.start()

    def watch(self) -> None:
        """Stamps the log with the history's time, since the node's own clock may be wrong."""
        assert self.process.stdout
        line = ""
        with self.process.stdout as output, self.log.open("a", buffering=1) as log:
            log.write(f"{now():9.3f} started\n")
            for raw in output:
                line = raw.decode(errors="replace").rstrip()
                log.write(f"{now():9.3f} {line}\n")
                is_alarm = "is damaged" in line and "unless it crashed before its first entry" not in line
                if "panicked" in line or (is_alarm and not self.is_damaged):
                    self.recorder.add(Crashed(self.name, line, now()))
            status = self.process.wait()
            log.write(f"{now():9.3f} ended with status {status}\n")
        if status not in self.expected_exits:
            self.has_crashed = True
            self.recorder.add(Crashed(self.name, f"it ended with status {status} after: {line}", now()))

    def is_running(self) -> bool:
        return self.watcher.is_alive()

    def kill(self) -> None:
        self.expected_exits.add(-signal.SIGKILL)
        self.process.kill()
        self.watcher.join()

    def terminate(self, patience_s: float) -> None:
        self.expected_exits.add(0)
        self.process.terminate()
        self.watcher.join(patience_s)
        if self.is_running():
            self.recorder.add(Crashed(self.name, f"it still ran {patience_s} s after SIGTERM", now()))
            self.kill()

    def pause(self) -> None:
        self.process.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self.process.send_signal(signal.SIGCONT)

    def why_unready(self) -> str | None:
        status, text = request(self.address, "GET", "/readyz")
        return None if status == 200 else f"{self.name} is not ready: {text.strip()[:400]}"
