"""Runs librdkafka's integration suite against three brokers. docs/clients.md lists the exceptions."""

import argparse
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import stand_ins
from suite_build import CACHE, CHECKOUT, KAFKA_VERSION, Test, broker_tests, build
from suite_cluster import WITHOUT_ACLS, Cluster, Settings, cluster, issue_secrets

PROTOCOLS = ("classic", "consumer")
RUN_LIMIT_S = 30 * 60

# The tests that do not use the plaintext listener.
LISTENERS = {"0097": ["tls", "sasl-tls"], "0135": ["sasl-tls"], "0142": ["sasl-tls"]}
# The rest of this test needs share groups.
SUBTESTS = {"0135": "do_test:"}
# They take minutes, so they start first.
SLOW = ("0113", "0098", "0045", "0103", "0077", "0089", "0102", "0026", "0137", "0030")
# They measure latency, flood the brokers or have a race of their own, so they run with nothing beside them. The
# consumer of 0033 creates the topics again if its metadata refresh comes while they are being deleted. In 0097 the
# client reports another error if it is off the CPU for all of a TLS handshake.
ALONE = ("0001", "0033", "0038", "0055", "0081", "0097", "0127")
# Its tests are exceptions that do not skip themselves.
LEFT_OUT = "0045-noautocreate-consumer"


@dataclass(frozen=True)
class Run:
    """One process of the suite's runner, which selects tests by their number."""

    number: str
    scenario: str
    protocol: str
    listener: str

    @property
    def brokers(self) -> str:
        """0081 counts the ACLs that match a topic, so its brokers must start with none."""
        return WITHOUT_ACLS if self.number == "0081" else self.scenario

    def __str__(self) -> str:
        return "-".join(part for part in vars(self).values() if part not in ("default", "plaintext"))


def plan(tests: list[Test], protocol: str) -> dict[Run, list[str]]:
    runs: dict[Run, list[str]] = {}
    for test in sorted(tests, key=lambda test: (*SLOW, test.number).index(test.number)):
        if protocol == "classic" or test.has_consumers:
            for listener in LISTENERS.get(test.number, ["plaintext"]):
                runs.setdefault(Run(test.number, test.scenario, protocol, listener), []).append(test.name)
    return runs


def is_exception(name: str, protocol: str) -> bool:
    """The manual's table is the only list, so a test cannot be skipped without a published reason."""
    rows = (line.split("|") for line in (CHECKOUT / "docs/clients.md").read_text().splitlines())
    return any(len(row) > 3 and f"`{name}`" in row[1] and row[2].strip() in ("both", protocol) for row in rows)


def outcome(name: str, protocol: str, output: str, exit_code: int) -> str:
    # The runner calls a test passed that only noted a failure and went on.
    if exit_code or "TEST FAILURE" in output:
        return "failed"
    if f"Test {name} PASSED" in output:
        return "passed"
    # Only the summary names a test that was skipped before it started.
    is_skipped = re.search(rf" {name} *\| +SKIPPED ", output)
    return "skipped" if is_skipped and is_exception(name, protocol) else "failed"


