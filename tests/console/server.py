"""A running Trift."""

import json
import re
import subprocess
import time
import urllib.request

from confluent_kafka import Producer


def eventually(what, probe):
    deadline = time.monotonic() + 60
    while not (result := probe()):
        assert time.monotonic() < deadline, f"never so: {what() if callable(what) else what}"
        time.sleep(0.05)
    return result


class Server:
    def __init__(self, command, home):
        self.command, self.home = command, home
        self.kafka = self.http = "127.0.0.1:0"

    @property
    def url(self):
        return f"http://{self.http}/"

    def start(self):
        """A later start has the first one's ports and data."""
        log = self.home / "log"
        flags = [f"--data-dir={self.home / 'data'}", f"--kafka-addr={self.kafka}", f"--http-addr={self.http}"]
        with log.open("w") as output:
            self.process = subprocess.Popen([*self.command, *flags], stdout=output, stderr=output)
        ports = r"(?s)serving Kafka on ([\d.:]+).*serving REST on http://([\d.:]+)"
        self.kafka, self.http = eventually(log.read_text, lambda: re.search(ports, log.read_text())).groups()

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def call(self, method, route, body=""):
        request = urllib.request.Request(self.url + route, body.encode() or None, method=method)
        with urllib.request.urlopen(request, timeout=60) as answer:
            return json.loads(answer.read() or "null")

    def produce(self, topic, *values, **record):
        producer = Producer({"bootstrap.servers": self.kafka})
        for value in values:
            producer.produce(topic, value, **record)
        assert producer.flush(60) == 0
