"""Brokers for the tests of other people's clients. `TRIFT` names the binary."""

import os
import socket
import subprocess
import time
import urllib.request
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

import pytest

TRIFT = Path(os.environ.get("TRIFT", "target/debug/trift")).resolve()

# Below the range of outgoing connections.
PORTS = count(18_000 + os.getpid() % 20 * 50)


def free_address():
    for port in PORTS:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) != 0:
                return f"127.0.0.1:{port}"


def issue_certificates(folder):
    def openssl(*arguments):
        subprocess.run(["openssl", *arguments], cwd=folder, check=True, capture_output=True)

    request = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    openssl(*request, "-keyout", "ca.key", "-out", "ca.crt", "-subj", "/CN=ca")
    signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "subjectAltName=IP:127.0.0.1"]
    signed += ["-addext", "basicConstraints=CA:FALSE"]
    for name in ["broker", "ann"]:
        openssl(*request, *signed, "-keyout", f"{name}.key", "-out", f"{name}.crt", "-subj", f"/O=Example/CN={name}")


def is_ready(http):
    with suppress(OSError), urllib.request.urlopen(f"http://{http}/readyz", timeout=5):
        return True
    return False


@pytest.fixture(scope="module")
def start_cluster(tmp_path_factory):
    """Starts a broker for each list of flags, and returns their Kafka addresses."""

    def start(*flags_by_node):
        home = tmp_path_factory.mktemp("cluster")
        nodes = [(number, free_address(), free_address(), free_address()) for number, _ in enumerate(flags_by_node, 1)]
        peers = ",".join(f"{number}={raft}" for number, raft, _, _ in nodes)
        for (number, raft, kafka, http), flags in zip(nodes, flags_by_node, strict=True):
            command = [TRIFT, "broker", f"--node-id={number}", f"--data-dir={home / str(number)}", f"--peers={peers}"]
            command += [f"--raft-addr={raft}", f"--kafka-addr={kafka}", f"--http-addr={http}", *flags]
            processes.callback(processes.enter_context(subprocess.Popen(command)).kill)
        deadline = time.monotonic() + 60
        while not all(is_ready(http) for *_, http in nodes):
            assert time.monotonic() < deadline, "the brokers are not ready"
            time.sleep(0.05)
        return [kafka for _, _, kafka, _ in nodes]

    with ExitStack() as processes:
        yield start