def kill(process: subprocess.Popen[bytes]) -> None:
    """With the stand-ins that it started."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@dataclass
class Runner:
    root: Path
    folder: Path
    clusters: dict[str, Cluster]
    environment: Settings
    is_quick: bool

    def log(self, run: Run) -> Path:
        return self.folder / f"{run}.log"

    def start(self, run: Run) -> subprocess.Popen[bytes]:
        settings = self.clusters[run.brokers].client_settings(run.listener)
        # The runner's own allowance for its default of five tests at once. Runs share brokers, but never a topic.
        settings |= {"test.timeout.multiplier": "3", "test.topic.random": "true"}
        file = self.folder / f"{run}.conf"
        file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        variables = {"TESTS": run.number, "RDKAFKA_TEST_CONF": str(file), "TEST_CONSUMER_GROUP_PROTOCOL": run.protocol}
        variables |= {"KAFKA_PATH": str(self.folder), "BROKERS": settings["bootstrap.servers"]}
        # With the flag `-V` instead, the runner crashes as it exits.
        variables |= {"TEST_KAFKA_VERSION": KAFKA_VERSION}
        variables |= {"LD_LIBRARY_PATH": f"{self.root}/src:{self.root}/src-cpp"}
        variables |= {"SSL_client_auth": "required" if run.listener == "mutual-tls" else "none"}
        if run.number in SUBTESTS:
            variables["SUBTESTS"] = SUBTESTS[run.number]
        command = [str(self.root / "tests/test-runner"), "-L", "-p1", "-s", run.scenario]
        command += ["-Q"] if self.is_quick else []
        with self.log(run).open("w") as log:
            environment = self.environment | variables
            return subprocess.Popen(command, cwd=self.folder, env=environment, stdout=log, stderr=log, process_group=0)

    def finish(self, runs: list[Run], at_once: int) -> Iterator[tuple[Run, int, float]]:
        """Yields each run as it ends, with its exit code and duration."""
        running: dict[Run, tuple[subprocess.Popen[bytes], float]] = {}
        try:
            while runs or running:
                # One start a round, as clients that start together compete for the CPU.
                if runs and len(running) < at_once:
                    run, *runs = runs
                    running[run] = self.start(run), time.monotonic()
                time.sleep(0.25)
                for run, (process, started) in list(running.items()):
                    if process.poll() is not None or time.monotonic() - started > RUN_LIMIT_S:
                        kill(running.pop(run)[0])
                        yield run, process.returncode, time.monotonic() - started
        finally:
            for process, _ in running.values():
                kill(process)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", nargs="*", metavar="NNNN", help="tests to run (default: all)")
    parser.add_argument("--trift", type=Path, required=True, help="the binary to test")
    parser.add_argument("--protocol", choices=PROTOCOLS, action="append", help="a group protocol (default: both)")
    parser.add_argument("--jobs", type=int, default=16, help="tests to run at once (default: 16)")
    parser.add_argument("--quick", action="store_true", help="the suite's quick mode, which leaves out most cases")
    args = parser.parse_args()
    if not os.access(args.trift, os.X_OK):
        parser.error(f"{args.trift} is not an executable")
    if args.jobs < 1:
        parser.error("--jobs must be at least 1")
    return args


def run_all(args: argparse.Namespace, root: Path, folder: Path, runs: dict[Run, list[str]]) -> Counter[str]:
    """On brokers of their own, as a test's patterns would match the topics of its earlier run."""
    folder.mkdir()
    stand_ins.install(folder)
    (folder / "fixtures").symlink_to(root / "tests/fixtures")
    # `CI` makes the suite skip tests, and the brokers must have their defaults.
    environment = {name: value for name, value in os.environ.items() if not re.match("CI$|TRIFT", name)}
    variables, counts = environment | issue_secrets(folder / "secrets"), Counter[str]()
    for run in [run for run in runs if str(run) == LEFT_OUT]:
        for name in runs.pop(run):
            result = "skipped" if is_exception(name, run.protocol) else "failed"
            counts[result] += 1
            print(f"{result:8}{name}", flush=True)
    with ExitStack() as brokers:
        scenarios = {run.brokers for run in runs}
        clusters = {it: brokers.enter_context(cluster(args.trift, folder, it, environment)) for it in scenarios}
        runner = Runner(root, folder, clusters, variables, args.quick)
        for is_alone, at_once in [(False, args.jobs), (True, 1)]:
            batch = [run for run in runs if (run.number in ALONE) == is_alone]
            for run, exit_code, seconds in runner.finish(batch, at_once):
                output = runner.log(run).read_text(errors="replace")
                for name in runs[run]:
                    result = outcome(name, run.protocol, output, exit_code)
                    counts[result] += 1
                    print(f"{result:8}{name:48}{seconds:4.0f} s  {runner.log(run).name}", flush=True)
        if not all(it.is_whole() for it in clusters.values()):
            sys.exit(f"A broker has exited. Its log is in {folder}")
    return counts


def main() -> None:
    args = arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    root = build()
    tests = [test for test in broker_tests(root) if not args.numbers or test.number in args.numbers]
    if unknown := set(args.numbers) - {test.number for test in tests}:
        sys.exit(f"No test that uses a broker has the number {', '.join(sorted(unknown))}")
    logs = Path(tempfile.mkdtemp(prefix="suite-", dir=CACHE))
    print(f"The logs are in {logs}", flush=True)
    # A test reads a schema from `../src`.
    (logs / "src").symlink_to(root / "src")
    counts = {it: run_all(args, root, logs / it, plan(tests, it)) for it in dict.fromkeys(args.protocol or PROTOCOLS)}
    print()
    for protocol, count in counts.items():
        print(f"{protocol}: {count['passed']} passed, {count['failed']} failed, {count['skipped']} skipped")
    sys.exit(any(count["failed"] for count in counts.values()))


if __name__ == "__main__":
    main()
