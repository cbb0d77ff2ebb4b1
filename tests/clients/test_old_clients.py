"""Debian's sarama, kafka-go and kafka-python 2.0, which send old versions whatever the broker announces."""

import os
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def broker(start_cluster):
    return start_cluster([], [], [])[0]


@pytest.fixture(scope="module")
def commands(tmp_path_factory):
    program = tmp_path_factory.mktemp("go") / "round-trip"
    debian = os.environ | {"GO111MODULE": "off", "GOPATH": "/usr/share/gocode", "CGO_ENABLED": "1"}
    subprocess.run(["go", "build", "-o", program, "."], cwd=HERE / "go", env=debian, check=True)
    python = ["/usr/bin/python3", HERE / "kafka_python_round_trip.py"]
    return {"sarama": [program, "sarama"], "kafka-go": [program, "kafka-go"], "kafka-python": python}


def round_trip(command, broker, topic, release):
    return subprocess.run([*command, broker, topic, release], capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    ("client", "release"),
    [("sarama", "0.11.0.0"), ("sarama", "2.1.0"), ("kafka-python", "0.11.0"), ("kafka-python", "any")],
)
def test_a_record_comes_back_in_a_group(broker, commands, client, release):
    outcome = round_trip(commands[client], broker, f"{client}-{release}", release)
    assert outcome.stdout == "hello\n", outcome.stderr


@pytest.mark.parametrize(("client", "release"), [("sarama", "0.10.2.0"), ("kafka-go", "any"), ("kafka-python", "0.10")])
def test_an_old_message_format_gets_a_clear_error(broker, commands, client, release):
    outcome = round_trip(commands[client], broker, f"{client}-{release}", release)
    assert outcome.returncode != 0
    assert "messageformat" in outcome.stderr.lower().replace(" ", ""), outcome.stderr
