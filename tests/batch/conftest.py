"""`TRIFT` names the binary, and `WEED` SeaweedFS's, which serves S3 on loopback."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

TRIFT = Path(os.environ.get("TRIFT", "target/debug/trift")).resolve()
KEY, SECRET = "trift-test", "trift-test-secret"


@pytest.fixture
def run(tmp_path):
    """Gives a script's rows, or with `fails` its error."""

    def run(script, *flags, env=None, fails=False):
        (tmp_path / "job.sql").write_text(script)
        command = [TRIFT, "run", "job.sql", "--output", "jsonl", *flags]
        done = subprocess.run(command, cwd=tmp_path, env=env or {}, capture_output=True, text=True, timeout=300)
        assert done.returncode == int(fails), done.stderr
        return done.stderr if fails else [json.loads(line) for line in done.stdout.splitlines()]

    return run


def free_ports(count):
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """The variables that lead to a server with the bucket `data`."""
    weed = os.environ.get("WEED") or shutil.which("weed") or pytest.skip("SeaweedFS is not installed")
    home = tmp_path_factory.mktemp("s3")
    identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (home / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ["master", "volume", "filer", "s3"] for kind in ["", ".grpc"]]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [weed, "server", "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-master.telemetry=false", "-dir=."]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.volumeSizeLimitMB=256", "-volume.minFreeSpace=0"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    put = ["curl", "--silent", "--fail", "--noproxy", "*", "--max-time", "10", "-X", "PUT", f"{endpoint}/data"]
    put += ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{KEY}:{SECRET}"]
    put += ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]
    with (home / "log").open("w") as log, subprocess.Popen(command, cwd=home, stdout=log, stderr=log) as server:
        try:
            deadline = time.monotonic() + 120
            while subprocess.run(put, capture_output=True).returncode:
                assert server.poll() is None and time.monotonic() < deadline, (home / "log").read_text()[-3000:]
                time.sleep(0.3)
            login = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
            yield {"AWS_ENDPOINT": endpoint, "AWS_ALLOW_HTTP": "true", **login}
        finally:
            server.kill()
