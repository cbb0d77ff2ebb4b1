"""Runs the shell blocks of the pages that users type from, in order, and compares the output that they show.

Each command of an `sh` block must succeed. In a `console` block it follows `$ `, and must also print the lines below
it, where `…` stands for any text. `TRIFT` names the binary.
"""

import os
import re
import signal
import socket
import subprocess
import time
import urllib.request
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
TRIFT = Path(os.environ.get("TRIFT", "target/debug/trift")).resolve()
PAGES = ["README.md", "docs/tutorial.md", "examples/README.md"]

# Every command that is not run, with what stands for it.
SKIPPED = {
    "cargo install --locked --path .": "the binary under test",
    "cargo test --workspace --locked": ".ci/run",
}
NOT_SHELL = {"sql", "json", "text"}

SERVER = re.compile(r"\btrift (demo|dev|broker|processor)\b")
# A reader is slower than a job, so a command that changes nothing may be repeated until the job has caught up.
READ = re.compile(r"curl (?!.*-X)|trift (state|consume|cluster status|job (list|show|why|dead-letters))\b")
PATIENCE = 60


def is_complete(command):
    check = subprocess.run(["bash", "-n"], input=command, text=True, capture_output=True)
    return not check.stderr and not command.endswith("\\\n")


def commands(page):
    """Each command, with the output that the page shows or None."""
    for language, block in re.findall(r"^ *```(\w*)\n(.*?)^ *```$", (REPOSITORY / page).read_text(), re.M | re.S):
        if language in NOT_SHELL:
            continue
        assert language in {"sh", "console"}, f"{page}: say which language this is:\n{block}"
        lines = block.splitlines(keepends=True)
        while lines:
            command, shown = lines.pop(0), None
            while not is_complete(command.removeprefix("$ ")):
                command += lines.pop(0)
            if language == "console":
                assert command.startswith("$ "), command
                command, shown = command[2:], ""
                while lines and not lines[0].startswith("$ "):
                    shown += lines.pop(0)
            if command := re.sub(r"(^| +)# .*\n\Z", "", command).strip():
                yield command, shown


def matches(shown, output):
    def trimmed(text):
        return "\n".join(line.rstrip() for line in text.strip().splitlines())

    return re.fullmatch(".*".join(map(re.escape, trimmed(shown).split("…"))), trimmed(output), re.S)


def free_tens(held):
    """Yields each N for which ports N0 to N9 are free. Their UDP twins are held against other runs of this test."""
    for tens in range(2_000, 2_600):
        with suppress(OSError):
            held.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", tens * 10))
            for port in range(tens * 10, tens * 10 + 10):
                socket.create_server(("127.0.0.1", port)).close()
            yield str(tens)


class Desk:
    """A shell, and a second terminal for a server that stays in the foreground. The pages' ports become free ones."""

    def __init__(self, home, held):
        self.home, self.server = home, None
        self.ports = dict(zip(["808", "909", "919", "964"], free_tens(held), strict=False))
        (home / "bin").mkdir()
        (home / "bin/trift").symlink_to(TRIFT)
        (home / "examples").symlink_to(REPOSITORY / "examples")
        kafka, self.http = self.moved("127.0.0.1:9092"), self.moved("127.0.0.1:8080")
        environment = {"PATH": f"{home}/bin:{os.environ['PATH']}", "HOME": str(home), "TMPDIR": str(home)}
        environment |= {"TRIFT_KAFKA_ADDR": kafka, "TRIFT_BROKERS": kafka}
        environment |= {"TRIFT_HTTP_ADDR": self.http, "TRIFT_PROCESSOR": f"http://{self.http}"}
        self.options = {"cwd": home, "env": environment, "text": True, "start_new_session": True}
        self.shell = subprocess.Popen(
            ["bash", "-o", "pipefail"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, **self.options
        )

    def moved(self, text):
        def free(port):
            assert port[2] in self.ports, f"no free port stands for {port[0]}"
            return port[1] + self.ports[port[2]]

        return re.sub(r"(127\.0\.0\.1:|localhost:)(\d{3})", free, text)

    def run(self, command):
        (self.home / "command").write_text(command + "\n")
        # A process in the background keeps writing to the file that it began with.
        output = self.home / "output"
        output.unlink(missing_ok=True)
        print(f"source '{self.home}/command' </dev/null >'{output}' 2>&1; echo $?", file=self.shell.stdin, flush=True)
        return int(self.shell.stdout.readline()), output.read_text()

    def type(self, command, shown):
        command, deadline = self.moved(command), time.monotonic() + PATIENCE
        if serves := SERVER.search(command):
            self.press_ctrl_c()
        if serves and "&" not in command:
            self.server = subprocess.Popen(["bash", "-c", f"exec {command}"], **self.options)
        else:
            while True:
                status, output = self.run(command)
                if status == 0 and (shown is None or matches(self.moved(shown), output)):
                    break
                assert READ.match(command) and time.monotonic() < deadline, (
                    f"$ {command}\nexited with {status} and printed:\n{output}\nThe page shows:\n{shown}"
                )
                time.sleep(0.2)
        while serves and serves[1] != "broker" and not self.is_ready():
            assert time.monotonic() < deadline, f"$ {command}\ndoes not become ready"
            time.sleep(0.1)

    def is_ready(self):
        with suppress(OSError), urllib.request.urlopen(f"http://{self.http}/readyz", timeout=5):
            return True
        return False

    def press_ctrl_c(self):
        if self.server:
            self.server.send_signal(signal.SIGINT)
            assert self.server.wait(PATIENCE) == 0
            self.server = None

    def close(self):
        for process in filter(None, [self.server, self.shell]):
            with process, suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.parametrize("page", PAGES)
def test_the_commands_do_what_the_page_says(page, tmp_path):
    typed = [(command, shown) for command, shown in commands(page) if command not in SKIPPED]
    assert any(shown for _, shown in typed)
    with ExitStack() as held, closing(Desk(tmp_path, held)) as desk:
        for command, shown in typed:
            desk.type(command.replace("cargo run --release --", "trift"), shown)
        desk.press_ctrl_c()


def test_each_skipped_command_is_on_some_page():
    assert set(SKIPPED) <= {command for page in PAGES for command, _ in commands(page)}
